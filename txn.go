package perkv

import (
	"bytes"
	"iter"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/txn"
)

// The limits on a key and a value, in bytes.
const (
	MaxKeySize   = codec.MaxKeySize
	MaxValueSize = codec.MaxValueSize
)

// A Txn is a transaction. Its reads see a snapshot, overlaid with its own writes
// and locking reads. It is not safe for concurrent use.
//
// A refused argument, [ErrNotFound], and [ErrKeyExists] from Insert do not end
// the transaction. A conflict or deadlock rolls it back at once.
type Txn struct{ inner txn.Txn }

// A Pair is a key and its value.
type Pair struct{ Key, Value []byte }

// A Range is the keys in [Start, End), in either direction. An empty bound is
// no bound.
type Range struct {
	Start, End []byte
	// Reverse scans from the last key before End down to Start.
	Reverse bool
	// KeysOnly leaves values nil, and saves reading them.
	KeysOnly bool
}

// Prefix returns the range of the keys that start with p.
func Prefix(p []byte) Range {
	r := Range{Start: bytes.Clone(p)}
	for i := len(p) - 1; i >= 0 && r.End == nil; i-- {
		if p[i] != 0xFF {
			r.End = append(bytes.Clone(p[:i]), p[i]+1)
		}
	}
	return r
}

func (r Range) internal() txn.Range {
	return txn.Range{Span: span.Span{Start: r.Start, End: r.End}, Reverse: r.Reverse, KeysOnly: r.KeysOnly}
}

func exportValue(value []byte, err error) ([]byte, error) { return value, export(err) }

// Get returns the key's value, or [ErrNotFound].
func (tx *Txn) Get(key []byte) ([]byte, error) { return exportValue(tx.inner.Get(key)) }

// BatchGet returns the values of those keys that have one.
func (tx *Txn) BatchGet(keys [][]byte) (map[string][]byte, error) {
	values, err := tx.inner.BatchGet(keys)
	return values, export(err)
}

// GetForUpdate waits for an exclusive lock on the key, and returns its newest
// committed value, which may be newer than the snapshot. It locks an absent key
// too, and then returns [ErrNotFound]. Later reads of the key agree with it.
func (tx *Txn) GetForUpdate(key []byte) ([]byte, error) {
	return exportValue(tx.inner.GetForUpdate(key))
}

// GetForShare is GetForUpdate with a shared lock, which keeps out writers but
// not other sharers. Writing the key later waits for those, and is a conflict
// if one of them writes it first.
func (tx *Txn) GetForShare(key []byte) ([]byte, error) { return exportValue(tx.inner.GetForShare(key)) }

// Scan yields the pairs of a range in order. An error comes last, with an empty
// pair. The loop may write; the scan sees the writes made before it began.
//
// A serializable transaction depends only on the part that it consumed, so
// stopping early avoids conflicts as well as work.
func (tx *Txn) Scan(r Range) iter.Seq2[Pair, error] {
	return func(yield func(Pair, error) bool) {
		err := tx.inner.Scan(r.internal(), func(key, value []byte) bool { return yield(Pair{key, value}, nil) })
		if err != nil {
			yield(Pair{}, export(err))
		}
	}
}

// Put sets the key's value.
func (tx *Txn) Put(key, value []byte) error { return export(tx.inner.Put(key, value)) }

// Insert is Put for a key that must not have a value. [ErrKeyExists] comes from
// this call if the transaction already knows, and otherwise ends it later, at
// the commit at the latest.
func (tx *Txn) Insert(key, value []byte) error { return export(tx.inner.Insert(key, value)) }

// Delete removes the key's value, if it has one.
func (tx *Txn) Delete(key []byte) error { return export(tx.inner.Delete(key)) }

// DeleteRange deletes each key that a scan of the range finds.
func (tx *Txn) DeleteRange(r Range) error { return export(tx.inner.DeleteRange(r.internal())) }

// Commit ends a transaction from [DB.Begin]. Nil means that its writes are
// durable; any error but [ErrUndetermined] means that none were made.
func (tx *Txn) Commit() error { return export(tx.inner.Commit()) }

// Rollback ends the transaction and discards its writes. It is harmless after
// Commit, so it can be deferred.
func (tx *Txn) Rollback() error { return export(tx.inner.Rollback()) }

// StartTS returns the timestamp of the transaction's snapshot.
func (tx *Txn) StartTS() Timestamp { return Timestamp(tx.inner.ReadTS()) }

// CommitTS returns the timestamp that the transaction committed at. It is zero
// before then, and if there was nothing to commit.
func (tx *Txn) CommitTS() Timestamp { return Timestamp(tx.inner.CommitTS()) }
