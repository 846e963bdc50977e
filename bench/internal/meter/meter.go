// Package meter runs operations side by side, and says how fast they went.
package meter

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// An Op is one worker's operation. It keeps that worker's state.
type Op func() error

// A Run is what some workers did.
type Run struct {
	// Counts has each worker's number of operations, and Total their sum.
	Counts []int
	Total  int
	Rate   float64
	// P99 is zero if too few operations were timed.
	P99 time.Duration
}

// Drive runs the workers' operations for a while, and times one in every stride.
func Drive(workers int, d time.Duration, stride int, newOp func() Op) (Run, error) {
	ops := make([]Op, workers)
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
			for untimed := stride / 2; err == nil && (n == 0 || !stop.Load()); n++ {
				if untimed--; untimed >= 0 {
					err = op()
					continue
				}
				began := time.Now()
				err = op()
				latencies[i], untimed = append(latencies[i], time.Since(began)), stride-1
			}
			counts[i], failures[i] = n, err
		})
	}
	time.Sleep(d)
	stop.Store(true)
	running.Wait()
	run := Run{Counts: counts}
	for _, n := range counts {
		run.Total += n
	}
	run.Rate = float64(run.Total) / time.Since(start).Seconds()
	if all := slices.Concat(latencies...); len(all) >= 50 {
		slices.Sort(all)
		run.P99 = all[len(all)*99/100]
	}
	return run, errors.Join(failures...)
}

// Median returns the median of one figure of some results.
func Median[T any](results []T, of func(T) float64) float64 {
	values := make([]float64, len(results))
	for i, r := range results {
		values[i] = of(r)
	}
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

// Number shows three digits of a figure.
func Number(v float64) string {
	switch {
	case v >= 999_500:
		return fmt.Sprintf("%.3gM", v/1e6)
	case v >= 999.5:
		return fmt.Sprintf("%.3gk", v/1e3)
	}
	return fmt.Sprintf("%.3g", v)
}

// Cell shows a rate, and two digits of its p99 if it has one.
func Cell(rate float64, p99 time.Duration) string {
	if p99 == 0 {
		return Number(rate)
	}
	unit := time.Duration(1)
	for p99/unit >= 100 {
		unit *= 10
	}
	return fmt.Sprintf("%s (%s)", Number(rate), p99.Round(unit))
}
