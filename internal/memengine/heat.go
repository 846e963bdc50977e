package memengine

import (
	"bytes"
	"sync"

	"github.com/tidwall/btree"

	"github.com/perkv/perkv/internal/span"
)

// heat remembers the spans that scans have lately read from disk. One that is
// read again is hot, and worth loading.
//
// It forgets after about half the engine's size. So a scan loads nothing the
// first time, and one too large to stay in memory loads nothing however often.
type heat struct {
	mu     sync.Mutex
	spans  *btree.BTreeG[*trace]
	queue  []*trace // oldest first
	weight int
	limit  int
}

type trace struct {
	span   span.Span
	blocks int // about what loading it would take
}

func (h *heat) init(blocks int) {
	h.limit = blocks
	h.spans = btree.NewBTreeGOptions(func(a, b *trace) bool { return bytes.Compare(a.span.Start, b.span.Start) < 0 },
		btree.Options{NoLocks: true})
}

func (h *heat) record(in span.Span, blocks int) {
	t := &trace{in.Clone(), blocks}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.spans.Set(t)
	h.queue, h.weight = append(h.queue, t), h.weight+blocks
	for h.weight > h.limit {
		oldest := h.queue[0]
		h.queue[0] = nil
		h.queue, h.weight = h.queue[1:], h.weight-oldest.blocks
		if current, _ := h.spans.Get(oldest); current == oldest {
			h.spans.Delete(oldest)
		}
	}
}

// hot reports whether a scan of a span would start where a recent one has been.
func (h *heat) hot(in span.Span, reverse bool) (hot bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	tries := 0
	visit := func(t *trace) bool {
		hot = t.span.Overlaps(in) && leads(t.span, in, reverse)
		tries++
		return !hot && tries < 3
	}
	switch {
	case !reverse:
		h.spans.Descend(&trace{span: in}, visit)
	case len(in.End) == 0:
		h.spans.Reverse(visit)
	default:
		h.spans.Descend(&trace{span: span.Span{Start: in.End}}, visit)
	}
	return hot
}
