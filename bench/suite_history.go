//go:build linux

package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/perkv/perkv"
)

var (
	rewritten = &dataset{prefix: "old/", keys: 1000, minValue: 16, maxValue: 400, fixed: true}
	pristine  = &dataset{prefix: "new/", keys: 1000, minValue: 16, maxValue: 400, fixed: true}
)

var versionsSuite = &suite{
	name: "versions", about: "scans of 1,000 keys, while one writer updates the keys that have 1,000 versions",
	stores: []string{"perkv", "badger"},
	prepare: func(e *env) (err error) {
		for version := 0; version < scaled(1000) && err == nil; version++ {
			_, err = rewritten.load(e, version, inOrder, never)
		}
		return errors.Join(err, pristine.fill(e))
	},
	rows: []row{
		warmed(rewritten.busyScanRow("1,000 versions of each key")),
		warmed(pristine.busyScanRow("one version of each key")),
	},
}

func (d *dataset) busyScanRow(name string) row {
	dist := rewritten.uniform()
	return row{name: name, run: func(e *env) (result, error) {
		res, updates, err := beside(rewritten.incrementOp(e.store, dist), func() (result, error) {
			return measure(1, func() op { return d.scanOp(e.store, dist, scanStyle{rows: d.count()}) })
		})
		res.Figures = map[string]float64{"updates a second meanwhile": updates}
		return res, err
	}}
}

var items = &dataset{prefix: "queue/", keys: 1_000_000, minValue: 16, maxValue: 400}

// backlog is how many items wait in the queue.
const backlog = 1000

var queueSuite = &suite{
	name: "queue", about: "one transaction adds at the tail, and scans and deletes the head",
	fresh: true, maxRounds: 3,
	rows: []row{
		{name: "new", run: func(e *env) (result, error) { return runQueue(e, 0) }},
		{name: "after 1M items", run: func(e *env) (result, error) { return runQueue(e, items.count()) }},
	},
}

func runQueue(e *env, aged int) (result, error) {
	// Aging goes in bulk, since Badger would take hours to do it item by item.
	head, tail := 0, 0
	for tail < aged+backlog {
		err := e.update(func(t tx) (err error) {
			for i := tail; i < tail+backlog && err == nil; i++ {
				if err = t.put(items.key(nil, i), items.value(i, 0)); err == nil && i >= backlog {
					err = t.delete(items.key(nil, i-backlog))
				}
			}
			return err
		})
		if err != nil {
			return result{}, err
		}
		head, tail = tail, tail+backlog
	}
	step := func() error {
		defer func() { head, tail = head+1, tail+1 }()
		return e.update(func(t tx) error {
			key, err := t.first([]byte(items.prefix))
			if err == nil && string(key) != string(items.key(nil, head)) {
				return fmt.Errorf("the head is %q, not item %d", key, head)
			}
			return errors.Join(err, t.delete(key), t.put(items.key(nil, tail), items.value(tail, 0)))
		})
	}
	return measure(1, func() op { return step })
}

var huge = &dataset{prefix: "user/", keys: 10_000_000, minValue: 16, maxValue: 400}

var beyondMemorySuite = &suite{
	name: "10M", about: "10M keys; perkv's memory limit and Badger's block cache are 256 MiB",
	stores: []string{"perkv", "badger"}, config: config{memory: 256 * mib},
	prepare: func(e *env) error { return huge.fill(e) },
	rows:    hugeRows(huge.uniform()),
}

func hugeRows(dists ...distribution) (rows []row) {
	for _, dist := range dists {
		rows = append(rows,
			opRow("get, 1 reader, "+dist.name, 1, false, func(e *env) op { return huge.getOp(e.store, dist) }),
			opRow("scan 100 rows, "+dist.name, 1, false, func(e *env) op { return huge.scanOp(e.store, dist, scanStyle{rows: 100}) }),
			opRow("transfer, 64 writers, "+dist.name, 64, false, func(e *env) op { return huge.transferOp(e.store, dist) }))
	}
	for i := range rows {
		rows[i] = warmed(rows[i])
	}
	return append(rows, row{name: "all of the above", run: func(*env) (result, error) {
		rss, err := peakRSS()
		return result{Figures: map[string]float64{"peak RSS, MiB": rss}}, err
	}})
}

var spaceSuite = &suite{
	name: "space", about: "the directory's size after GC, with the DB still open",
	stores: []string{"perkv"}, config: config{retention: time.Nanosecond}, fresh: true, maxRounds: 1,
	rows: []row{{name: "1M keys", run: space}},
}

func space(e *env) (result, error) {
	figures := map[string]float64{}
	collected := func(name string, change func() error) error {
		if err := change(); err != nil {
			return err
		}
		start := time.Now()
		err := e.db().GC(ctx)
		figures[name+", seconds in GC"] = time.Since(start).Seconds()
		size, errSize := diskUsage(e.dir)
		figures[name+", MiB"] = size
		return errors.Join(err, errSize)
	}
	return result{Figures: figures}, errors.Join(
		collected("a: loaded", func() error { return usual.fill(e) }),
		collected("b: overwritten 20 times", func() (err error) {
			for version := 1; version <= 20 && err == nil; version++ {
				_, err = usual.load(e, version, inOrder, never)
			}
			return err
		}),
		collected("c: all deleted", func() error {
			return e.db().Update(ctx, func(t *perkv.Txn) error { return t.DeleteRange(perkv.Range{}) })
		}))
}

var gcLoadSuite = &suite{
	name: "gc", about: "transfers by 64 writers on 1M keys that were written 3 times",
	stores: []string{"perkv"}, fresh: true, maxRounds: 3,
	rows: []row{gcRow("without GC", false), gcRow("while GC runs", true)},
}

// gcRow makes the same garbage for both rows, and lets only one collect it.
func gcRow(name string, collect bool) row {
	dist := usual.uniform()
	return row{name: name, run: func(e *env) (res result, err error) {
		e.config.retention = time.Nanosecond
		if err := e.reopen(); err != nil {
			return res, err
		}
		if err := holdEverything(e.db()); err != nil {
			return res, err
		}
		for version := 1; version < 3 && err == nil; version++ {
			_, err = usual.load(e, version, inOrder, never)
		}
		// Under the hold, GC only gets the load's compactions out of the way.
		if err := errors.Join(err, usual.fillAndWarm(e), e.db().GC(ctx)); err != nil {
			return res, err
		}
		newOp := func() op { return usual.transferOp(e.store, dist) }
		if collect {
			err = e.db().ReleaseHold(ctx, "bench")
		}
		// Long enough for the collector, which wakes each second, to have started.
		if _, _, errWarm := drive(64, 1500*time.Millisecond, newOp); errors.Join(err, errWarm) != nil {
			return res, errors.Join(err, errWarm)
		}
		before, start := e.db().Stats().GCRemoved, time.Now()
		res, err = measure(64, newOp)
		removed := e.db().Stats().GCRemoved - before
		if res.Figures = map[string]float64{"versions removed a second": float64(removed) / time.Since(start).Seconds()}; collect != (removed > 0) {
			err = errors.Join(err, fmt.Errorf("%d versions were removed", removed))
		}
		return res, err
	}}
}

func holdEverything(db *perkv.DB) error {
	return db.View(ctx, func(t *perkv.Txn) error { return db.Hold(ctx, "bench", t.StartTS(), time.Hour) })
}
