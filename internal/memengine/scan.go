package memengine

import (
	"slices"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// Disk is where a scan finds what the engine does not hold.
type Disk interface {
	// Walk answers a query, for a part of its span.
	Walk(q *codec.Query, in span.Span, visit codec.Visitor) error
	// Latest visits each key in a span with the Put or Delete that decides its
	// latest value, and a long value too if wantLong says so. It must use a snapshot
	// taken within the call. Its visitor keeps nothing.
	Latest(in span.Span, reverse bool, wantLong func() bool, visit codec.Visitor) error
}

// Scan answers a query. Every write at or below its timestamp must have been
// applied, or be behind a lock. learn lets the scan count toward loading its range.
func (e *Engine) Scan(q *codec.Query, learn bool, disk Disk, visit codec.Visitor) error {
	r := &e.ranges
	s, _ := r.scratch.Get().(*scanner)
	if s == nil {
		s = &scanner{ranges: r}
	}
	s.Query, s.learn, s.disk, s.visit, s.taken = q, learn, disk, visit, 0
	err := s.run()
	s.Query, s.disk, s.visit, s.scratch.data, s.version = nil, nil, nil, nil, codec.Version{}
	r.scratch.Put(s)
	return err
}

// Visible sets v to the Put or Delete that decides a key's value at ts, or to the
// zero Version, if a page knows. Writes must have been applied as for [Engine.Scan].
func (e *Engine) Visible(key []byte, ts tso.Timestamp, v *codec.Version) bool {
	p := holding(e.ranges.published.Load(), key)
	if p == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.block == nil || ts < p.horizon {
		return false
	}
	p.markUsed(e.memory)
	*v = codec.Version{}
	for i := p.seek(key); p.keyAt(i, key); i++ {
		if c := p.cell(p.slots[i]); c.commitTS() <= ts {
			slices.Clone(c).decode(v)
			break
		}
	}
	return true
}

type scanner struct {
	*codec.Query
	learn   bool
	ranges  *ranges
	disk    Disk
	visit   codec.Visitor
	taken   int
	scratch readScratch
	version codec.Version
}

func (s *scanner) run() (err error) {
	justLoaded := false
	for rest := s.Span; !rest.Empty() && err == nil; {
		p := first(s.ranges.published.Load(), rest, s.Reverse)
		if p != nil && leads(p.span, rest, s.Reverse) {
			rest, err = s.fromPage(p, rest)
			justLoaded = false
			continue
		}
		gap := rest
		if p != nil {
			gap = rest.Beyond(p.span, !s.Reverse)
		}
		if s.learn && !justLoaded && s.ranges.heat.hot(gap, s.Reverse) {
			s.ranges.load(gap, s.Reverse, s.disk)
			justLoaded = true
			continue
		}
		rest, err = s.fromDisk(gap, rest, s.learn)
	}
	return err
}

// fromPage serves the start of rest, and returns what is then left to scan.
func (s *scanner) fromPage(p *page, rest span.Span) (span.Span, error) {
	part := rest.Intersect(p.span)
	p.mu.Lock()
	gone := p.block == nil
	if gone && first(s.ranges.published.Load(), rest, s.Reverse) != p {
		p.mu.Unlock()
		return rest, nil // try what has replaced it
	}
	if gone || s.TS < p.horizon || s.DeletesAbove < p.lastDelete {
		p.mu.Unlock()
		return s.fromDisk(part, rest, false)
	}
	p.unread = 0
	p.scans++
	more := p.read(s.Query, part, max(s.Rows-s.taken, 1+s.taken/8), &s.scratch)
	p.mu.Unlock()
	p.markUsed(s.ranges.engine.memory)
	var key []byte
	for _, slot := range s.scratch.slots {
		key = cell(s.scratch.data[slot.offset : int(slot.offset)+int(slot.size)]).decode(&s.version)
		if s.taken++; !s.visit(key, &s.version) {
			return span.None, nil
		}
	}
	if more {
		_, rest = rest.Cut(key, s.Reverse)
		return rest, nil
	}
	return rest.Beyond(part, s.Reverse), nil
}

// fromDisk is fromPage for a part that no page can serve.
func (s *scanner) fromDisk(part, rest span.Span, learn bool) (span.Span, error) {
	walked, size := part, 0
	rest = rest.Beyond(part, s.Reverse)
	err := s.disk.Walk(s.Query, part, func(key []byte, v *codec.Version) bool {
		if v.Kind == codec.KindPut {
			s.taken++
			size += cellHeader + len(key) + len(v.Short) + len(v.Long)
		}
		if s.visit(key, v) {
			return true
		}
		walked, _ = part.Cut(key, s.Reverse)
		rest = span.None
		return false
	})
	if learn && err == nil {
		s.ranges.heat.record(walked, 1+size/s.ranges.fillSize())
	}
	return rest, err
}
