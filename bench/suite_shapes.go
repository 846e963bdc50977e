//go:build linux

package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/perkv/perkv"
)

var shapeSuite = &suite{
	name: "shapes", about: "other ways to use the 1M keys of the basic suite",
	prepare: usual.fillAndWarm, maxRounds: 3,
	rows: []row{
		usual.uniformRow("get an absent key", usual.absentOp),
		usual.uniformRow("get 100 keys at once", usual.batchOp),
		usual.scanRow("scan 100 keys without values", scanStyle{rows: 100, keysOnly: true}),
		usual.scanRow("scan one row", scanStyle{rows: 1}),
		usual.scanRow("scan 10,000 rows", scanStyle{rows: 10_000}),
		usual.uniformRow("read 1,000 keys and write one", usual.wideReadOp),
		usual.uniformRow("write 1,000 keys, with a scan after each", usual.writeAndSeekOp),
		usual.pessimisticRow(1),
		usual.pessimisticRow(64),
		opRow("close, open and get", 1, false, func(e *env) op {
			return func() error {
				if err := e.reopen(); err != nil {
					return err
				}
				_, err := usual.get(e, nil, 0)
				return err
			}
		}),
	},
}

var (
	deep  = &dataset{prefix: strings.Repeat("/directory", 50), keys: 200_000, minValue: 16, maxValue: 400}
	blobs = &dataset{prefix: "blob/", keys: 200, minValue: mib, maxValue: mib}
	aged  = &dataset{prefix: "user/", keys: 100_000, minValue: 16, maxValue: 400}
)

var longKeySuite = &suite{
	name: "long", about: "200k keys that share their first 500 bytes, values of 16 to 400 bytes",
	prepare: deep.fillAndWarm, maxRounds: 3,
	rows: []row{
		deep.uniformRow("get", deep.getOp),
		deep.scanRow("scan 100 rows", scanStyle{rows: 100}),
		deep.transferRow(64),
	},
}

var blobSuite = &suite{
	name: "1MiB", about: "200 keys, values of 1 MiB",
	prepare: blobs.fillAndWarm, maxRounds: 3,
	rows: []row{
		blobs.uniformRow("get, peers lend the value", blobs.getOp),
		blobs.scanRow("scan one row", scanStyle{rows: 1}),
		blobs.scanRow("scan 100 keys without values", scanStyle{rows: 100, keysOnly: true}),
		blobs.transferRow(1),
	},
}

var pastSuite = &suite{
	name: "past", about: "reads at a snapshot, since which each of 100k keys has been written 10 times",
	stores: []string{"perkv", "badger"}, maxRounds: 3,
	prepare: func(e *env) (err error) {
		if err = aged.fill(e); err == nil {
			err = e.keepSnapshot()
		}
		for version := 1; version <= 10 && err == nil; version++ {
			_, err = aged.load(e, version, inOrder, never)
		}
		return err
	},
	rows: []row{
		aged.pastRow("get", aged.getOp),
		aged.pastRow("scan 100 rows", func(s store, dist distribution) op { return aged.scanOp(s, dist, scanStyle{rows: 100}) }),
	},
}

// keepSnapshot has e.old see this moment. bbolt cannot: its file does not grow under a reader.
func (e *env) keepSnapshot() error {
	if s, ok := e.store.(badgerStore); ok {
		e.old = badgerStore{s.db, s.db.NewTransaction(false)}
		return nil
	}
	t, err := e.db().Begin(ctx) // stays open, to hold the snapshot
	if err == nil {
		e.old = perkvStore{e.db(), []perkv.TxnOption{perkv.AsOf(t.StartTS())}}
	}
	return err
}

func (d *dataset) uniformRow(name string, newOp func(store, distribution) op) row {
	dist := d.uniform()
	return warmed(opRow(name, 1, false, func(e *env) op { return newOp(e.store, dist) }))
}

func (d *dataset) scanRow(name string, style scanStyle) row {
	return d.uniformRow(name, func(s store, dist distribution) op { return d.scanOp(s, dist, style) })
}

func (d *dataset) pastRow(name string, newOp func(store, distribution) op) row {
	dist := d.uniform()
	return warmed(opRow(name, 1, false, func(e *env) op { return newOp(e.old, dist) }))
}

func (d *dataset) transferRow(writers int) row {
	dist := d.uniform()
	return opRow(fmt.Sprint("transfer, writers: ", writers), writers, true, func(e *env) op { return d.transferOp(e.store, dist) })
}

// pessimisticRow has the peers, which have no such mode, transfer as usual.
func (d *dataset) pessimisticRow(writers int) row {
	dist := d.uniform()
	return opRow(fmt.Sprint("pessimistic transfer, writers: ", writers), writers, true, func(e *env) op {
		if s, ok := e.store.(perkvStore); ok {
			return d.transferOp(perkvStore{s.db, []perkv.TxnOption{perkv.Pessimistic()}}, dist)
		}
		return d.transferOp(e.store, dist)
	})
}

// absentOp looks between two keys that exist.
func (d *dataset) absentOp(s store, dist distribution) op {
	p := dist.picker()
	var key []byte
	return func() error {
		key = append(d.key(key[:0], p.next()), '?')
		if err := s.read(key, func([]byte) {}); !errors.Is(err, errAbsent) {
			return errors.Join(fmt.Errorf("key %q is not absent", key), err)
		}
		return nil
	}
}

// pick replaces keys with new ones, and returns the size of their values.
func (d *dataset) pick(p *picker, keys [][]byte) (size int) {
	for n := range keys {
		i := p.next()
		keys[n], size = d.key(keys[n][:0], i), size+d.valueSize(i)
	}
	return size
}

func (d *dataset) batchOp(s store, dist distribution) op {
	p, keys := dist.picker(), make([][]byte, 100)
	var seen sample
	var missing int
	take := func(value []byte) {
		seen.take(value)
		missing -= seen.size
	}
	return func() error {
		missing = d.pick(p, keys)
		if err := s.readMany(keys, take); err != nil || missing == 0 {
			return err
		}
		return fmt.Errorf("a batch lacks %d bytes", missing)
	}
}

// wideReadOp is serializable in every store, so all that it reads must be checked or locked.
func (d *dataset) wideReadOp(s store, dist distribution) op {
	p, keys := dist.picker(), make([][]byte, 1000)
	return func() error {
		d.pick(p, keys)
		return s.update(func(t tx) error {
			for _, key := range keys[1:] {
				if _, err := t.get(key); err != nil {
					return err
				}
			}
			return add(t, keys[0], +1)
		})
	}
}

func (d *dataset) writeAndSeekOp(s store, dist distribution) op {
	p := dist.picker()
	return func() error {
		return s.update(func(t tx) error {
			for range 1000 {
				i := p.next()
				key := d.key(nil, i)
				if err := t.put(key, d.value(i, 1)); err != nil {
					return err
				}
				if found, err := t.first(key); err != nil || string(found) != string(key) {
					return errors.Join(fmt.Errorf("a scan for %q found %q", key, found), err)
				}
			}
			return nil
		})
	}
}
