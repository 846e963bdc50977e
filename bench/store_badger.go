//go:build linux

package main

import (
	"errors"

	"github.com/dgraph-io/badger/v4"
)

type badgerStore struct {
	db *badger.DB
	// snapshot, if set, is what every read sees.
	snapshot *badger.Txn
}

func openBadger(dir string, cfg config) (store, error) {
	opts := badger.DefaultOptions(dir).WithSyncWrites(true).WithLogger(nil)
	if cfg.memory != 0 {
		opts = opts.WithBlockCacheSize(cfg.memory)
	}
	db, err := badger.Open(opts)
	return badgerStore{db: db}, err
}

func (s badgerStore) view(fn func(*badger.Txn) error) error {
	if s.snapshot != nil {
		return fn(s.snapshot)
	}
	return s.db.View(fn)
}

func badgerRead(t *badger.Txn, key []byte, use func([]byte)) error {
	item, err := t.Get(key)
	if errors.Is(err, badger.ErrKeyNotFound) {
		return errAbsent
	} else if err != nil {
		return err
	}
	return item.Value(func(value []byte) error {
		use(value)
		return nil
	})
}

func (s badgerStore) read(key []byte, use func([]byte)) error {
	return s.view(func(t *badger.Txn) error { return badgerRead(t, key, use) })
}

func (s badgerStore) readMany(keys [][]byte, use func([]byte)) error {
	return s.view(func(t *badger.Txn) (err error) {
		for i := 0; i < len(keys) && err == nil; i++ {
			err = badgerRead(t, keys[i], use)
		}
		return err
	})
}

// Prefetching, the default, is slower for values that sit beside their keys.
func badgerIterator(t *badger.Txn, prefix []byte, reverse bool) *badger.Iterator {
	return t.NewIterator(badger.IteratorOptions{Prefix: prefix, Reverse: reverse})
}

func (s badgerStore) scan(q query, rows []pair) ([]pair, error) {
	err := s.view(func(t *badger.Txn) (err error) {
		it := badgerIterator(t, q.prefix, q.reverse)
		defer it.Close()
		keep := func(value []byte) error {
			rows = append(rows, q.keep(it.Item().Key(), value))
			return nil
		}
		for it.Seek(q.from); it.Valid(); it.Next() {
			if q.keysOnly {
				err = keep(nil)
			} else {
				err = it.Item().Value(keep)
			}
			if err != nil || len(rows) == cap(rows) {
				break
			}
		}
		return err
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
