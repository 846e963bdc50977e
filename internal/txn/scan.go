package txn

import (
	"bytes"
	"slices"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
)

// A Range is a span to scan, and how.
type Range struct {
	span.Span
	Reverse, KeysOnly bool
	// Passing is as in [mvcc.Read].
	Passing bool
}

// Scan gives yield the pairs of a range until it returns false. It sees the
// writes made before it began, and not those made while it runs.
func (t *Txn) Scan(r Range, yield func(key, value []byte) bool) error {
	if err := t.usable(); err != nil {
		return err
	}
	r.Span = r.Clone()
	buffer, _ := rowBuffers.Get().(*[]mvcc.Row)
	rest := r
	if t.w != nil {
		rest.Span = t.w.hollow.skip(r)
	}
	layers, done, err := t.layers(rest, buffer)
	if err != nil {
		return err
	}
	length, asked := t.client.scanLengths.of(r), 0
	for _, layer := range layers {
		layer.limit = length.guess()
	}
	defer func() {
		done()
		length.record(asked)
		clear(*buffer)
		*buffer = (*buffer)[:0]
		rowBuffers.Put(buffer)
	}()
	var read *scanRead
	exhausted := false
	if t.tracksReads() {
		reads := &t.w.reads
		read = reads.openScan(r.Span, r.Reverse)
		defer func() { reads.closeScan(read, exhausted) }()
	}
	for yielded := false; ; {
		asked++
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
		// At read committed, others can fill what was empty.
		if !yielded && asked > 1 && t.level != ReadCommitted {
			t.w.hollow = hollow{span: r.Span, reverse: r.Reverse, known: true}
			t.w.hollow.endAt(row.Key)
		}
		yielded = true
		if read != nil {
			read.last = append(read.last[:0], row.Key...)
		}
		if r.KeysOnly {
			row.Data = nil
		}
		if !yield(row.Key, row.Data) {
			return nil
		}
		if t.ended != nil {
			return t.ended
		}
	}
}

// nextRow takes the first key of all layers, as the topmost that has it shows it.
func nextRow(layers []*source, reverse bool) (first *mvcc.Row, err error) {
	if only := layers[0]; len(layers) == 1 && len(only.rows) > 0 {
		first, only.rows = &only.rows[0], only.rows[1:]
		return first, nil
	}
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
func (t *Txn) layers(r Range, buffer *[]mvcc.Row) (layers []*source, done func(), err error) {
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
	return append(layers, t.snapshotSource(s, r, buffer, nil)), done, nil
}

func (t *Txn) flushedSource(in span.Span, reverse bool) *source {
	read := func(in span.Span, limit int) (mvcc.Page, error) {
		page, err := t.client.store.ReadFlushed(t.ctx, &store.FlushedRequest{
			StartTS: t.startTS, Span: in, Reverse: reverse, Limit: limit, MaxBytes: maxPageBytes,
		})
		if cause := t.w.held.undone(); cause != nil {
			return mvcc.Page{}, t.abort(cause) // the locks may have gone under the read
		}
		return page, err
	}
	if reverse && t.client.local == nil {
		read = t.inStretches(read)
	}
	return t.regionSource(in, reverse, read)
}

// inStretches is for reading flushed writes in reverse. The wire lists locks only
// forwards, so each page would go over all that is left of its region. Instead one
// pass cuts that into stretches, and a page goes over one.
func (t *Txn) inStretches(read func(span.Span, int) (mvcc.Page, error)) func(span.Span, int) (mvcc.Page, error) {
	var cuts [][]byte
	return func(in span.Span, limit int) (page mvcc.Page, err error) {
		for len(cuts) > 0 && !in.Contains(cuts[len(cuts)-1]) {
			cuts = cuts[:len(cuts)-1]
		}
		if len(cuts) == 0 {
			if cuts, err = t.stretches(in); err != nil {
				return page, err
			}
		}
		for ; len(cuts) > 0; cuts = cuts[:len(cuts)-1] {
			last := span.Span{Start: cuts[len(cuts)-1], End: in.End}
			if page, err = read(last, limit); err != nil || len(page.Rows) > 0 {
				page.More = true
				return page, err
			}
			in.End = last.Start
		}
		return read(in, limit)
	}
}

// stretches returns the key of one in every so many locks of a span.
func (t *Txn) stretches(in span.Span) (cuts [][]byte, _ error) {
	for !in.Empty() {
		locks, err := t.client.store.ScanLocks(t.ctx, in, t.startTS, maxPageRows)
		if err != nil || len(locks) < maxPageRows {
			return cuts, err
		}
		cuts = append(cuts, bytes.Clone(locks[maxPageRows-1].Key))
		_, in = in.Cut(cuts[len(cuts)-1], false)
	}
	return cuts, nil
}

// snapshotSource reads each page into buffer, over the last.
func (t *Txn) snapshotSource(s *snapshot, r Range, buffer *[]mvcc.Row, yield yieldRule) *source {
	return t.regionSource(r.Span, r.Reverse, func(in span.Span, limit int) (mvcc.Page, error) {
		for wait := (backoff{}); ; {
			read := t.readAt(s)
			read.Passing = r.Passing
			page, err := t.client.store.Scan(t.ctx, &mvcc.ScanRequest{
				Read: read, Span: in, Reverse: r.Reverse, KeysOnly: r.KeysOnly, Limit: limit, MaxBytes: maxPageBytes,
				Into: *buffer,
			})
			if len(page.Rows) > len(*buffer) {
				*buffer = page.Rows
			}
			if err != nil || t.client.local != nil {
				return page, err // a local store judges every lock itself
			}
			// Rows before the first lock are good, and the caller may want no more.
			switch i := slices.IndexFunc(page.Rows, isBlocked); {
			case i < 0:
				return page, nil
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
