// Package workload measures a database with a few common workloads, through the
// public API, in keys of its own.
package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/perkv/perkv"
)

// Config sizes a run.
type Config struct {
	// Prefix begins every key that is used. No other key may have it.
	Prefix string
	// Keys is at least 2, and ValueSize at least MinValueSize.
	Keys, ValueSize, Clients int
	// Duration is how long each workload runs, except the load.
	Duration time.Duration
}

// MinValueSize is that of the balance that each value begins with.
const MinValueSize = 8

const (
	scanRows = 100
	// A batch of the load or the removal has this many keys, or about this many bytes.
	batchKeys  = 1000
	batchBytes = 1 << 20
	// keptLatencies is the size of the sample that the percentiles are taken from.
	keptLatencies = 1 << 18
)

// A Result is how one workload went.
type Result struct {
	Name string
	// Rate is of operations a second. In the load, that is keys.
	Rate float64
	// Median and P99 are the latencies of a transaction.
	Median, P99 time.Duration
}

// A Run is one measurement of one database.
type Run struct {
	Config
	DB *perkv.DB

	stage atomic.Pointer[stage]
	// done counts the keys that the load has taken on, or the removal has removed.
	done atomic.Int64
}

type stage struct {
	name  string
	began time.Time
	timed bool
}

// Progress returns what the run is doing, and what share of that is done.
func (r *Run) Progress() (name string, share float64) {
	switch s := r.stage.Load(); {
	case s == nil:
		return "", 0
	case s.timed:
		return s.name, float64(time.Since(s.began)) / float64(r.Duration)
	default:
		return s.name, float64(r.done.Load()) / float64(r.Keys)
	}
}

func (r *Run) enter(name string, timed bool) time.Time {
	s := &stage{name, time.Now(), timed}
	r.done.Store(0)
	r.stage.Store(s)
	return s.began
}

// Measure gives report the result of each workload. It then removes its keys, even
// if ctx has ended.
func (r *Run) Measure(ctx context.Context, report func(Result) error) error {
	err := r.measure(ctx, report)
	if failure := r.remove(context.WithoutCancel(ctx)); failure != nil {
		return errors.Join(err, fmt.Errorf("keys that start with %s are left: %w", r.Prefix, failure))
	}
	return err
}

// An operation returns how much it did, and zero if there is no more to do.
type operation func(*client, context.Context) (int, error)

func (r *Run) measure(ctx context.Context, report func(Result) error) error {
	for i, w := range []struct {
		name string
		op   operation
	}{{"load", (*client).load}, {"get", (*client).get}, {"scan", (*client).scan}, {"put", (*client).put}, {"transfer", (*client).transfer}} {
		result, err := r.drive(ctx, w.name, i > 0, w.op)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		if err := report(result); err != nil {
			return err
		}
	}
	return nil
}

func (r *Run) drive(ctx context.Context, name string, timed bool, op operation) (Result, error) {
	clients := make([]client, r.Clients)
	for i := range clients {
		clients[i] = newClient(r)
	}
	began := r.enter(name, timed)
	// No context ends an operation early but the caller's, so each one counts.
	var group errgroup.Group
	var failed atomic.Bool
	for i := range clients {
		group.Go(func() error {
			c := &clients[i]
			for start := time.Now(); !failed.Load(); {
				n, err := op(c, ctx)
				if err != nil {
					failed.Store(true)
				}
				if err != nil || n == 0 {
					return err
				}
				end := time.Now()
				if c.record(n, end.Sub(start)); timed && end.Sub(began) >= r.Duration {
					break
				}
				start = end
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return Result{}, err
	}
	return summarize(name, clients, time.Since(began)), nil
}

func summarize(name string, clients []client, took time.Duration) Result {
	var latencies []time.Duration
	work := 0
	for i := range clients {
		work, latencies = work+clients[i].work, append(latencies, clients[i].latencies...)
	}
	slices.Sort(latencies)
	return Result{name, float64(work) / max(took, 1).Seconds(), latencies[len(latencies)/2], latencies[len(latencies)*99/100]}
}

func (r *Run) remove(ctx context.Context) error {
	r.enter("cleanup", false)
	for rest := perkv.Prefix([]byte(r.Prefix)); ; {
		var keys [][]byte
		err := r.DB.Update(ctx, func(tx *perkv.Txn) error {
			keys, rest.KeysOnly = keys[:0], true
			for pair, err := range tx.Scan(rest) {
				if err == nil {
					keys, err = append(keys, pair.Key), tx.Delete(pair.Key)
				}
				if err != nil || len(keys) == batchKeys {
					return err
				}
			}
			return nil
		}, perkv.WithIsolation(perkv.SnapshotIsolation))
		if err != nil || len(keys) == 0 {
			return err
		}
		rest.Start = keys[len(keys)-1]
		r.done.Add(int64(len(keys)))
	}
}
