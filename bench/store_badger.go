//go:build linux

package main

import (
	"errors"

	"github.com/dgraph-io/badger/v4"
)

type badgerStore struct{ db *badger.DB }

func openBadger(dir string, cfg config) (store, error) {
	opts := badger.DefaultOptions(dir).WithSyncWrites(true).WithLogger(nil)
	if cfg.memory != 0 {
		opts = opts.WithBlockCacheSize(cfg.memory)
	}
	db, err := badger.Open(opts)
	return badgerStore{db}, err
}

func (s badgerStore) read(key []byte, use func([]byte)) error {
	return s.db.View(func(t *badger.Txn) error {
		item, err := t.Get(key)
		if err != nil {
			return err
		}
		return item.Value(func(value []byte) error {
			use(value)
			return nil
		})
	})
}

// Prefetching, the default, is slower for values that sit beside their keys.
func badgerIterator(t *badger.Txn, prefix []byte, reverse bool) *badger.Iterator {
	return t.NewIterator(badger.IteratorOptions{Prefix: prefix, Reverse: reverse})
}

func (s badgerStore) scan(prefix, from []byte, reverse bool, rows []pair, clone copier) ([]pair, error) {
	err := s.db.View(func(t *badger.Txn) error {
		it := badgerIterator(t, prefix, reverse)
		defer it.Close()
		for it.Seek(from); it.Valid(); it.Next() {
			err := it.Item().Value(func(value []byte) error {
				rows = append(rows, pair{clone(it.Item().Key()), clone(value)})
				return nil
			})
			if err != nil || len(rows) == cap(rows) {
				return err
			}
		}
		return nil
	})
	return rows, err
}

func (s badgerStore) update(fn func(tx) error) error {
	for {
		if err := s.db.Update(func(t *badger.Txn) error { return fn(badgerTx{t}) }); !errors.Is(err, badger.ErrConflict) {
			return err
		}
	}
}

func (s badgerStore) close() error { return s.db.Close() }

type badgerTx struct{ t *badger.Txn }

func (t badgerTx) get(key []byte) ([]byte, error) {
	item, err := t.t.Get(key)
	if err != nil {
		return nil, err
	}
	return item.ValueCopy(nil)
}

func (t badgerTx) put(key, value []byte) error { return t.t.Set(key, value) }
func (t badgerTx) delete(key []byte) error     { return t.t.Delete(key) }

func (t badgerTx) first(prefix []byte) ([]byte, error) {
	it := badgerIterator(t.t, prefix, false)
	defer it.Close()
	if it.Rewind(); !it.Valid() {
		return nil, nil
	}
	return it.Item().KeyCopy(nil), nil
}
