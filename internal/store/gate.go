package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A gate keeps all but its owner from writing or locking in some spans, so that
// a transaction whose scans keep being overtaken can finish. There is one at a
// time, and its owner wins every deadlock. Safety never rests on it. A gate never
// changes, since a writer may still be reading one that has been lowered.
type gate struct {
	owner tso.Timestamp
	spans []span.Span // in order and disjoint
}

// gateQueue is the key of the gate's queue. The embedded API has no empty key.
var gateQueue = []byte{}

var errGated = errors.New("another transaction is scanning the range")

// RaiseGate waits its turn, and puts up the gate. Every commit in the spans that
// the gate does not stop is below any timestamp taken afterwards.
func (e Embedded) RaiseGate(ctx context.Context, owner tso.Timestamp, spans []span.Span) error {
	e.gating.Lock()
	if g := e.gate.Load(); g != nil {
		w := newWaiter(owner, nil)
		w.Request.raising = true
		if err := e.awaitGateLocked(ctx, g, w); err != nil {
			return err
		}
		e.gating.Lock()
	}
	defer e.gating.Unlock()
	e.setGateLocked(&gate{owner, slices.Clone(spans)})
	return nil
}

// RenameGate is for an owner that has taken a new start timestamp.
func (e Embedded) RenameGate(owner tso.Timestamp) {
	e.gating.Lock()
	defer e.gating.Unlock()
	e.setGateLocked(&gate{owner, e.gate.Load().spans})
}

// WidenGate adds a key that the owner did not know it would need.
func (e Embedded) WidenGate(key []byte) {
	e.gating.Lock()
	defer e.gating.Unlock()
	g := e.gate.Load()
	e.gate.Store(&gate{g.owner, span.Merge(append(slices.Clone(g.spans), span.Point(key).Clone()))})
}

func (s *Store) setGateLocked(g *gate) {
	s.gate.Store(g)
	s.waits.Favour(g.owner)
	s.waits.SetHolders(gateQueue, []tso.Timestamp{g.owner})
}

// LowerGate lets through the writers that wait at the gate, and gives the next
// turn to the oldest transaction that wants one.
func (e Embedded) LowerGate() {
	e.gating.Lock()
	defer e.gating.Unlock()
	e.gate.Store(nil)
	e.waits.Favour(0)
	var raisers []*waiter
	for w := e.waits.Pop(gateQueue, anyWaiter); w != nil; w = e.waits.Pop(gateQueue, anyWaiter) {
		if w.Request.raising {
			raisers = append(raisers, w)
		} else {
			w.Request.answer <- lockAnswer{}
		}
	}
	if len(raisers) == 0 {
		return
	}
	next := raisers[0]
	e.setGateLocked(&gate{owner: next.Txn})
	next.Request.answer <- lockAnswer{}
	for _, w := range raisers[1:] {
		e.waits.Enqueue(gateQueue, []tso.Timestamp{next.Txn}, w)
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
	return s.awaitGateLocked(ctx, g, newWaiter(txn, nil))
}

// awaitGateLocked unlocks s.gating.
func (s *Store) awaitGateLocked(ctx context.Context, g *gate, w *waiter) error {
	defer s.meter.waited(time.Now())
	s.waits.Enqueue(gateQueue, []tso.Timestamp{g.owner}, w)
	s.gating.Unlock()
	select {
	case a := <-w.Request.answer:
		return a.err
	case <-ctx.Done():
	case <-s.stopped.Done():
	}
	s.gating.Lock()
	defer s.gating.Unlock()
	if left, _ := s.waits.Leave(w); left {
		return cmp.Or(ctx.Err(), s.Err())
	}
	return (<-w.Request.answer).err
}
