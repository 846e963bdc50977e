// Package lockwait queues transactions that wait for locks, and refuses a wait
// that would never end.
//
// The graph of who waits for whom is not stored as edges. A transaction points
// to the queues it stands in, and a queue to its lock's holders, so a lock
// changes hands in constant time however many wait for it.
//
// # Invariants
//
//   - The graph has no cycle: one is broken in the call that would form it.
//   - A waiter leaves its queue once. Whoever takes it out must answer it.
package lockwait

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv/internal/tso"
)

// A Waiter is one request in a queue.
type Waiter[R any] struct {
	Txn     tso.Timestamp
	Request R
	// Tag is the client's label for the wait, if it gave one.
	Tag []byte

	queue   *queue[R] // nil while not queued
	arrival uint64
	changed time.Time // its queue's, which may be gone by the time it queues again
}

type queue[R any] struct {
	key     string
	holders []tso.Timestamp
	waiters []*Waiter[R] // oldest transaction first
	changed time.Time    // when the lock last changed hands, if it has
	mark    uint64       // the latest that was given for it
}

// A Table holds the queues of one store. It is safe for concurrent use.
type Table[R any] struct {
	// abort answers a waiter that was taken out of its queue to break a cycle.
	abort func(*Waiter[R], error)
	count atomic.Int64

	mu       sync.Mutex
	queues   map[string]*queue[R]
	byTxn    map[tso.Timestamp][]*Waiter[R]
	arrivals uint64
	favoured tso.Timestamp
}

// New returns an empty table. abort is told of each victim, and must not block.
func New[R any](abort func(*Waiter[R], error)) *Table[R] {
	return &Table[R]{abort: abort, queues: map[string]*queue[R]{}, byTxn: map[tso.Timestamp][]*Waiter[R]{}}
}

// Len returns how many wait. It takes no lock.
func (t *Table[R]) Len() int { return int(t.count.Load()) }

// Favour names the one transaction, or none, that wins every deadlock.
func (t *Table[R]) Favour(txn tso.Timestamp) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.favoured = txn
}

// Enqueue makes w wait for the holders of key. If that closes a cycle, w is the
// victim, unless it is favoured.
func (t *Table[R]) Enqueue(key []byte, holders []tso.Timestamp, w *Waiter[R]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[string(key)]
	if q == nil {
		q = &queue[R]{key: string(key), changed: w.changed}
		t.queues[q.key] = q
	}
	if w.queue, q.holders = q, holders; w.arrival == 0 {
		t.arrivals++
		w.arrival = t.arrivals
	}
	at, _ := slices.BinarySearchFunc(q.waiters, w, func(a, b *Waiter[R]) int {
		return cmp.Or(cmp.Compare(a.Txn, b.Txn), cmp.Compare(a.arrival, b.arrival))
	})
	q.waiters = slices.Insert(q.waiters, at, w)
	t.byTxn[w.Txn] = append(t.byTxn[w.Txn], w)
	t.count.Add(1)
	t.breakCycles(q)
}

// SetHolders records that key has changed hands. A waiter for whom that closes
// a cycle is the victim.
func (t *Table[R]) SetHolders(key []byte, holders []tso.Timestamp) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if q := t.queues[string(key)]; q != nil && !slices.Equal(q.holders, holders) {
		if q.holders = holders; len(holders) > 0 {
			q.changed = time.Now()
		}
		t.breakCycles(q)
	}
}

// Holders returns who held key when the table last heard, and whether anyone
// waits for it.
func (t *Table[R]) Holders(key []byte) (holders []tso.Timestamp, awaited bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if q := t.queues[string(key)]; q != nil {
		return q.holders, true
	}
	return nil, false
}

// Queued reports whether w is in a queue.
func (t *Table[R]) Queued(w *Waiter[R]) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return w.queue != nil
}

// Mark returns a point in the order of arrivals, for [Waiter.Before]. It
// supersedes the earlier marks of key.
func (t *Table[R]) Mark(key []byte) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.arrivals++
	if q := t.queues[string(key)]; q != nil {
		q.mark = t.arrivals
	}
	return t.arrivals
}

// Superseded reports whether key's queue has been marked again since mark.
func (t *Table[R]) Superseded(key []byte, mark uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[string(key)]
	return q != nil && q.mark > mark
}

// Before reports whether w had arrived by a mark.
func (w *Waiter[R]) Before(mark uint64) bool { return w.arrival <= mark }

// Pop takes out the oldest waiter for key, if there is one and accept agrees.
func (t *Table[R]) Pop(key []byte, accept func(*Waiter[R]) bool) *Waiter[R] {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[string(key)]
	if q == nil || !accept(q.waiters[0]) {
		return nil
	}
	w := q.waiters[0]
	t.remove(w)
	return w
}

// Evict takes out a transaction's waiters for key.
func (t *Table[R]) Evict(txn tso.Timestamp, key []byte) []*Waiter[R] {
	t.mu.Lock()
	defer t.mu.Unlock()
	evicted := slices.DeleteFunc(slices.Clone(t.byTxn[txn]), func(w *Waiter[R]) bool { return w.queue.key != string(key) })
	for _, w := range evicted {
		t.remove(w)
	}
	return evicted
}

// Leave takes w out, unless someone else has. changed is when the lock last
// changed hands, or zero.
func (t *Table[R]) Leave(w *Waiter[R]) (left bool, changed time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.queue == nil {
		return false, time.Time{}
	}
	t.remove(w)
	return true, w.changed
}

func (t *Table[R]) remove(w *Waiter[R]) {
	q := w.queue
	w.queue, w.changed = nil, q.changed
	if q.waiters = without(q.waiters, w); len(q.waiters) == 0 {
		delete(t.queues, q.key)
	}
	if rest := without(t.byTxn[w.Txn], w); len(rest) > 0 {
		t.byTxn[w.Txn] = rest
	} else {
		delete(t.byTxn, w.Txn)
	}
	t.count.Add(-1)
}

func without[R any](waiters []*Waiter[R], w *Waiter[R]) []*Waiter[R] {
	if i := slices.Index(waiters, w); i > 0 {
		return slices.Delete(waiters, i, i+1)
	}
	waiters[0] = nil
	return waiters[1:]
}
