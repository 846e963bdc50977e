package store

import (
	"bytes"
	"cmp"
	"context"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// History returns a key's first Puts and Deletes at or below ts, newest first,
// up to a count or a size. A Put has its value in Short or Long.
func (s *Store) History(_ context.Context, key []byte, ts tso.Timestamp, limit, maxBytes int) ([]codec.Version, error) {
	v, err := s.rangeView(span.Point(key), ts)
	if err != nil {
		return nil, err
	}
	defer v.release()
	var versions []codec.Version
	switch locked, err := s.committedLock(key, ts); {
	case err != nil:
		return nil, err
	case locked.Found():
		versions, ts = append(versions, locked), locked.CommitTS-1
	}
	safePoint := s.SafePoint()
	var failure error
	err = v.disk.History(key, ts, func(key []byte, commitTS tso.Timestamp, record []byte) bool {
		var version codec.Version
		failure = decodeVersion(key, commitTS, bytes.Clone(record), &version)
		if version.Fence != 0 && version.Fence <= safePoint {
			return false // nobody can read it, and what replaced it may be gone
		}
		if version.Kind.ChangesValue() {
			versions = append(versions, version)
		}
		return failure == nil && len(versions) < limit
	})
	for i := 0; i < len(versions) && cmp.Or(err, failure) == nil; i++ {
		if version := &versions[i]; version.HasLongValue() {
			version.Long, err = v.Value(key, version.StartTS)
			if maxBytes -= len(version.Long); maxBytes <= 0 {
				versions = versions[:i+1]
			}
		}
	}
	return versions, cmp.Or(err, failure)
}

// committedLock returns the version that a key's lock stands for, if its
// transaction has committed at or below ts and the lock is yet to be resolved.
func (s *Store) committedLock(key []byte, ts tso.Timestamp) (codec.Version, error) {
	v := s.view(forPoints)
	defer v.release()
	entry, err := v.Lock(key)
	if entry == nil {
		return codec.Version{}, err
	}
	lock := entry.Exclusive()
	if lock == nil || !lock.Kind.ChangesValue() {
		return codec.Version{}, nil
	}
	if err := s.flights.awaitKey(lock.Primary, ts); err != nil {
		return codec.Version{}, err
	}
	commitTS, err := mvcc.CommitTSOf(v, lock)
	if err = cmp.Or(err, awaitAll(v.restsOn)); err != nil || commitTS == 0 || commitTS > ts {
		return codec.Version{}, err
	}
	return codec.Version{CommitTS: commitTS, Write: codec.Write{Kind: lock.Kind, StartTS: lock.StartTS, Short: bytes.Clone(lock.Short)}}, nil
}
