//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

var (
	usual = &dataset{prefix: "user/", keys: 1_000_000, minValue: 16, maxValue: 400}
	large = &dataset{prefix: "user/", keys: 100_000, minValue: 4096, maxValue: 4096}
)

var basicSuite = &suite{
	name: "basic", about: "1M keys of 13 to 40 bytes, values of 16 to 400 bytes",
	prepare: usual.fillAndWarm,
	rows: append(usual.rows(usual.uniform(), usual.zipfian()),
		row{name: "limit: overwrite 512 bytes and sync", only: "perkv", run: syncLimit}),
}

var largeValueSuite = &suite{
	name: "4k", about: "100k keys, values of 4 KiB",
	prepare: large.fillAndWarm, maxRounds: 3,
	rows: large.rows(large.uniform()),
}

// opRow is a row that repeats one operation.
func opRow(name string, workers int, writes bool, newOp func(*env) op) row {
	r := row{name: name, run: func(e *env) (result, error) { return measure(workers, func() op { return newOp(e) }) }}
	if writes {
		r.writers = workers
	}
	return r
}

// warmed runs a row once, unmeasured, before its first measurement.
func warmed(r row) row {
	run, warm := r.run, false
	r.run = func(e *env) (result, error) {
		if !warm {
			if _, err := run(e); err != nil {
				return result{}, err
			}
			warm = true
		}
		return run(e)
	}
	return r
}

func (d *dataset) rows(dists ...distribution) (rows []row) {
	each := func(name string, workers int, writes bool, newOp func(store, distribution) op) {
		for _, dist := range dists {
			rows = append(rows, opRow(name+", "+dist.name, workers, writes, func(e *env) op { return newOp(e.store, dist) }))
		}
	}
	each("get, 1 reader", 1, false, d.getOp)
	each("get, 64 readers", 64, false, d.getOp)
	each("95% get, 5% update, 64 workers", 64, true, d.mixedOp)
	each("transfer, 64 writers", 64, true, d.transferOp)
	each("transfer, 1 writer", 1, true, d.transferOp)
	scan := func(name string, style scanStyle) {
		rows = append(rows, warmed(opRow(name, 1, false, func(e *env) op { return d.scanOp(e.store, dists[0], style) })))
	}
	scan("scan 100 rows, forward", scanStyle{rows: 100})
	scan("scan 100 rows, reverse", scanStyle{rows: 100, reverse: true})
	scan("scan 1 to 199 rows", scanStyle{rows: 100, uneven: true})
	scan("scan 100 rows, peers copy into shared buffers", scanStyle{rows: 100, packed: true})
	return rows
}

// syncLimit is the fastest that one writer can make anything durable through a file.
func syncLimit(e *env) (result, error) {
	const size, step = 4 << 20, 512
	f, err := os.Create(filepath.Join(e.dir, "sync-limit"))
	if err != nil {
		return result{}, err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if _, err := f.Write(make([]byte, size)); errors.Join(err, f.Sync()) != nil {
		return result{}, fmt.Errorf("cannot prepare %s", f.Name())
	}
	offset := int64(0)
	return measure(1, func() op {
		return func() error {
			offset = (offset + step) % size
			_, err := f.WriteAt(noise[:step], offset)
			return errors.Join(err, syscall.Fdatasync(int(f.Fd())))
		}
	})
}

var loadSuite = &suite{
	name: "load", about: "keys a second into an empty store, in transactions of 1,000, for all keys or 10 s",
	fresh: true, maxRounds: 3,
	rows: []row{
		usual.loadRow("1M keys, in order", inOrder),
		usual.loadRow("1M keys, scattered", usual.scattered),
		large.loadRow("100k keys of 4 KiB, in order", inOrder),
	},
}

func (d *dataset) loadRow(name string, order func(int) int) row {
	return row{name: name, run: func(e *env) (result, error) {
		start := time.Now()
		n, err := d.load(e.store, 0, order, func() bool { return time.Since(start) > 10*time.Second })
		res := result{Rate: float64(n) / time.Since(start).Seconds()}
		if err == nil {
			_, err = d.get(e, nil, order(n-1))
		}
		return res, err
	}}
}
