package txn

import (
	"cmp"
	"errors"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
)

// A caller does not say how many rows it wants; it just stops. So the first page
// is a guess, and later ones grow.
const (
	usualPageRows = 16
	maxPageRows   = 1024
	maxPageBytes  = 1 << 20
)

// scanLengths remembers how far scans went, by the first bytes of their range.
// A program tends to scan one kind of key in one way.
type scanLengths [64]scanLength

// A scanLength holds the row counts of the last two scans.
type scanLength struct{ last, before atomic.Int32 }

var scanSeed = maphash.MakeSeed()

func (l *scanLengths) of(r Range) *scanLength {
	const kindBytes = 4
	from := r.Start
	if r.Reverse {
		from = r.End
	}
	return &l[maphash.Bytes(scanSeed, from[:min(len(from), kindBytes)])%uint64(len(l))]
}

// guess errs low, since a second page costs less than a thousand unread rows.
func (l *scanLength) guess() int { return int(min(l.last.Load(), l.before.Load())) }

func (l *scanLength) record(rows int) {
	if n := int32(min(rows, maxPageRows)); l.last.Load() != n || l.before.Load() != n {
		l.before.Store(l.last.Swap(n))
	}
}

// rowBuffers holds the slices that pages are read into.
var rowBuffers = sync.Pool{New: func() any { return new([]mvcc.Row) }}

// A source is one layer of what a scan sees, fetched page by page.
type source struct {
	fetch   func(in span.Span, limit int) (page mvcc.Page, covered span.Span, err error)
	reverse bool
	rest    span.Span
	limit   int // of the next page, or zero for the usual
	asked   int // rows, over all pages so far
	rows    []mvcc.Row
}

// peek returns the source's next row, or nil at its end.
func (s *source) peek() (*mvcc.Row, error) {
	for len(s.rows) == 0 {
		if s.rest.Empty() {
			return nil, nil
		}
		limit := cmp.Or(s.limit, usualPageRows)
		// Growing by half keeps the rows read for nothing to a fraction of those used.
		s.asked += limit
		s.limit = min(s.asked/2+2*usualPageRows, maxPageRows)
		page, covered, err := s.fetch(s.rest, limit)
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
