//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/perkv/perkv"
)

var (
	tenKeys = &dataset{prefix: "hot/", keys: 10, minValue: 16, maxValue: 400, fixed: true}
	counter = &dataset{prefix: "counter/", keys: 1, minValue: 8, maxValue: 8, fixed: true}
)

var hotSuite = &suite{
	name: "hot", about: "64 writers on few keys; totals are checked, and a failed call fails the run",
	prepare: func(e *env) error { return errors.Join(tenKeys.fill(e), counter.fill(e)) },
	rows: []row{
		tenKeys.contendedRow("transfer among 10 keys", tenKeys.transferOp, 0),
		counter.contendedRow("one counter", counter.incrementOp, 1),
	},
}

// contendedRow is a row whose every operation adds step to the total.
func (d *dataset) contendedRow(name string, newOp func(store, distribution) op, step int) row {
	const writers = 64
	dist := d.uniform()
	return row{name: name, writers: writers, run: func(e *env) (result, error) {
		before, errBefore := d.balance(e)
		res, run, err := drive(writers, *timeFlag, func() op { return newOp(e.store, dist) })
		after, errAfter := d.balance(e)
		if err := errors.Join(errBefore, err, errAfter); err != nil {
			return res, err
		}
		if want := uint64(step * run.Total); after-before != want {
			return res, fmt.Errorf("the total moved by %d, not %d", after-before, want)
		}
		res.Figures = map[string]float64{"slowest writer / fair share": float64(slices.Min(run.Counts)*writers) / float64(run.Total)}
		return res, nil
	}}
}

var lockSuite = &suite{
	name: "locks", about: "pessimistic locking", stores: []string{"perkv"},
	prepare: tenKeys.fill,
	rows: []row{
		opRow("transfer among 10 keys, GetForUpdate, 64 writers", 64, false, lockingTransferOp(tenKeys.uniform())),
		{name: "deadlock of 2 to 10 transactions", run: deadlocks},
	},
}

// lockingTx reads with locks.
type lockingTx struct{ perkvTx }

func (t lockingTx) get(key []byte) ([]byte, error) { return t.t.GetForUpdate(key) }

type lockingStore struct{ perkvStore }

func (s lockingStore) update(fn func(tx) error) error {
	return s.db.Update(ctx, func(t *perkv.Txn) error { return fn(lockingTx{perkvTx{t}}) })
}

func lockingTransferOp(dist distribution) func(*env) op {
	return func(e *env) op { return tenKeys.transferOp(lockingStore{perkvStore{db: e.db()}}, dist) }
}

func deadlocks(e *env) (result, error) {
	var delays []time.Duration
	for start := time.Now(); time.Since(start) < *timeFlag || len(delays) < 9; {
		delay, err := deadlock(e.db(), 2+len(delays)%9)
		if err != nil {
			return result{}, err
		}
		delays = append(delays, delay)
	}
	slices.Sort(delays)
	return result{Figures: map[string]float64{
		"victim told after, median µs": float64(delays[len(delays)/2]) / 1e3,
		"victim told after, worst µs":  float64(delays[len(delays)-1]) / 1e3,
	}}, nil
}

// deadlock makes a ring of n transactions. It returns the time from the start of
// the last request to the victim's answer.
func deadlock(db *perkv.DB, n int) (time.Duration, error) {
	txns := make([]*perkv.Txn, n)
	for i := range txns {
		var err error
		if txns[i], err = db.Begin(ctx); err != nil {
			return 0, err
		}
		if _, err = txns[i].GetForUpdate(tenKeys.key(nil, i)); err != nil {
			return 0, err
		}
	}
	asked, answered, failures := make([]time.Time, n), make([]time.Time, n), make([]error, n)
	var running sync.WaitGroup
	for i, t := range txns {
		running.Go(func() {
			asked[i] = time.Now()
			_, err := t.GetForUpdate(tenKeys.key(nil, (i+1)%n))
			answered[i], failures[i] = time.Now(), errors.Join(err, t.Rollback())
		})
	}
	running.Wait()
	victim := slices.IndexFunc(failures, func(err error) bool { return errors.Is(err, perkv.ErrDeadlock) })
	if victim < 0 {
		return 0, fmt.Errorf("a ring of %d had no victim", n)
	}
	return answered[victim].Sub(slices.MaxFunc(asked, time.Time.Compare)), errors.Join(slices.Delete(failures, victim, victim+1)...)
}

var largeTxnSuite = &suite{
	name: "large", about: "keys a second, with a memory limit of 256 MiB and values of 16 to 400 bytes",
	stores: []string{"perkv"}, config: config{memory: 256 * mib}, fresh: true, maxRounds: 1,
	rows: []row{
		oneTxnRow("one transaction of 1M keys", 1_000_000),
		oneTxnRow("one transaction of 3M keys", 3_000_000),
		oneTxnRow("one transaction of 10M keys", 10_000_000),
		{name: "10M keys in transactions of 1,000", run: func(e *env) (result, error) {
			return timeLoad(e, huge, func() error { return huge.fill(e) })
		}},
	},
}

func oneTxnRow(name string, keys int) row {
	d := *usual
	d.keys = keys
	return row{name: name, run: func(e *env) (result, error) {
		return timeLoad(e, &d, func() error {
			return e.update(func(t tx) (err error) {
				var key []byte // perkv copies it
				for i := 0; i < d.count() && err == nil; i++ {
					key = d.key(key[:0], i)
					err = t.put(key, d.value(i, 0))
				}
				return err
			})
		})
	}}
}

func timeLoad(e *env, d *dataset, load func() error) (result, error) {
	start := time.Now()
	if err := load(); err != nil {
		return result{}, err
	}
	res := result{Rate: float64(d.count()) / time.Since(start).Seconds()}
	for i := range 1000 {
		if _, err := d.get(e, nil, d.scattered(i)); err != nil {
			return res, err
		}
	}
	rss, err := peakRSS()
	res.Figures = map[string]float64{"peak RSS, MiB": rss}
	return res, err
}
