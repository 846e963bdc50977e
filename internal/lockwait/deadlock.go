package lockwait

import (
	"fmt"
	"slices"
	"strings"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

// A Wait is one link of a deadlock.
type Wait struct {
	Txn, Holder tso.Timestamp
	// Key is empty if the wait is at a gate and not for a lock.
	Key []byte
	// Tag is the waiter's.
	Tag []byte
}

// A DeadlockError is given to the victim of a cycle.
type DeadlockError struct {
	// Chain starts at the transaction that the victim waited for, and ends with
	// the victim's own wait.
	Chain []Wait
}

func (e *DeadlockError) Error() string {
	links := make([]string, len(e.Chain))
	for i, w := range e.Chain {
		what := fmt.Sprintf("key %q", w.Key)
		if len(w.Key) == 0 {
			what = "a range that it scans"
		}
		links[i] = fmt.Sprintf("%d waits for %d on %s", w.Txn, w.Holder, what)
	}
	return "deadlock: " + strings.Join(links, ", ")
}

func (e *DeadlockError) Unwrap() error { return errs.ErrDeadlock }

// breakCycles aborts waiters until no cycle passes through q. Any new cycle
// must, since only q has changed.
func (t *Table[R]) breakCycles(q *queue[R]) {
	for len(q.waiters) > 0 {
		cycle := t.findPath(q, q, nil, nil)
		if cycle == nil {
			return
		}
		if cycle[len(cycle)-1].Txn == t.favoured {
			cycle = append(cycle[1:], cycle[0])
		}
		chain := make([]Wait, len(cycle))
		for i, w := range cycle {
			chain[i] = Wait{w.Txn, cycle[(i+1)%len(cycle)].Txn, []byte(w.queue.key), w.Tag}
		}
		victim := cycle[len(cycle)-1]
		t.remove(victim)
		t.abort(victim, &DeadlockError{chain})
	}
}

// findPath extends path with waits that lead from a holder of from to a waiter
// in goal, or returns nil.
func (t *Table[R]) findPath(from, goal *queue[R], path []*Waiter[R], seen map[*queue[R]]bool) []*Waiter[R] {
	for _, holder := range from.holders {
		for _, w := range t.byTxn[holder] {
			if w.queue == goal {
				return append(slices.Clip(path), w)
			}
			if seen == nil {
				seen = map[*queue[R]]bool{}
			} else if seen[w.queue] {
				continue
			}
			seen[w.queue] = true
			if found := t.findPath(w.queue, goal, append(path, w), seen); found != nil {
				return found
			}
		}
	}
	return nil
}

// Waits returns who waits for whom.
func (t *Table[R]) Waits() (waits []Wait) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, q := range t.queues {
		for _, w := range q.waiters {
			for _, holder := range q.holders {
				waits = append(waits, Wait{w.Txn, holder, []byte(q.key), w.Tag})
			}
		}
	}
	return waits
}

// Break aborts the last wait of a cycle that was found elsewhere, if it is still there.
func (t *Table[R]) Break(cycle *DeadlockError) {
	t.mu.Lock()
	defer t.mu.Unlock()
	last := cycle.Chain[len(cycle.Chain)-1]
	for _, w := range t.byTxn[last.Txn] {
		if w.queue.key == string(last.Key) && slices.Contains(w.queue.holders, last.Holder) {
			t.remove(w)
			t.abort(w, cycle)
			return
		}
	}
}
