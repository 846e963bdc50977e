package mvcc

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A Row is the answer for one key of a batch get or a scan. Its bytes are the
// caller's own.
type Row struct {
	Key []byte
	Value
	// Blocker, if set, is the lock that kept the key from being read.
	Blocker *codec.LockEntry
}

// BatchGet reads several keys. Absent ones are left out, and a blocked one does
// not keep the others from being answered.
func BatchGet(snap Snapshot, r *Read, keys [][]byte) ([]Row, error) {
	rows := make([]Row, 0, len(keys))
	var scratch codec.Version
	for _, key := range keys {
		value, err := Get(snap, r, key, &scratch)
		if blocked, ok := errors.AsType[*LockedError](err); ok {
			rows = append(rows, Row{Key: key, Blocker: blocked.Locks[0].Entry})
		} else if err != nil {
			return nil, err
		} else if value.Data != nil {
			rows = append(rows, Row{Key: key, Value: value})
		}
	}
	return rows, nil
}

// A ScanRequest asks for the first rows of a span, in either direction.
type ScanRequest struct {
	Read
	Span    span.Span
	Reverse bool
	// KeysOnly leaves values empty.
	KeysOnly bool
	// Limit is the most rows to return. Blocked rows count.
	Limit int
	// MaxBytes, if set, ends the page early once its rows are that large.
	MaxBytes int
	// SampleStep, if above one, keeps only every so many rows.
	SampleStep int
	// Into, if set, is a slice whose space the rows may use.
	Into []Row
}

// A Page is the answer to a scan.
type Page struct {
	Rows []Row
	// More is false if the span is known to hold no further rows.
	More bool
}

// Scan reads a range.
func Scan(snap RangeSnapshot, req *ScanRequest) (Page, error) {
	s := scanner{ScanRequest: *req, snap: snap}
	s.rows = slices.Grow(req.Into[:0], min(max(req.Limit, 0), 128))
	// Committed rows are read first, so that locks are sought only in the stretch
	// that the page covers. Locks can remove rows, hence the loop.
	for rest := req.Span; !rest.Empty(); {
		if s.full() {
			return Page{s.rows, true}, nil
		}
		from, stretch := len(s.rows), rest
		if err := s.readCommitted(rest); err != nil {
			return Page{}, err
		}
		if rest = span.None; s.full() {
			stretch, rest = stretch.Cut(s.rows[len(s.rows)-1].Key, req.Reverse)
		}
		if req.Isolation != ReadCommitted && snap.MaybeLocked(stretch) {
			cutShort, err := s.applyLocks(from, stretch)
			if err != nil {
				return Page{}, err
			}
			if cutShort {
				_, rest = req.Span.Cut(s.rows[len(s.rows)-1].Key, req.Reverse)
			}
		}
		s.sample(from)
	}
	return Page{Rows: s.rows}, nil
}

type scanner struct {
	// A copy, so that the verdict it remembers does not outlive the scan: the
	// caller may send the request again once its judge knows more.
	ScanRequest
	snap    RangeSnapshot
	rows    []Row
	size    int
	sampled int
}

// Size is about how many bytes a row takes.
func (r *Row) Size() int {
	size := len(r.Key) + len(r.Data)
	if r.Blocker != nil {
		size += r.Blocker.KeyBytes()
	}
	return size
}

func (s *scanner) full() bool {
	return len(s.rows) >= s.Limit || s.MaxBytes > 0 && s.size >= s.MaxBytes
}

func (s *scanner) add(row Row) {
	s.rows = append(s.rows, row)
	s.size += row.Size()
}

func (s *scanner) readCommitted(in span.Span) error {
	var failure error
	q := codec.Query{Span: in, Reverse: s.Reverse, TS: s.seekTS(), Rows: s.Limit - len(s.rows), KeysOnly: s.KeysOnly, DeletesAbove: tso.Max}
	err := s.snap.Versions(q, func(key []byte, v *codec.Version) bool {
		if v.Kind != codec.KindPut || v.Fence != 0 || v.CommitTS > s.TS {
			if failure = s.choose(s.snap, key, v); failure != nil || v.Kind != codec.KindPut {
				return failure == nil
			}
		}
		data := []byte{}
		if !s.KeysOnly {
			data, failure = valueOf(s.snap, key, v)
		}
		s.add(Row{Key: key, Value: Value{Data: data, CommitTS: v.CommitTS}})
		return failure == nil && !s.full()
	})
	return cmp.Or(err, failure)
}

// applyLocks merges the locks of a stretch into its rows, which start at from.
// It reports whether the page filled up before the end of the stretch.
func (s *scanner) applyLocks(from int, stretch span.Span) (cutShort bool, err error) {
	var committed []Row // taken out of the page when the first lock matters
	var failure error
	merging := false
	restore := func(before []byte) {
		for len(committed) > 0 && !s.full() && (before == nil || span.Compare(committed[0].Key, before, s.Reverse) < 0) {
			s.add(committed[0])
			committed = committed[1:]
		}
	}
	err = s.snap.Locks(stretch, s.Reverse, func(key []byte, entry *codec.LockEntry) bool {
		var row Row
		var matters bool
		if row, matters, failure = s.lockedRow(key, entry); !matters {
			return failure == nil
		}
		if !merging {
			merging, committed = true, s.takeFrom(from)
		}
		if restore(row.Key); s.full() {
			return false
		}
		if len(committed) > 0 && bytes.Equal(committed[0].Key, key) {
			committed = committed[1:]
		}
		if row.Blocker != nil || row.Data != nil {
			s.add(row)
		}
		return true
	})
	restore(nil)
	return merging && s.full(), cmp.Or(err, failure)
}

// lockedRow returns the row that a lock puts in place of the committed one.
func (s *scanner) lockedRow(key []byte, entry *codec.LockEntry) (row Row, matters bool, err error) {
	through, err := s.meet(key, entry)
	if _, blocked := errors.AsType[*LockedError](err); blocked {
		return Row{Key: bytes.Clone(key), Blocker: entry}, true, nil
	}
	if !through {
		return Row{}, false, err
	}
	row.Key = bytes.Clone(key)
	if lock := entry.Exclusive(); !s.KeysOnly {
		row.Data, err = LockedValue(s.snap, key, lock)
	} else if lock.Kind == codec.KindPut {
		row.Data = []byte{}
	}
	return row, err == nil, err
}

// takeFrom removes and returns the page's rows from the given one on.
func (s *scanner) takeFrom(from int) []Row {
	taken := append([]Row(nil), s.rows[from:]...)
	s.rows = s.rows[:from]
	for _, row := range taken {
		s.size -= row.Size()
	}
	return taken
}

func (s *scanner) sample(from int) {
	if s.SampleStep <= 1 {
		return
	}
	for _, row := range s.takeFrom(from) {
		if row.Blocker != nil || s.sampled%s.SampleStep == 0 {
			s.add(row)
		}
		if row.Blocker == nil {
			s.sampled++
		}
	}
}
