//go:build linux

package main

import (
	"context"

	"github.com/perkv/perkv"
)

var ctx = context.Background()

type perkvStore struct{ db *perkv.DB }

func openPerkv(dir string, cfg config) (store, error) {
	db, err := perkv.Open(dir, &perkv.Options{MemoryLimit: cfg.memory, Retention: cfg.retention})
	return perkvStore{db}, err
}

// db is for the rows that apply to perkv alone.
func (e *env) db() *perkv.DB { return e.store.(perkvStore).db }

func (s perkvStore) read(key []byte, use func([]byte)) error {
	return s.db.View(ctx, func(t *perkv.Txn) error {
		value, err := t.Get(key)
		if err == nil {
			use(value)
		}
		return err
	})
}

func (s perkvStore) scan(prefix, from []byte, reverse bool, rows []pair, _ copier) ([]pair, error) {
	r := perkv.Prefix(prefix)
	if r.Reverse = reverse; reverse {
		r.End = append(from, 0)
	} else {
		r.Start = from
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
	})
	return rows, err
}

func (s perkvStore) update(fn func(tx) error) error {
	return s.db.Update(ctx, func(t *perkv.Txn) error { return fn(perkvTx{t}) })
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
