package store

import (
	"cmp"

	"github.com/perkv/perkv/internal/arena"
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

func (v *view) Locks(in span.Span, reverse bool, visit func([]byte, *codec.LockEntry) bool) error {
	if !in.IsPoint() {
		return v.locks.walk(&v.disk, in, reverse, visit)
	}
	// Unlike a walk, a lookup passes over most tables by their filters.
	entry, err := v.Lock(in.Start)
	if entry != nil {
		visit(in.Start, entry)
	}
	return err
}

func (v *view) MaybeLocked(in span.Span) bool {
	return v.locks.spillsInto(in) || len(v.locks.heldIn(in, false, 1)) > 0
}

func (v *view) Versions(q codec.Query, visit codec.Visitor) error {
	v.query = q
	// Pages know nothing of Lock and Rollback records, nor, as in trustsMemory, of
	// commits that only the disk shows so far. And at the latest timestamp they
	// could name a long value that is newer than the view's snapshot.
	if v.everyRecord || q.TS == tso.Max || v.locks.spillsInto(q.Span) {
		return v.Walk(&v.query, q.Span, visit)
	}
	return v.store.mem.Scan(&v.query, v.wantValues, v, visit)
}

// Walk implements [memengine.Disk].
func (v *view) Walk(q *codec.Query, in span.Span, visit codec.Visitor) error {
	var copies arena.Arena
	return v.newest(in, q.Reverse, q.TS, func(key []byte, version *codec.Version) (bool, error) {
		if version.Kind != codec.KindDelete {
			key = copies.Clone(key)
		} else {
			v.skipped++
		}
		switch {
		case q.KeysOnly && version.Kind == codec.KindPut:
			version.Short = []byte{}
		case version.Short != nil:
			version.Short = copies.Clone(version.Short)
		case version.HasLongValue() && version.Fence == 0:
			value, err := v.longValue(key, version.StartTS, q.Reverse)
			if err != nil {
				return false, err
			}
			version.Long = copies.Clone(value)
		}
		return visit(key, version), nil
	})
}

// Latest implements [memengine.Disk].
func (v *view) Latest(in span.Span, reverse bool, wantLong func() bool, visit codec.Visitor) error {
	fresh := v.store.view(forRanges)
	defer fresh.release()
	v.usedDisk = true
	return fresh.newest(in, reverse, tso.Max, func(key []byte, version *codec.Version) (more bool, err error) {
		if err = mvcc.Latest(fresh, key, version); err == nil && version.HasLongValue() && wantLong() {
			version.Long, err = fresh.longValue(key, version.StartTS, reverse)
		}
		return err == nil && visit(key, version), err
	})
}

func (v *view) newest(in span.Span, reverse bool, ts tso.Timestamp, visit func([]byte, *codec.Version) (bool, error)) error {
	var failure error
	skipped, err := v.disk.Newest(in, reverse, ts, func(key []byte, commitTS tso.Timestamp, record []byte) (more bool) {
		if failure = decodeVersion(key, commitTS, record, &v.version); failure == nil {
			more, failure = visit(key, &v.version)
		}
		return more
	})
	v.usedDisk, v.skipped = true, v.skipped+skipped
	return cmp.Or(err, failure)
}

// longValue is Value for the keys of a scan, and without the copy.
func (v *view) longValue(key []byte, startTS tso.Timestamp, reverse bool) ([]byte, error) {
	value, found, err := v.disk.NextValue(key, startTS, reverse)
	if err == nil && !found {
		err = missingValue(key, startTS)
	}
	return value, err
}
