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

// drive runs the workers' operations for a while, and also returns what each did.
func drive(workers int, d time.Duration, newOp func() op) (result, meter.Run, error) {
	return driveTiming(sparsely, workers, d, newOp)
}

// sparsely is how many quick operations go by for each one whose latency is taken.
// It is prime, so as not to fall in step with a workload.
const sparsely = 31

func driveTiming(stride, workers int, d time.Duration, newOp func() op) (result, meter.Run, error) {
	run, err := meter.Drive(workers, d, stride, newOp)
	return result{Rate: run.Rate, P99: run.P99}, run, err
}

// measure is drive for the usual time, after a quarter of it to warm up. It times
// every operation if they are slow enough not to feel it.
func measure(workers int, newOp func() op) (result, error) {
	res, _, err := drive(workers, *timeFlag/4, newOp)
	if err != nil {
		return res, err
	}
	stride := sparsely
	if res.Rate < 10_000 {
		stride = 1
	}
	res, _, err = driveTiming(stride, workers, *timeFlag, newOp)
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
