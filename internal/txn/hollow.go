package txn

import (
	"bytes"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
)

// A hollow is the stretch that a scan last crossed, over the transaction's own
// deletes, before it found a row. The next scan from there skips it. Otherwise
// taking the head of a queue n times would cost n squared.
type hollow struct {
	span    span.Span
	reverse bool
	known   bool
}

// skip returns the part of a range that may hold rows.
func (h *hollow) skip(r Range) span.Span {
	if !h.known || h.reverse != r.Reverse {
		return r.Span
	}
	crossed := h.span.Intersect(r.Span)
	if crossed.Empty() || !r.Reverse && !bytes.Equal(crossed.Start, r.Start) || r.Reverse && !bytes.Equal(crossed.End, r.End) {
		return r.Span
	}
	return r.Beyond(crossed, r.Reverse)
}

// endAt shortens the stretch to what a scan crosses before key.
func (h *hollow) endAt(key []byte) {
	if h.reverse {
		h.span.Start = span.Next(key)
	} else {
		h.span.End = bytes.Clone(key)
	}
}

// set is the one way to change what the transaction reads for a key.
func (w *writer) set(op mvcc.Op, key, value []byte) {
	if h := &w.hollow; h.known && value != nil && h.span.Contains(key) {
		h.endAt(key)
	}
	w.buffer.set(op, key, value)
}
