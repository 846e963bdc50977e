//go:build linux

package main

import (
	"context"
	"errors"

	"github.com/perkv/perkv"
)

var ctx = context.Background()

type perkvStore struct {
	db *perkv.DB
	// options are given to every transaction.
	options []perkv.TxnOption
}

func openPerkv(dir string, cfg config) (store, error) {
	db, err := perkv.Open(dir, &perkv.Options{MemoryLimit: cfg.memory, Retention: cfg.retention})
	return perkvStore{db: db}, err
}

// db is for the rows that apply to perkv alone.
func (e *env) db() *perkv.DB { return e.store.(perkvStore).db }

func (s perkvStore) read(key []byte, use func([]byte)) error {
	return s.db.View(ctx, func(t *perkv.Txn) error {
		value, err := t.Get(key)
		if err == nil {
			use(value)
		} else if errors.Is(err, perkv.ErrNotFound) {
			return errAbsent
		}
		return err
	}, s.options...)
}

func (s perkvStore) readMany(keys [][]byte, use func([]byte)) error {
	return s.db.View(ctx, func(t *perkv.Txn) error {
		values, err := t.BatchGet(keys)
		for _, key := range keys {
			if value, found := values[string(key)]; found {
				use(value)
			}
		}
		return err
	}, s.options...)
}

func (s perkvStore) scan(q query, rows []pair) ([]pair, error) {
	r := perkv.Prefix(q.prefix)
	if r.Reverse, r.KeysOnly = q.reverse, q.keysOnly; q.reverse {
		r.End = append(q.from, 0)
	} else {
		r.Start = q.from
	}
	err := s.db.View(ctx, func(t *perkv.Txn) error {
		for p, err := range t.Scan(r) {
			if err != nil {
				return err
			}
			if rows = append(rows, pair{p.Key, p.Value}); len(rows) == cap(rows) {
				break
			}
		}
		return nil
	}, s.options...)
	return rows, err
}

func (s perkvStore) update(fn func(tx) error) error {
	return s.db.Update(ctx, func(t *perkv.Txn) error { return fn(perkvTx{t}) }, s.options...)
}

func (s perkvStore) close() error { return s.db.Close() }

type perkvTx struct{ t *perkv.Txn }

func (t perkvTx) get(key []byte) ([]byte, error) { return t.t.Get(key) }
func (t perkvTx) put(key, value []byte) error    { return t.t.Put(key, value) }
func (t perkvTx) delete(key []byte) error        { return t.t.Delete(key) }

func (t perkvTx) first(prefix []byte) ([]byte, error) {
	for p, err := range t.t.Scan(perkv.Prefix(prefix)) {
		return p.Key, err
	}
	return nil, nil
}
