package txn

import (
	"bytes"
	"cmp"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
)

// Put sets a key's value.
func (t *Txn) Put(key, value []byte) error {
	if err := t.checkWrite(key, value); err != nil {
		return err
	}
	op := mvcc.OpPut
	if m, found := t.w.buffer.get(key); found && m.Op == mvcc.OpInsert {
		op = mvcc.OpInsert // the key still must not have existed
	}
	return t.write(op, key, nonNil(value))
}

func nonNil(value []byte) []byte {
	if value == nil {
		return []byte{}
	}
	return value
}

// Insert is Put for a key that must not exist. If finding out would take a read
// of its own, that is left to the commit.
func (t *Txn) Insert(key, value []byte) error {
	if err := t.checkWrite(key, value); err != nil {
		return err
	}
	existing, known, err := t.own(key)
	if err == nil && !known && t.locksWrite(key) {
		known = true
		existing, err = t.lockingRead(key, false)
	}
	switch {
	case err != nil:
		return err
	case existing != nil:
		return t.keyExists(key)
	case known:
		return t.Put(key, value)
	}
	return t.write(mvcc.OpInsert, key, nonNil(value))
}

func (t *Txn) keyExists(key []byte) error {
	return &mvcc.KeyError{Cause: errs.ErrKeyExists, Key: bytes.Clone(key), StartTS: t.startTS}
}

// checkInsert makes the check that a buffered Insert of key has put off, before
// the Insert is replaced by something that would not make it.
func (t *Txn) checkInsert(key []byte) error {
	m, found := t.w.buffer.get(key)
	if !found || m.Op != mvcc.OpInsert {
		return nil
	}
	existing, err := t.committed(key)
	if err != nil {
		return err
	}
	if existing != nil {
		return t.abort(t.keyExists(key))
	}
	t.w.set(mvcc.OpPut, key, m.Value)
	return nil
}

// Delete removes a key, if it is there.
func (t *Txn) Delete(key []byte) error {
	if err := t.checkWrite(key, nil); err != nil {
		return err
	}
	if err := t.checkInsert(key); err != nil {
		return err
	}
	return t.write(mvcc.OpDelete, key, nil)
}

// DeleteRange deletes the keys that a scan of r finds.
func (t *Txn) DeleteRange(r Range) error {
	if err := t.usable(); err != nil || t.w == nil {
		return cmp.Or(err, errReadOnlyTxn)
	}
	var failure error
	r.KeysOnly = true
	err := t.Scan(r, func(key, _ []byte) bool {
		failure = t.Delete(key)
		return failure == nil
	})
	return cmp.Or(failure, err)
}

func (t *Txn) write(op mvcc.Op, key, value []byte) error {
	if op != mvcc.OpInsert && t.locksWrite(key) {
		if _, err := t.lock(key, lockMode{}); err != nil {
			return err
		}
	}
	t.w.set(op, key, value)
	return t.bound()
}

// locksWrite reports whether a write of key must hold its lock first.
func (t *Txn) locksWrite(key []byte) bool {
	w := t.w
	if _, held := w.held.lockOn(key); held || w.pessimistic {
		return true
	}
	return w.rerun != nil && w.rerun.locksWrites && w.held.lockCount() < maxRerunLocks
}
