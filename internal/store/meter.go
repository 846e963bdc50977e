package store

import (
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv/internal/metrics"
	"github.com/perkv/perkv/internal/mvcc"
)

const (
	// readSampling is how many reads there are to each that is timed. Two looks at
	// the clock would cost a third of a read from memory.
	readSampling = 64
	stripeCount  = 32
)

// A meter holds the store's instruments.
type meter struct {
	timesEveryRead atomic.Bool
	_              [64]byte // every read looks at that; keep it off the lines that are written

	stripes    [stripeCount]stripe
	nextStripe atomic.Uint32

	latency                       [metrics.Commands]metrics.Histogram
	commits                       [metrics.Modes]atomic.Int64
	conflicts, blocked, deadlocks atomic.Int64
	lockWaits                     metrics.Histogram
	contention                    metrics.Contention
}

// A stripe counts the reads of some views. Views are pooled by processor, so
// processors seldom share one.
type stripe struct {
	calls [metrics.Scan + 1]atomic.Int64
	// rows leaves out those of gets, which have one each.
	fromDisk, rows, skipped atomic.Int64
	_                       [80]byte
}

func (m *meter) stripe() *stripe { return &m.stripes[m.nextStripe.Add(1)%stripeCount] }

// TimeEveryRead ends the sampling of reads, for a server, whose requests cost
// far more than timing them.
func (s *Store) TimeEveryRead() { s.meter.timesEveryRead.Store(true) }

// beginRead returns the time if the read is to be timed, and otherwise zero.
func (m *meter) beginRead() (began time.Time) {
	if rand.Uint32()%readSampling == 0 || m.timesEveryRead.Load() {
		began = time.Now()
	}
	return began
}

// endRead counts the read that a view has served.
func (v *view) endRead(c metrics.Command, began time.Time, rows int) {
	if v.stripe.calls[c].Add(1); c != metrics.Get {
		v.stripe.rows.Add(int64(rows))
	}
	if v.usedDisk {
		v.stripe.fromDisk.Add(1)
	}
	skipped := v.skipped + v.lookups
	if c != metrics.Scan {
		skipped -= rows // a key's first lookup skips nothing
	}
	if skipped > 0 {
		v.stripe.skipped.Add(int64(skipped))
	}
	if !began.IsZero() {
		v.store.meter.took(c, began)
	}
}

func (m *meter) took(c metrics.Command, began time.Time) { m.latency[c].Observe(time.Since(began)) }

// refused counts an error, if it is the fault of another transaction.
func (m *meter) refused(err error) {
	if err == nil {
		return
	}
	if conflict, ok := errors.AsType[*mvcc.ConflictError](err); ok {
		m.conflicts.Add(1)
		m.contention.Conflict(conflict.Key)
	} else if locked, ok := errors.AsType[*mvcc.LockedError](err); ok {
		m.block(locked.Locks[0].Key)
	}
}

// blockedRows is refused for a read that tells of locks row by row.
func (v *view) blockedRows(rows []mvcc.Row) {
	if v.locks.held.Len() == 0 && !v.locks.spilling {
		return
	}
	for i := range rows {
		if rows[i].Blocker != nil {
			v.store.meter.block(rows[i].Key)
			return
		}
	}
}

func (m *meter) block(key []byte) {
	m.blocked.Add(1)
	m.contention.Conflict(key)
}

func (m *meter) waited(began time.Time) { m.lockWaits.Observe(time.Since(began)) }

// Metrics returns the store's measurements.
func (s *Store) Metrics() metrics.Store {
	m := &s.meter
	out := metrics.Store{
		Conflicts: m.conflicts.Load(), Blocked: m.blocked.Load(), Deadlocks: m.deadlocks.Load(),
		Waiting: int64(s.waits.Len()), LockWaits: m.lockWaits.Read(), Contended: m.contention.Read(),
	}
	for c := range metrics.Commands {
		if out.Latency[c] = m.latency[c].Read(); c > metrics.Scan {
			out.Calls[c] = out.Latency[c].Count
		}
	}
	for mode := range metrics.Modes {
		out.Commits[mode] = m.commits[mode].Load()
	}
	for i := range m.stripes {
		st := &m.stripes[i]
		out.DiskReads += st.fromDisk.Load() // before the calls, so that it never exceeds them
		out.VersionsSkipped += st.skipped.Load()
		out.RowsRead += st.rows.Load()
		for c := range st.calls {
			calls := st.calls[c].Load()
			out.Calls[c] += calls
			out.Reads += calls
		}
	}
	out.RowsRead += out.Calls[metrics.Get]
	return out
}
