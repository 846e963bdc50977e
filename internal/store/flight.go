package store

import (
	"bytes"
	"hash/maphash"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A flight is a command's write on its way to the disk.
type flight struct {
	proposal Proposal

	// Set if the flight is published.
	claims     []claim       // in key order
	ts         atomic.Uint64 // the lowest timestamp it can commit at; zero for an instant
	prev, next *flight

	// readable says that the write is only new versions, so that it can be read
	// through as soon as it is ordered.
	readable bool
	ordered  atomic.Bool
	decided  sync.WaitGroup // done when it is ordered or aborted
	landed   sync.WaitGroup // done when it is applied, aborted or lost
	err      error
}

// A claim is a flight's memory lock on one key.
type claim struct {
	flight *flight
	key    []byte
	slot   uint32
	mod    int32 // the index of the key's write record, if readable
	next   atomic.Pointer[claim]
}

func newFlight() *flight {
	f := new(flight)
	f.decided.Add(1)
	f.landed.Add(1)
	return f
}

// load points each claim at its write record.
func (f *flight) load(mods []codec.Mod) {
	next := 0
	for i := range mods {
		switch m := &mods[i]; {
		case m.Family == codec.FamilyLock:
			return
		case m.Family == codec.FamilyWrite && next < len(f.claims) && bytes.Equal(m.Key, f.claims[next].key):
			f.claims[next].mod = int32(i)
			next++
		}
	}
	f.readable = next == len(f.claims)
}

func (f *flight) order() {
	f.ordered.Store(true)
	f.decided.Done()
}

func (f *flight) wait() error {
	f.landed.Wait()
	return f.err
}

func (f *flight) overlaps(in span.Span) bool {
	i := sort.Search(len(f.claims), func(i int) bool { return bytes.Compare(f.claims[i].key, in.Start) >= 0 })
	return i < len(f.claims) && in.EndsAfter(f.claims[i].key)
}

const flightSlots = 1 << 13

var flightSeed = maphash.MakeSeed()

// flights holds max_ts and the memory locks, which together let the store pick
// a commit timestamp without breaking a read that is under way.
//
// A reader raises max_ts and then looks for claims on its keys. A writer
// publishes its claims and then reads max_ts, or asks the oracle. Whichever is
// second sees the other: either the writer commits above the read, or the
// reader waits for the write.
//
// Waits only ever lead to a lower timestamp, so they cannot form a cycle.
type flights struct {
	maxTS atomic.Uint64
	_     [56]byte // readers write maxTS; keep it off the lines that they only read

	// slots chain the claims by hash, newest first. Readers take no lock.
	slots [flightSlots]atomic.Pointer[claim]

	mu             sync.Mutex
	newest, oldest *flight
	// landed is the highest timestamp of a flight that has landed.
	landed tso.Timestamp
	// quiet, while there are flights, is a timestamp that sees all that have
	// landed and as few as possible of the rest. Otherwise it is zero.
	quiet atomic.Uint64
	// count spares readers the hashing when there are no flights.
	count atomic.Int64
}

func slotOf(key []byte) uint32 { return uint32(maphash.Bytes(flightSeed, key) % flightSlots) }

// observe raises max_ts to ts. A read of the latest version fixes no timestamp.
func (t *flights) observe(ts tso.Timestamp) {
	for old := t.maxTS.Load(); old < uint64(ts) && ts != tso.Max && !t.maxTS.CompareAndSwap(old, uint64(ts)); {
		old = t.maxTS.Load()
	}
}

// afterReads is the lowest timestamp that no read has been served at.
func (t *flights) afterReads() (tso.Timestamp, error) { return tso.Timestamp(t.maxTS.Load() + 1), nil }

// publish claims keys, which are latched and in order, and then takes the
// flight's timestamp from stamp.
func (t *flights) publish(keys [][]byte, stamp func() (tso.Timestamp, error)) (*flight, tso.Timestamp, error) {
	f := newFlight()
	f.claims = make([]claim, len(keys))
	for i, key := range keys {
		c := &f.claims[i]
		c.flight, c.key, c.slot = f, key, slotOf(key)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count.Add(1)
	for i := range f.claims {
		c := &f.claims[i]
		if head := t.slots[c.slot].Load(); head != nil {
			c.next.Store(head)
		}
		t.slots[c.slot].Store(c)
	}
	if f.next, t.newest = t.newest, f; f.next != nil {
		f.next.prev = f
	} else {
		t.oldest = f
	}
	ts, err := stamp()
	if f.ts.Store(uint64(ts)); t.oldest == f {
		t.markQuiet()
	}
	return f, ts, err
}

// abort ends a flight that was never ordered.
func (t *flights) abort(f *flight) {
	f.readable = true // there is nothing to wait for
	f.decided.Done()
	t.land(f, nil)
}

// land ends a flight. Its claims stay if it is lost, so that they stop readers.
func (t *flights) land(f *flight, err error) {
	if f.err = err; f.claims != nil && !isUndetermined(err) {
		t.withdraw(f)
	}
	f.landed.Done()
}

func (t *flights) withdraw(f *flight) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f.next != nil {
		f.next.prev = f.prev
	} else {
		t.oldest = f.prev
	}
	if f.prev != nil {
		f.prev.next = f.next
	} else {
		t.newest = f.next
	}
	if f.prev, f.next = nil, nil; f.proposal.Mods != nil {
		t.landed = max(t.landed, tso.Timestamp(f.ts.Load()))
	}
	// First, or one reader could pass a claim and see the commit, and a later one start below it.
	t.markQuiet()
	for i := len(f.claims) - 1; i >= 0; i-- {
		c := &f.claims[i]
		link := &t.slots[c.slot]
		for link.Load() != c {
			link = &link.Load().next
		}
		link.Store(c.next.Load())
	}
	t.count.Add(-1)
}

func (t *flights) markQuiet() {
	quiet := uint64(0)
	if t.oldest != nil && t.oldest.ts.Load() != 0 {
		quiet = max(uint64(t.landed), t.oldest.ts.Load()-1)
	}
	t.quiet.Store(quiet)
}

// awaitKey waits until every flight that could commit key at or below ts has
// landed, or can be read through.
func (t *flights) awaitKey(key []byte, ts tso.Timestamp) error {
	if t.count.Load() == 0 {
		return nil
	}
	for c := t.slots[slotOf(key)].Load(); c != nil; c = c.next.Load() {
		f := c.flight
		if !bytes.Equal(c.key, key) || t.stampOf(f) > ts {
			continue
		}
		if f.decided.Wait(); !f.readable && isUndetermined(f.wait()) {
			return errs.Determined(f.err)
		}
	}
	return nil
}

func (t *flights) stampOf(f *flight) tso.Timestamp {
	if ts := f.ts.Load(); ts != 0 {
		return tso.Timestamp(ts)
	}
	t.mu.Lock() // publish holds it until the stamp is set
	defer t.mu.Unlock()
	return tso.Timestamp(f.ts.Load())
}

// awaitSpan waits until every flight that could commit in a span at or below ts
// has landed.
func (t *flights) awaitSpan(in span.Span, ts tso.Timestamp) error {
	var ahead []*flight
	t.mu.Lock()
	for f := t.newest; f != nil; f = f.next {
		if f.ts.Load() <= uint64(ts) && f.overlaps(in) {
			ahead = append(ahead, f)
		}
	}
	t.mu.Unlock()
	for _, f := range ahead {
		if isUndetermined(f.wait()) {
			return errs.Determined(f.err)
		}
	}
	return nil
}

// find returns the claim of the key's newest ordered version at or below ts, or nil.
func (t *flights) find(key []byte, ts tso.Timestamp) *claim {
	if t.count.Load() == 0 {
		return nil
	}
	for c := t.slots[slotOf(key)].Load(); c != nil; c = c.next.Load() {
		if f := c.flight; bytes.Equal(c.key, key) && f.ordered.Load() && f.readable && c.record().TS <= ts {
			return c
		}
	}
	return nil
}

func (c *claim) record() *codec.Mod { return &c.flight.proposal.Mods[c.mod] }
