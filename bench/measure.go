//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv/bench/internal/meter"
)

type op = meter.Op

// timed is how many operations go by for each one whose latency is taken. It is
// prime, so as not to fall in step with a workload.
const timed = 31

// drive runs the workers' operations for a while, and also returns what each did.
func drive(workers int, d time.Duration, newOp func() op) (result, meter.Run, error) {
	run, err := meter.Drive(workers, d, timed, newOp)
	return result{Rate: run.Rate, P99: run.P99}, run, err
}

// measure is drive for the usual time, after a quarter of it to warm up.
func measure(workers int, newOp func() op) (result, error) {
	if _, _, err := drive(workers, *timeFlag/4, newOp); err != nil {
		return result{}, err
	}
	res, _, err := drive(workers, *timeFlag, newOp)
	return res, err
}

// beside runs an operation over and over while work does.
func beside[T any](background op, work func() (T, error)) (res T, rate float64, err error) {
	var stop atomic.Bool
	var failure error
	var running sync.WaitGroup
	n, start := 0, time.Now()
	running.Go(func() {
		for ; failure == nil && !stop.Load(); n++ {
			failure = background()
		}
	})
	res, err = work()
	stop.Store(true)
	running.Wait()
	return res, float64(n) / time.Since(start).Seconds(), errors.Join(err, failure)
}

const mib = 1 << 20

// peakRSS returns the process's greatest resident size so far, in MiB, as Linux reports it.
func peakRSS() (float64, error) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	_, line, _ := bytes.Cut(status, []byte("VmHWM:"))
	var kib float64
	_, err = fmt.Sscan(string(line), &kib)
	return kib / 1024, err
}

// diskUsage returns the size of the files in a directory, in MiB.
func diskUsage(dir string) (total float64, err error) {
	err = filepath.WalkDir(dir, func(_ string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		if info, err := d.Info(); err == nil { // or else it has just been removed
			total += float64(info.Size()) / mib
		}
		return nil
	})
	return total, err
}
