package txn

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
)

const (
	// maxRerunLocks is the most locks that a rerun takes unasked.
	maxRerunLocks = 1024
	// gateAllAfter is how many reruns may fail before one stops all other writers.
	// That takes a closure that touches different keys each time.
	gateAllAfter = 3
)

// A rerun is how a transaction that lost a conflict protects its next run. It
// locks the keys that it touched, in order, and gates the ranges. Only then
// does it take its snapshot, so nothing that it read last time can change.
type rerun struct {
	attempt int
	// locks maps each key to whether a shared lock will do.
	locks map[string]bool
	// locksWrites is false for a transaction too large to lock.
	locksWrites bool
	gate        []span.Span
	raised      bool // it has its turn at the gate
	// updated has the locked keys that the last run both read and wrote. Over the wire
	// their values come with the locks, which are then held for a round trip less.
	updated map[string]bool
	// contested lists the keys that earlier runs lost on. The wire has no gate, so
	// there they are locked even if they lie in a scan or a large transaction.
	contested []string
}

func (r *rerun) gated() bool { return r != nil && r.raised }

// planRerun makes the plan from what the lost transaction got to do.
func (t *Txn) planRerun() *rerun {
	w := t.w
	next := &rerun{attempt: 1, locks: map[string]bool{}}
	if last := w.rerun; last != nil {
		next.attempt, next.locks, next.gate, next.contested = last.attempt+1, last.locks, last.gate, last.contested
	}
	w.reads.seal()
	writes := w.buffer.mutations()
	next.locksWrites = !w.held.hasFlushed() && len(next.locks)+len(writes)+w.held.lockCount() <= maxRerunLocks
	if next.locksWrites {
		for _, m := range writes {
			next.want(string(m.Key), m.Op == mvcc.OpSharedLock)
		}
		if w.held != nil {
			for key, lock := range w.held.locks {
				next.want(key, lock.shared)
			}
		}
	} else {
		clear(next.locks)
		if len(writes) > 0 {
			next.gate = append(next.gate, span.Closed(writes[0].Key, writes[len(writes)-1].Key).Clone())
		}
		if w.held.hasFlushed() {
			next.gate = append(next.gate, w.held.prewritten)
		}
	}
	switch {
	case t.level != Serializable:
	case next.locksWrites && len(next.locks)+len(w.reads.keys) <= maxRerunLocks:
		for _, key := range w.reads.keys {
			next.want(string(key), true)
		}
		next.gate = append(next.gate, w.reads.spans...)
	default:
		next.gate = append(next.gate, w.reads.asSpans()...)
	}
	if t.client.local == nil {
		next.lockContested(w.lost)
		next.updated = map[string]bool{}
		for _, m := range writes {
			if next.locksWrites && m.Op == mvcc.OpPut && w.reads.covers(m.Key) {
				next.updated[string(m.Key)] = true
			}
		}
	}
	// A large transaction that died early has not shown where it would go on to write.
	if next.gate = span.Merge(next.gate); next.attempt > gateAllAfter || next.attempt > 1 && !next.locksWrites {
		next.gate = []span.Span{{}}
	}
	return next
}

func (r *rerun) lockContested(lost error) {
	if conflict, ok := errors.AsType[*mvcc.ConflictError](lost); ok && len(conflict.Key) > 0 && len(r.contested) < maxRerunLocks {
		r.contested = append(r.contested, string(conflict.Key))
	}
	for _, key := range r.contested {
		if _, wanted := r.locks[key]; !wanted {
			r.want(key, false)
		}
	}
}

func (r *rerun) want(key string, shared bool) {
	if isStandIn(key) {
		return
	}
	sharedBefore, wanted := r.locks[key]
	r.locks[key] = shared && (sharedBefore || !wanted)
}

// begin starts the rerun in t.
func (r *rerun) begin(ctx context.Context, c *Client, t *Txn, opts Options) error {
	if err := c.begin(ctx, t, opts, true); err != nil {
		return err
	}
	t.w.rerun = r
	for _, key := range slices.Sorted(maps.Keys(r.locks)) {
		var err error
		if r.updated[key] {
			_, err = t.lockingRead([]byte(key), false)
		} else {
			_, err = t.lock([]byte(key), lockMode{shared: r.locks[key]})
		}
		if err != nil {
			return err
		}
	}
	if c.local != nil && len(r.gate) > 0 {
		if err := c.local.RaiseGate(ctx, t.startTS, r.gate); err != nil {
			return t.abort(err)
		}
		r.raised = true
	}
	readTS, err := c.now(ctx)
	if err != nil {
		return err
	}
	if len(r.locks) == 0 {
		// Unlocked writes are checked against the start timestamp, so that too comes after the gate.
		if t.startTS = readTS; r.raised {
			c.local.RenameGate(readTS)
		}
	}
	t.snap = *t.snapshotAt(readTS)
	return nil
}

func (r *rerun) lowerGate(c *Client) {
	if r.gated() {
		r.raised = false
		c.local.LowerGate()
	}
}

func (t *Txn) lowerGate() { t.w.rerun.lowerGate(t.client) }
