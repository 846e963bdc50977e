package store

import (
	"context"
	"errors"
	"slices"

	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A gate keeps all but its owner from writing or locking in some spans, so that
// a transaction whose scans keep being overtaken can finish. There is one at a
// time, and its owner wins every deadlock. Safety never rests on it.
type gate struct {
	owner tso.Timestamp
	spans []span.Span // in order and disjoint
}

// gateQueue is the key of the gate's queue. The embedded API has no empty key.
var gateQueue = []byte{}

var errGated = errors.New("another transaction is scanning the range")

// RaiseGate puts up the gate, or changes it. Every commit in the spans that it
// does not stop is below any timestamp taken afterwards. Callers must take turns.
func (e Embedded) RaiseGate(owner tso.Timestamp, spans []span.Span) {
	e.gating.Lock()
	defer e.gating.Unlock()
	e.gate.Store(&gate{owner, spans})
	e.waits.Favour(owner)
	e.waits.SetHolders(gateQueue, []tso.Timestamp{owner})
}

// LowerGate lets through all who wait at the gate.
func (e Embedded) LowerGate() {
	e.gating.Lock()
	defer e.gating.Unlock()
	e.gate.Store(nil)
	e.waits.Favour(0)
	for w := e.waits.Pop(gateQueue, anyWaiter); w != nil; w = e.waits.Pop(gateQueue, anyWaiter) {
		w.Request.answer <- lockAnswer{}
	}
}

func anyWaiter(*waiter) bool { return true }

// stops reports whether the gate, which may be nil, stops a write to keys or
// within a span.
func (g *gate) stops(txn tso.Timestamp, keys [][]byte, within span.Span) bool {
	if g == nil || g.owner == txn {
		return false
	}
	if slices.ContainsFunc(keys, func(key []byte) bool { return span.AnyContains(g.spans, key) }) {
		return true
	}
	i := span.Search(g.spans, within.Start)
	return i < len(g.spans) && g.spans[i].Overlaps(within)
}

// passGate waits, if the gate stops the write, until it is next lowered.
func (s *Store) passGate(ctx context.Context, txn tso.Timestamp, keys [][]byte, within span.Span) error {
	if s.gate.Load() == nil {
		return nil
	}
	s.gating.Lock()
	g := s.gate.Load()
	if !g.stops(txn, keys, within) {
		s.gating.Unlock()
		return nil
	}
	w := newWaiter(txn, nil)
	s.waits.Enqueue(gateQueue, []tso.Timestamp{g.owner}, w)
	s.gating.Unlock()
	select {
	case a := <-w.Request.answer:
		return a.err
	case <-ctx.Done():
		s.waits.Leave(w)
		return ctx.Err()
	case <-s.stopped.Done():
		s.waits.Leave(w)
		return s.Err()
	}
}
