//go:build linux

package main

import (
	"errors"
	"fmt"
	"time"
)

// A store is what the workloads need of a database. Each adapter takes the
// fastest way that its API allows.
type store interface {
	// read gives use a key's value in a transaction of its own. The peers lend
	// the value without a copy.
	read(key []byte, use func(value []byte)) error
	// readMany is read for several keys, which must exist, in one transaction.
	readMany(keys [][]byte, use func(value []byte)) error
	// scan fills rows with copies of what a query finds.
	scan(q query, rows []pair) ([]pair, error)
	// update commits fn durably, and retries it after a conflict.
	update(fn func(tx) error) error
	close() error
}

// errAbsent is what read returns for a key that has no value.
var errAbsent = errors.New("key not found")

// A query is for the first rows at or past from, in either direction, that have a prefix.
type query struct {
	prefix, from      []byte
	reverse, keysOnly bool
	// clone is for a store that only lends its rows.
	clone copier
}

// keep copies a row that a store has lent.
func (q *query) keep(key, value []byte) pair {
	if q.keysOnly {
		return pair{key: q.clone(key)}
	}
	return pair{q.clone(key), q.clone(value)}
}

// A tx is a transaction that writes. It may keep the slices that it is given.
type tx interface {
	// get returns a copy of a value that must exist.
	get(key []byte) ([]byte, error)
	put(key, value []byte) error
	delete(key []byte) error
	// first returns a copy of the first key with a prefix, or nil.
	first(prefix []byte) ([]byte, error)
}

// A copier is how a caller keeps bytes that a store has lent.
type copier func([]byte) []byte

// packing returns a copier that shares allocations, as a careful caller's would.
func packing() copier {
	var free []byte
	return func(b []byte) []byte {
		if cap(free) < len(b) {
			free = make([]byte, 0, max(len(b), 32<<10))
		}
		kept := append(free, b...)
		free = kept[len(b):]
		return kept[:len(b):len(b)]
	}
}

type pair struct{ key, value []byte }

// A config departs from the defaults, for the suites that say so.
type config struct {
	memory    int64
	retention time.Duration
}

// An env is the store that a worker holds.
type env struct {
	store
	name, dir string
	config    config
	// old reads a snapshot, in the suite that keeps one.
	old store
}

func openEnv(name, dir string, cfg config) (*env, error) {
	e := &env{name: name, dir: dir, config: cfg}
	return e, e.open()
}

func (e *env) open() (err error) {
	switch e.name {
	case "perkv":
		e.store, err = openPerkv(e.dir, e.config)
	case "badger":
		e.store, err = openBadger(e.dir, e.config)
	case "bbolt":
		e.store, err = openBolt(e.dir)
	default:
		err = fmt.Errorf("unknown store %q", e.name)
	}
	return err
}

func (e *env) reopen() error {
	if err := e.close(); err != nil {
		return err
	}
	return e.open()
}
