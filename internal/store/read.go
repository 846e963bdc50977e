package store

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/metrics"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// Get reads one key.
func (s *Store) Get(_ context.Context, r mvcc.Read, key []byte) (mvcc.Value, error) {
	began := s.meter.beginRead()
	v, err := s.pointView(&r, key)
	if err != nil {
		return mvcc.Value{}, err
	}
	defer v.release()
	value, err := mvcc.Get(v, &v.read, key, &v.version)
	if len(v.restsOn) > 0 || seesNewest(&r) {
		value.Provisional = r.Provisional
		err = cmp.Or(v.settle(&r), err)
	}
	v.endRead(metrics.Get, began, 1)
	s.meter.refused(err)
	if tooOld := s.checkSafe(r.TS); tooOld != nil {
		return mvcc.Value{}, tooOld
	}
	return value, err
}

// BatchGet reads several keys, and leaves out the absent ones. provisional is
// as in [mvcc.Value], for the whole answer.
func (s *Store) BatchGet(_ context.Context, r mvcc.Read, keys [][]byte) (rows []mvcc.Row, provisional bool, err error) {
	began := s.meter.beginRead()
	v, err := s.pointView(&r, keys...)
	if err != nil {
		return nil, false, err
	}
	defer v.release()
	rows, err = mvcc.BatchGet(v, &v.read, keys)
	err = cmp.Or(v.settle(&r), s.checkSafe(r.TS), err)
	v.endRead(metrics.BatchGet, began, len(keys))
	v.blockedRows(rows)
	s.meter.refused(err)
	return rows, r.Provisional && len(v.restsOn) > 0, err
}

// Scan reads a page of a range. It is never provisional.
func (s *Store) Scan(_ context.Context, req *mvcc.ScanRequest) (mvcc.Page, error) {
	began := s.meter.beginRead()
	v, err := s.rangeView(req.Span, req.TS)
	if err != nil {
		return mvcc.Page{}, err
	}
	defer v.release()
	v.wantValues, v.everyRecord = !req.Passing, req.Isolation == mvcc.CheckTS
	page, err := mvcc.Scan(v, req)
	err = cmp.Or(v.settle(&req.Read), s.checkSafe(req.TS), err)
	v.endRead(metrics.Scan, began, len(page.Rows))
	v.blockedRows(page.Rows)
	s.meter.refused(err)
	return page, err
}

func (s *Store) pointView(r *mvcc.Read, keys ...[]byte) (*view, error) {
	if err := s.Err(); err != nil {
		return nil, err
	}
	s.flights.observe(r.TS)
	for _, key := range keys {
		if err := s.flights.awaitKey(key, r.TS); err != nil {
			return nil, err
		}
	}
	v := s.view(forPoints)
	v.read, v.wantValues = *r, true
	return v, nil
}

func (s *Store) rangeView(in span.Span, ts tso.Timestamp) (*view, error) {
	if err := s.Err(); err != nil {
		return nil, err
	}
	s.flights.observe(ts)
	if err := s.flights.awaitSpan(in, ts); err != nil {
		return nil, err
	}
	return s.view(forRanges), nil
}

// seesNewest reports whether neither its timestamp nor a lock keeps a read from
// writes that the disk shows before they are durable.
func seesNewest(r *mvcc.Read) bool { return r.TS == tso.Max || r.Isolation != mvcc.SnapshotIsolation }

// settle holds back an answer until what it rests on is durable.
func (v *view) settle(r *mvcc.Read) error {
	v.disk.Release()
	switch {
	case seesNewest(r):
		return v.store.syncRead()
	case r.Provisional:
		return nil
	}
	return awaitAll(v.restsOn)
}

// syncRead is Sync for a reader, whose own outcome is not in doubt.
func (s *Store) syncRead() error {
	if err := s.Sync(); err != nil {
		return errs.Determined(err)
	}
	return nil
}

// A FlushedRequest asks for a transaction's own flushed writes in a span.
type FlushedRequest struct {
	StartTS         tso.Timestamp
	Span            span.Span
	Reverse         bool
	Limit, MaxBytes int
}

// ReadFlushed returns the values in a transaction's locks. A row without data
// is a delete.
func (s *Store) ReadFlushed(_ context.Context, req *FlushedRequest) (page mvcc.Page, err error) {
	if err := s.Err(); err != nil {
		return page, err
	}
	v := s.view(forRanges)
	defer v.release()
	var failure error
	size := 0
	err = v.Locks(req.Span, req.Reverse, func(key []byte, entry *codec.LockEntry) bool {
		if lock := entry.Exclusive(); lock != nil && lock.StartTS == req.StartTS && lock.Kind.ChangesValue() {
			row := mvcc.Row{Key: bytes.Clone(key)}
			row.Data, failure = mvcc.LockedValue(v, key, lock)
			page.Rows = append(page.Rows, row)
			size += len(key) + len(row.Data)
			page.More = len(page.Rows) >= req.Limit || req.MaxBytes > 0 && size >= req.MaxBytes
		}
		return failure == nil && !page.More
	})
	return page, cmp.Or(err, failure)
}

// ScanLocks returns, in key order, the first locks in a span that were started at
// or below maxTS, those kept in memory too. A shared set is cut down to such holders.
func (s *Store) ScanLocks(_ context.Context, in span.Span, maxTS tso.Timestamp, limit int) ([]mvcc.KeyLock, error) {
	defer s.meter.took(metrics.ScanLocks, time.Now())
	// A flight that started below maxTS may commit above it, so wait for all.
	s.flights.observe(maxTS)
	v, err := s.rangeView(in, tso.Max)
	if err != nil {
		return nil, err
	}
	defer v.release()
	var locks []mvcc.KeyLock
	add := func(key []byte, entry *codec.LockEntry) bool {
		old := entry
		for i := 0; entry != nil && i < len(entry.Holders); i++ {
			if startTS := entry.Holders[i].StartTS; startTS > maxTS {
				old = old.Without(startTS)
			}
		}
		if old != nil {
			locks = append(locks, mvcc.KeyLock{Key: bytes.Clone(key), Entry: old})
		}
		return limit <= 0 || len(locks) < limit
	}
	err = v.Locks(in, false, add)
	for _, key := range s.reserved.keys(in, func(*codec.LockEntry) bool { return true }) {
		add(key, s.reserved.get(key))
	}
	slices.SortStableFunc(locks, func(a, b mvcc.KeyLock) int { return bytes.Compare(a.Key, b.Key) })
	if locks = slices.CompactFunc(locks, func(a, b mvcc.KeyLock) bool { return bytes.Equal(a.Key, b.Key) }); limit > 0 {
		locks = locks[:min(limit, len(locks))]
	}
	return locks, err
}
