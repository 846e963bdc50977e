package txn

import (
	"bytes"
	"errors"
	"slices"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
)

// Pages start small, for a caller who wants a few rows, and grow for one who
// wants many.
const (
	firstPageRows = 16
	maxPageRows   = 1024
	maxPageBytes  = 1 << 20
)

// A Range is a span to scan, and how.
type Range struct {
	span.Span
	Reverse, KeysOnly bool
}

// A source is one layer of what a scan sees, fetched page by page.
type source struct {
	fetch   func(in span.Span, limit int) (page mvcc.Page, covered span.Span, err error)
	reverse bool
	rest    span.Span
	limit   int
	rows    []mvcc.Row
}

// peek returns the source's next row, or nil at its end.
func (s *source) peek() (*mvcc.Row, error) {
	for len(s.rows) == 0 {
		if s.rest.Empty() {
			return nil, nil
		}
		s.limit = min(max(6*s.limit, firstPageRows), maxPageRows)
		page, covered, err := s.fetch(s.rest, s.limit)
		if err != nil {
			return nil, notCommitted(err)
		}
		if s.rows = page.Rows; page.More {
			_, s.rest = s.rest.Cut(s.rows[len(s.rows)-1].Key, s.reverse)
		} else {
			s.rest = s.rest.Beyond(covered, s.reverse)
		}
	}
	return &s.rows[0], nil
}

// Scan gives yield the pairs of a range until it returns false. It sees the
// writes made before it began, and not those made while it runs.
func (t *Txn) Scan(r Range, yield func(key, value []byte) bool) error {
	if err := t.usable(); err != nil {
		return err
	}
	r.Span = r.Clone()
	layers, done, err := t.layers(r)
	if err != nil {
		return err
	}
	defer done()
	var read *scanRead
	exhausted := false
	if t.tracksReads() {
		reads := &t.w.reads
		read = reads.openScan(r.Span, r.Reverse)
		defer func() { reads.closeScan(read, exhausted) }()
	}
	for {
		row, err := nextRow(layers, r.Reverse)
		if err == nil {
			err = t.usable()
		}
		if exhausted = row == nil && err == nil; row == nil || err != nil {
			return err
		}
		if row.Data == nil {
			continue // deleted by this transaction
		}
		if read != nil {
			read.last = append(read.last[:0], row.Key...)
		}
		if r.KeysOnly {
			row.Data = nil
		}
		if !yield(row.Key, row.Data) {
			return nil
		}
		if err := t.usable(); err != nil {
			return err
		}
	}
}

// nextRow takes the first key of all layers, as the topmost that has it shows it.
func nextRow(layers []*source, reverse bool) (first *mvcc.Row, err error) {
	for _, layer := range layers {
		row, err := layer.peek()
		if err != nil {
			return nil, err
		}
		if row != nil && (first == nil || span.Compare(row.Key, first.Key, reverse) < 0) {
			first = row
		}
	}
	for _, layer := range layers {
		if len(layer.rows) > 0 && (&layer.rows[0] == first || bytes.Equal(layer.rows[0].Key, first.Key)) {
			layer.rows = layer.rows[1:]
		}
	}
	return first, nil
}

// layers returns what a scan merges, topmost first: the buffer, the flushed
// writes and the snapshot. done must be called when the scan ends.
func (t *Txn) layers(r Range) (layers []*source, done func(), err error) {
	done = func() {}
	if t.w != nil && t.w.buffer.len() > 0 {
		frozen := t.w.buffer.frozen()
		layers = append(layers, &source{reverse: r.Reverse, rest: r.Span,
			fetch: func(in span.Span, limit int) (mvcc.Page, span.Span, error) {
				return frozen.page(in, r.Reverse, r.KeysOnly, limit), in, nil
			}})
	}
	if w := t.w; w != nil && w.held.hasFlushed() && w.held.prewritten.Overlaps(r.Span) {
		if err := t.awaitFlush(); err != nil {
			return nil, nil, err
		}
		scan := t.flushedSource(w.held.prewritten.Intersect(r.Span), r.Reverse)
		layers, w.rereading = append(layers, scan), append(w.rereading, scan)
		done = func() { w.rereading = slices.DeleteFunc(w.rereading, func(s *source) bool { return s == scan }) }
	}
	s, err := t.snapshot()
	if err != nil {
		done()
		return nil, nil, err
	}
	return append(layers, t.snapshotSource(s, r, nil)), done, nil
}

func (t *Txn) flushedSource(in span.Span, reverse bool) *source {
	return t.regionSource(in, reverse, func(in span.Span, limit int) (mvcc.Page, error) {
		return t.client.store.ReadFlushed(t.ctx, &store.FlushedRequest{
			StartTS: t.startTS, Span: in, Reverse: reverse, Limit: limit, MaxBytes: maxPageBytes,
		})
	})
}

func (t *Txn) snapshotSource(s *snapshot, r Range, yield yieldRule) *source {
	return t.regionSource(r.Span, r.Reverse, func(in span.Span, limit int) (mvcc.Page, error) {
		for wait := (backoff{}); ; {
			page, err := t.client.store.Scan(t.ctx, &mvcc.ScanRequest{
				Read: t.readAt(s), Span: in, Reverse: r.Reverse, KeysOnly: r.KeysOnly, Limit: limit, MaxBytes: maxPageBytes,
			})
			// Rows before the first lock are good, and the caller may want no more.
			switch i := slices.IndexFunc(page.Rows, isBlocked); {
			case err != nil || i < 0:
				return page, err
			case i > 0:
				return mvcc.Page{Rows: page.Rows[:i], More: true}, nil
			}
			if err := t.readPast(s, leadingBlockers(page.Rows), &wait, yield); err != nil {
				return mvcc.Page{}, err
			}
		}
	})
}

// leadingBlockers returns the locks of the transaction that blocks the first row.
func leadingBlockers(rows []mvcc.Row) []mvcc.KeyLock {
	owner := rows[0].Blocker.Holders[0].StartTS
	return slices.DeleteFunc(blockers(rows), func(l mvcc.KeyLock) bool { return l.Entry.HeldBy(owner) == nil })
}

// regionSource pages through a span one region at a time.
func (t *Txn) regionSource(in span.Span, reverse bool, read func(span.Span, int) (mvcc.Page, error)) *source {
	return &source{reverse: reverse, rest: in, fetch: func(in span.Span, limit int) (mvcc.Page, span.Span, error) {
		for wait := (backoff{}); ; {
			part, err := t.client.firstRegion(t.ctx, in, reverse)
			if err != nil {
				return mvcc.Page{}, part, err
			}
			if page, err := read(part, limit); !errors.Is(err, ErrRegionChanged) {
				return page, part, err
			}
			if err := wait.sleep(t.ctx); err != nil {
				return mvcc.Page{}, part, err
			}
		}
	}}
}
