package store

import (
	"bytes"
	"cmp"
	"context"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// Records is everything that the three families hold for a key, newest first.
type Records struct {
	Lock *codec.LockEntry
	// LockInMemory says that Lock is a pessimistic one that is not on disk.
	LockInMemory bool
	Writes       []codec.Version
	Values       []LongValue
	// More says that Inspect left the rest out.
	More bool
}

// A LongValue is an entry of the default family.
type LongValue struct {
	StartTS tso.Timestamp
	Data    []byte
}

// Inspect returns a key's records.
func (s *Store) Inspect(_ context.Context, key []byte) (Records, error) {
	const maxBytes = 32 << 20
	r, whole, err := s.InspectWithin(key, maxBytes)
	r.More = !whole
	return r, err
}

// InspectWithin returns about maxBytes of a key's records: its lock, then its
// write records, then its long values. whole says that they came to no more.
func (s *Store) InspectWithin(key []byte, maxBytes int) (_ Records, whole bool, _ error) {
	const recordOverhead = 128
	if err := s.Err(); err != nil {
		return Records{}, false, err
	}
	disk := s.engine.Snapshot()
	defer disk.Release()
	r := Records{Lock: s.reserved.get(key)}
	r.LockInMemory = r.Lock != nil
	for _, f := range []codec.Family{codec.FamilyLock, codec.FamilyWrite, codec.FamilyDefault} {
		var failure error
		err := disk.Entries(f, span.Point(key), false, func(_ []byte, ts tso.Timestamp, value []byte) bool {
			if maxBytes -= len(value) + recordOverhead; maxBytes < 0 && f != codec.FamilyLock {
				return false
			}
			switch f {
			case codec.FamilyLock:
				r.LockInMemory = false
				r.Lock, failure = decodeEntry(key, value)
			case codec.FamilyWrite:
				r.Writes = append(r.Writes, codec.Version{})
				failure = decodeVersion(key, ts, bytes.Clone(value), &r.Writes[len(r.Writes)-1])
			default:
				r.Values = append(r.Values, LongValue{ts, bytes.Clone(value)})
			}
			return failure == nil
		})
		if err := cmp.Or(err, failure); err != nil {
			return Records{}, false, err
		}
	}
	return r, maxBytes >= 0, s.syncRead()
}

// FindKey returns the first key in a span that a transaction has locked or
// written. It reads the whole span if there is none.
func (s *Store) FindKey(ctx context.Context, in span.Span, startTS tso.Timestamp) (key []byte, found bool, err error) {
	v := s.view(forRanges)
	defer v.release()
	take := func(candidate []byte, matches bool) bool {
		if matches {
			key, found = bytes.Clone(candidate), true
		}
		return !found && ctx.Err() == nil
	}
	err = v.Locks(in, false, func(key []byte, e *codec.LockEntry) bool { return take(key, e.HeldBy(startTS) != nil) })
	if err == nil && !found {
		var w codec.Write
		err = v.disk.Entries(codec.FamilyWrite, in, false, func(key []byte, _ tso.Timestamp, record []byte) bool {
			return take(key, w.Decode(record) == nil && w.StartTS == startTS)
		})
	}
	return key, found, cmp.Or(err, ctx.Err())
}
