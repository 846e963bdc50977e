package txn

import (
	"bytes"
	"slices"

	"github.com/perkv/perkv/internal/arena"
	"github.com/perkv/perkv/internal/span"
)

// A readSet records what a transaction has read from its snapshot. Past its
// limit it merges neighbours into spans, which can cause a needless conflict
// but never hide one.
type readSet struct {
	keys  [][]byte
	spans []span.Span
	// open lists the scans under way. What they have yielded so far counts too.
	open  []*scanRead
	bytes arena.Arena
	limit int
	// tidied is how many of the keys and spans were there at the last tidy, and
	// so are in order.
	tidiedKeys, tidiedSpans int
}

// A scanRead is how far a scan has got.
type scanRead struct {
	in      span.Span
	reverse bool
	last    []byte // empty before the first row
}

func (r *scanRead) consumed() span.Span {
	if len(r.last) == 0 {
		return span.None
	}
	done, _ := r.in.Cut(r.last, r.reverse)
	return done
}

const readOverhead = 48

func (r *readSet) size() int { return r.bytes.Used() + (len(r.keys)+len(r.spans))*readOverhead }

func (r *readSet) addKey(key []byte) {
	if r.keys == nil {
		r.keys = make([][]byte, 0, 2)
	}
	r.keys = append(r.keys, r.bytes.Clone(key))
	r.bound()
}

func (r *readSet) addSpan(s span.Span) {
	if !s.Empty() {
		r.spans = append(r.spans, span.Span{Start: r.bytes.Clone(s.Start), End: r.bytes.Clone(s.End)})
		r.bound()
	}
}

func (r *readSet) openScan(in span.Span, reverse bool) *scanRead {
	scan := &scanRead{in: in, reverse: reverse}
	r.open = append(r.open, scan)
	return scan
}

// closeScan records a scan: all of its span if it reached the end.
func (r *readSet) closeScan(scan *scanRead, exhausted bool) {
	r.open = slices.DeleteFunc(r.open, func(s *scanRead) bool { return s == scan })
	if exhausted {
		r.addSpan(scan.in)
	} else {
		r.addSpan(scan.consumed())
	}
}

// seal records the scans that are still open, for a commit from within one.
func (r *readSet) seal() {
	for _, scan := range r.open {
		r.addSpan(scan.consumed())
	}
	if len(r.spans) > 1 || len(r.keys) > 16 {
		r.tidy()
	}
}

// covers reports whether key has been read.
func (r *readSet) covers(key []byte) bool {
	if len(r.keys)-r.tidiedKeys+len(r.spans)-r.tidiedSpans > 256 {
		r.tidy()
	}
	_, found := slices.BinarySearchFunc(r.keys[:r.tidiedKeys], key, bytes.Compare)
	return found || span.AnyContains(r.spans[:r.tidiedSpans], key) ||
		slices.ContainsFunc(r.keys[r.tidiedKeys:], func(k []byte) bool { return bytes.Equal(k, key) }) ||
		slices.ContainsFunc(r.spans[r.tidiedSpans:], func(s span.Span) bool { return s.Contains(key) }) ||
		slices.ContainsFunc(r.open, func(s *scanRead) bool { return s.consumed().Contains(key) })
}

// tidy sorts the set and removes what is there twice.
func (r *readSet) tidy() {
	r.spans = span.Merge(r.spans)
	slices.SortFunc(r.keys, bytes.Compare)
	r.keys = slices.CompactFunc(r.keys, bytes.Equal)
	r.keys = slices.DeleteFunc(r.keys, func(key []byte) bool { return span.AnyContains(r.spans, key) })
	r.tidiedKeys, r.tidiedSpans = len(r.keys), len(r.spans)
}

// bound brings a set that has reached its limit down to half of it.
func (r *readSet) bound() {
	if r.size() <= r.limit {
		return
	}
	for r.compact(); r.size() > r.limit/2 && len(r.keys)+len(r.spans) > 1; r.compact() {
		all := r.asSpans()
		r.keys, r.spans = nil, all[:0]
		for pair := range slices.Chunk(all, 2) {
			r.spans = append(r.spans, pair[0].Hull(pair[len(pair)-1]))
		}
	}
}

// compact is tidy, and also frees the bytes of what was removed.
func (r *readSet) compact() {
	r.tidy()
	r.bytes = arena.Arena{}
	for i, key := range r.keys {
		r.keys[i] = r.bytes.Clone(key)
	}
	for i, s := range r.spans {
		r.spans[i] = span.Span{Start: r.bytes.Clone(s.Start), End: r.bytes.Clone(s.End)}
	}
}

// asSpans returns the whole set as disjoint spans in order.
func (r *readSet) asSpans() []span.Span {
	all := slices.Clone(r.spans)
	for _, key := range r.keys {
		all = append(all, span.Point(key))
	}
	return span.Merge(all)
}
