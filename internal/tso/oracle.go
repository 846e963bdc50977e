// Package tso issues the timestamps that order all transactions.
//
// # Invariants
//
//   - Each timestamp is greater than every one issued before it.
//   - No timestamp exceeds the limit last saved, and a restarted oracle begins
//     above that limit, so the first rule holds across a crash.
//
// Timestamps follow the wall clock. While they are ahead of it, after a crash
// or when the clock is set back, they advance at half speed: the clock catches
// up, and lock TTLs, which are measured on timestamps, still run out.
package tso

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv/internal/errs"
)

// window is how far ahead the limit is saved, and so the most that a crash
// pushes timestamps ahead of the clock.
const window = 2 * time.Second

// An Oracle issues timestamps. It is safe for concurrent use.
type Oracle struct {
	wall func() time.Time
	save func(limit Timestamp) error

	last     atomic.Uint64 // Max once closed
	lease    atomic.Pointer[lease]
	renewing sync.Mutex
	// recent says that last was set from the clock a moment ago.
	recent atomic.Bool
}

// A lease is the right to issue timestamps up to a saved limit. It reads the
// wall clock once, and the cheaper monotonic clock from then on.
type lease struct {
	granted        time.Time
	wall, floor    Timestamp // the wall clock and the oracle's own time at granted
	renewAt, limit Timestamp
}

func (l *lease) now() Timestamp {
	elapsed := ticks(time.Since(l.granted))
	return max(l.wall+elapsed, l.floor+elapsed/2)
}

// NewOracle returns an oracle that starts above saved, the last limit given to
// save. save must make its limit durable before it returns.
func NewOracle(saved Timestamp, save func(limit Timestamp) error, wall func() time.Time) *Oracle {
	o := &Oracle{wall: wall, save: save}
	o.last.Store(uint64(saved))
	o.lease.Store(&lease{granted: time.Now(), floor: saved, renewAt: saved, limit: saved})
	return o
}

// Next returns a new timestamp.
func (o *Oracle) Next() (Timestamp, error) { return o.NextN(1) }

// MaxBatch is the most timestamps that one millisecond holds.
const MaxBatch = 1 << logicalBits

// Last returns a timestamp that no issued one exceeds.
func (o *Oracle) Last() Timestamp { return Timestamp(o.last.Load()) }

// NextN issues from 1 to MaxBatch consecutive timestamps, all with the same
// physical part, and returns the last.
func (o *Oracle) NextN(n Timestamp) (Timestamp, error) {
	for renewed := false; ; {
		l := o.lease.Load()
		// Capped, so that a save slower than the window cannot loop forever.
		now := min(l.now(), l.limit)
		last := Timestamp(o.last.Load())
		if last == Max {
			return 0, errs.ErrClosed
		}
		ts := max(now, last+n)
		ts = max(ts, ts&^(MaxBatch-1)+n-1)
		if ts > l.limit || ts >= l.renewAt && !renewed {
			if err := o.renew(l, ts >= l.limit); err != nil {
				return 0, err
			}
			renewed = true
		} else if o.last.CompareAndSwap(uint64(last), uint64(ts)) {
			return ts, nil
		}
	}
}

// coarseness is about how far a coarse timestamp can lag behind the clock.
const coarseness = time.Millisecond

// NextCoarse is Next, but reads the clock only now and then, since that would
// cost a tenth of a read from memory.
func (o *Oracle) NextCoarse() (Timestamp, error) {
	if o.recent.Load() {
		if last := o.last.Load(); Timestamp(last) < o.lease.Load().renewAt && o.last.CompareAndSwap(last, last+1) {
			return Timestamp(last + 1), nil
		}
	} else if o.recent.CompareAndSwap(false, true) {
		time.AfterFunc(coarseness, func() { o.recent.Store(false) })
	}
	return o.Next()
}

// renew replaces the lease. Until the old one is spent, one caller pays for
// the save while the others carry on.
func (o *Oracle) renew(old *lease, spent bool) error {
	if spent {
		o.renewing.Lock()
	} else if !o.renewing.TryLock() {
		return nil
	}
	defer o.renewing.Unlock()
	last := Timestamp(o.last.Load())
	if o.lease.Load() != old || last == Max {
		return nil
	}
	l := &lease{floor: max(old.now(), last), wall: At(o.wall()), granted: time.Now()}
	now := max(l.floor, l.wall)
	l.renewAt, l.limit = now.Add(window/2), now.Add(window)
	if err := o.save(l.limit); err != nil {
		return err
	}
	o.lease.Store(l)
	return nil
}

// Close stops the oracle and gives back the unused part of its lease, so that
// the next one does not start ahead of the clock.
func (o *Oracle) Close() error {
	o.renewing.Lock()
	defer o.renewing.Unlock()
	last := Timestamp(o.last.Swap(uint64(Max)))
	if last == Max {
		return nil
	}
	return o.save(last)
}
