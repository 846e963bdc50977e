//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// An op is one worker's operation. It keeps that worker's state.
type op func() error

// timed is how many operations go by for each one whose latency is taken. It is
// prime, so as not to fall in step with a workload.
const timed = 31

// drive runs the workers' operations for a while, and also returns how many each did.
func drive(workers int, d time.Duration, newOp func() op) (result, []int, error) {
	ops := make([]op, workers)
	for i := range ops {
		ops[i] = newOp()
	}
	counts, failures, latencies := make([]int, workers), make([]error, workers), make([][]time.Duration, workers)
	var stop atomic.Bool
	var running sync.WaitGroup
	start := time.Now()
	for i, op := range ops {
		running.Go(func() {
			var n int
			var err error
			for ; err == nil && (n == 0 || !stop.Load()); n++ {
				if n%timed != timed/2 {
					err = op()
					continue
				}
				began := time.Now()
				err = op()
				latencies[i] = append(latencies[i], time.Since(began))
			}
			counts[i], failures[i] = n, err
		})
	}
	time.Sleep(d)
	stop.Store(true)
	running.Wait()
	res := result{Rate: float64(sum(counts)) / time.Since(start).Seconds()}
	if all := slices.Concat(latencies...); len(all) >= 50 {
		slices.Sort(all)
		res.P99 = all[len(all)*99/100]
	}
	return res, counts, errors.Join(failures...)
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

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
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
