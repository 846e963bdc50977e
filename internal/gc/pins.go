package gc

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/perkv/perkv/internal/tso"
)

// Pins knows the snapshots of the open transactions. It is safe for concurrent
// use, and its zero value is ready.
type Pins struct {
	// slots are for transactions that a closure bounds, which are too many and
	// too short to go through a mutex.
	slots [slotCount]slot

	othersMu sync.Mutex
	others   map[*Pin]struct{}
}

const slotCount = 256

type slot struct {
	Pin
	_ [32]byte
}

// A Pin holds the safe point at or below one transaction's snapshot.
type Pin struct {
	ts   atomic.Uint64 // zero in a free slot
	pins *Pins         // nil in a slot
	ctx  context.Context
}

// pending marks a pin whose transaction is about to take its timestamp.
const pending = 1

// Enter returns a pin, which must soon be Set to a timestamp taken afterwards,
// or released. If the caller might never release it, it lapses when ctx ends.
func (s *Pins) Enter(ctx context.Context, brief bool) *Pin {
	for tries := 0; brief && tries < 4; tries++ {
		if p := &s.slots[rand.Uint32()%slotCount].Pin; p.ts.CompareAndSwap(0, pending) {
			return p
		}
	}
	return s.add(ctx, pending)
}

// At returns a pin at a timestamp that the caller knows to be still readable.
func (s *Pins) At(ctx context.Context, ts tso.Timestamp) *Pin { return s.add(ctx, max(ts, pending+1)) }

func (s *Pins) add(ctx context.Context, ts tso.Timestamp) *Pin {
	p := &Pin{pins: s, ctx: ctx}
	p.Set(ts)
	s.othersMu.Lock()
	defer s.othersMu.Unlock()
	if s.others == nil {
		s.others = map[*Pin]struct{}{}
	}
	s.others[p] = struct{}{}
	return p
}

// Oldest returns the lowest of ts and all pins.
func (s *Pins) Oldest(ts tso.Timestamp) tso.Timestamp {
	s.othersMu.Lock()
	defer s.othersMu.Unlock()
	// Twice, because a reader may start in the past, just below a commit that is
	// under way. If the first pass misses both, the second finds the reader.
	for range 2 {
		for i := range s.slots {
			ts = min(ts, s.slots[i].settled())
		}
		for p := range s.others {
			if p.ctx.Err() != nil {
				delete(s.others, p)
			} else {
				ts = min(ts, p.settled())
			}
		}
	}
	return ts
}

// Set fixes the pin's timestamp.
func (p *Pin) Set(ts tso.Timestamp) { p.ts.Store(uint64(ts)) }

// Release ends the pin. It must be called at most once.
func (p *Pin) Release() {
	if p.ts.Store(0); p.pins != nil {
		p.pins.othersMu.Lock()
		defer p.pins.othersMu.Unlock()
		delete(p.pins.others, p)
	}
}

// settled waits out the instant between Enter and Set.
func (p *Pin) settled() tso.Timestamp {
	for {
		switch ts := p.ts.Load(); ts {
		case pending:
			runtime.Gosched()
		case 0:
			return tso.Max
		default:
			return tso.Timestamp(ts)
		}
	}
}
