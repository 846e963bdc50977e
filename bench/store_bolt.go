//go:build linux

package main

import (
	"bytes"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
)

var bucket = []byte("b")

type boltStore struct {
	db    *bolt.DB
	batch bool
}

func openBolt(dir string) (store, error) {
	db, err := bolt.Open(filepath.Join(dir, "bolt.db"), 0o600, nil)
	if err != nil {
		return nil, err
	}
	return &boltStore{db: db}, db.Update(func(t *bolt.Tx) error {
		_, err := t.CreateBucketIfNotExists(bucket)
		return err
	})
}

// setBatch makes update use Batch, tuned to commit as soon as all writers have
// joined it. Zero writers means Update.
func (s *boltStore) setBatch(writers int) { s.batch, s.db.MaxBatchSize = writers > 0, writers }

func boltGet(b *bolt.Bucket, key []byte) ([]byte, error) {
	if value := b.Get(key); value != nil {
		return value, nil
	}
	return nil, errAbsent
}

func (s *boltStore) read(key []byte, use func([]byte)) error {
	return s.db.View(func(t *bolt.Tx) error {
		value, err := boltGet(t.Bucket(bucket), key)
		if err == nil {
			use(value)
		}
		return err
	})
}

func (s *boltStore) readMany(keys [][]byte, use func([]byte)) error {
	return s.db.View(func(t *bolt.Tx) error {
		b := t.Bucket(bucket)
		for _, key := range keys {
			if value := b.Get(key); value != nil {
				use(value)
			}
		}
		return nil
	})
}

func (s *boltStore) scan(q query, rows []pair) ([]pair, error) {
	err := s.db.View(func(t *bolt.Tx) error {
		c := t.Bucket(bucket).Cursor()
		next := c.Next
		if q.reverse {
			next = c.Prev
		}
		for key, value := c.Seek(q.from); bytes.HasPrefix(key, q.prefix); key, value = next() {
			if rows = append(rows, q.keep(key, value)); len(rows) == cap(rows) {
				break
			}
		}
		return nil
	})
	return rows, err
}

func (s *boltStore) update(fn func(tx) error) error {
	run := s.db.Update
	if s.batch {
		run = s.db.Batch
	}
	return run(func(t *bolt.Tx) error { return fn(boltTx{t.Bucket(bucket)}) })
}

func (s *boltStore) close() error { return s.db.Close() }

type boltTx struct{ b *bolt.Bucket }

func (t boltTx) get(key []byte) ([]byte, error) {
	value, err := boltGet(t.b, key)
	return bytes.Clone(value), err
}

func (t boltTx) put(key, value []byte) error { return t.b.Put(key, value) }
func (t boltTx) delete(key []byte) error     { return t.b.Delete(key) }

func (t boltTx) first(prefix []byte) ([]byte, error) {
	if key, _ := t.b.Cursor().Seek(prefix); bytes.HasPrefix(key, prefix) {
		return bytes.Clone(key), nil
	}
	return nil, nil
}
