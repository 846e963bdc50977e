package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/lockwait"
	"github.com/perkv/perkv/internal/metrics"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/waithook"
)

// A LockRequest is a request for pessimistic locks that can wait for them.
//
// A forced request is handed the lock when its turn comes, so nobody overtakes
// it. Any other is only woken, with a conflict, and must ask again.
type LockRequest struct {
	mvcc.LockRequest
	// Wait bounds the wait. Zero is not to wait, and [Forever] is until the context ends.
	Wait time.Duration
	// Provisional is as in [mvcc.Read].
	Provisional bool
	// Tag is as in [lockwait.Waiter].
	Tag []byte
}

// Forever is a wait without a timeout.
const Forever time.Duration = -1

// retryGrace is how long a woken waiter has to come back for the lock, before
// those behind it are woken too.
const retryGrace = 20 * time.Millisecond

// A WaitTimeoutError ends a wait that the lock outlasted.
type WaitTimeoutError struct {
	*mvcc.LockedError
	// SinceHandover is how long ago the lock last changed hands, or zero.
	SinceHandover time.Duration
}

func (e *WaitTimeoutError) Unwrap() error { return e.LockedError }

type waiter = lockwait.Waiter[*lockWait]

type lockWait struct {
	req    *LockRequest // nil at the gate
	shared bool
	// raising says that it waits at the gate for a turn of its own.
	raising bool
	answer  chan lockAnswer
}

type lockAnswer struct {
	results []mvcc.LockResult
	restsOn []*flight
	err     error
	// closedSet says that the request has just closed a shared set to newcomers.
	closedSet bool
}

func newWaiter(txn tso.Timestamp, req *LockRequest) *waiter {
	return &waiter{Txn: txn, Request: &lockWait{req: req, answer: make(chan lockAnswer, 1)}}
}

// Lock runs [mvcc.Lock], and waits in the key's queue if it is blocked.
func (s *Store) Lock(ctx context.Context, req *LockRequest) ([]mvcc.LockResult, error) {
	defer s.meter.took(metrics.Lock, time.Now())
	if err := req.Check(); err != nil {
		return nil, err
	}
	if req.Reads() {
		s.flights.observe(req.ForUpdateTS)
	}
	keys := make([][]byte, len(req.Keys))
	for i, k := range req.Keys {
		keys[i] = k.Key
	}
	x, err := s.begin(ctx, keys)
	if err != nil {
		return nil, err
	}
	a := x.lock(req)
	var w *waiter
	blocked, _ := errors.AsType[*mvcc.LockedError](a.err)
	if blocked != nil && req.Wait != 0 && (req.Force || !a.closedSet) {
		// Still under the latch, so the release cannot be missed.
		w = newWaiter(req.StartTS, req)
		w.Tag = req.Tag
		s.enqueue(w, blocked.Locks[0])
	}
	x.unlatch()
	if x.release(); w != nil {
		s.announce(ctx, w, blocked.Locks[0])
		a = s.await(ctx, w, blocked.Locks[0].Key)
	} else {
		s.meter.refused(a.err)
	}
	if a.err == nil && req.Provisional {
		for i := range a.results {
			a.results[i].Provisional = len(a.restsOn) > 0
		}
		return a.results, nil
	}
	return a.results, cmp.Or(awaitAll(a.restsOn), a.err)
}

// lock makes one attempt, under the latches of the request's keys.
func (x *exec) lock(req *LockRequest) lockAnswer {
	x.wantValues = req.ReturnValues
	results, mods, refusal := mvcc.Lock(x.view, &req.LockRequest)
	if err := x.store.checkSafe(req.StartTS); err != nil {
		return lockAnswer{err: err}
	}
	err := cmp.Or(x.write(mods), refusal)
	return lockAnswer{results, slices.Clone(x.restsOn), err, refusal != nil && len(mods) > 0}
}

func (s *Store) enqueue(w *waiter, blocker mvcc.KeyLock) {
	w.Request.shared = slices.ContainsFunc(w.Request.req.Keys, func(k mvcc.LockKey) bool {
		return k.Shared && bytes.Equal(k.Key, blocker.Key)
	})
	s.waits.Enqueue(blocker.Key, holdersOf(blocker.Entry), w)
}

// announce tells the context's hook, if it has one, that w has been queued.
func (s *Store) announce(ctx context.Context, w *waiter, blocker mvcc.KeyLock) {
	if hook := waithook.From(ctx); hook != nil {
		hook(waithook.Wait{Key: blocker.Key, Holders: holdersOf(blocker.Entry), Queued: func() bool { return s.waits.Queued(w) }})
	}
}

func holdersOf(entry *codec.LockEntry) []tso.Timestamp {
	holders := make([]tso.Timestamp, len(entry.Holders))
	for i := range holders {
		holders[i] = entry.Holders[i].StartTS
	}
	return holders
}

func (s *Store) await(ctx context.Context, w *waiter, key []byte) lockAnswer {
	s.meter.contention.Wait(key)
	defer s.meter.waited(time.Now())
	var timeout <-chan time.Time
	if wait := w.Request.req.Wait; wait > 0 {
		timeout = time.After(wait)
	}
	select {
	case a := <-w.Request.answer:
		return a
	case <-timeout:
	case <-ctx.Done():
	case <-s.stopped.Done():
	}
	// Under the latch, w is either queued or answered: never being handed the lock.
	defer s.latches.Release(s.latches.Acquire(nil, [][]byte{key}))
	left, changed := s.waits.Leave(w)
	if !left {
		return <-w.Request.answer
	}
	if err := cmp.Or(ctx.Err(), s.Err()); err != nil {
		return lockAnswer{err: err}
	}
	return lockAnswer{err: s.timedOut(w, key, changed)}
}

func (s *Store) timedOut(w *waiter, key []byte, changed time.Time) error {
	v := s.view(forCommand)
	defer v.release()
	entry, err := v.Lock(key)
	if entry == nil {
		return cmp.Or[error](err, retry(w, key, releaser{}))
	}
	timeout := &WaitTimeoutError{LockedError: &mvcc.LockedError{Locks: []mvcc.KeyLock{{Key: key, Entry: entry}}}}
	if !changed.IsZero() {
		timeout.SinceHandover = time.Since(changed)
	}
	return timeout
}

// A releaser is the transaction that freed a key.
type releaser struct{ startTS, commitTS tso.Timestamp }

func retry(w *waiter, key []byte, by releaser) error {
	return &mvcc.ConflictError{
		Reason: mvcc.ReasonPessimisticRetry, Key: key, Primary: w.Request.req.Primary, StartTS: w.Txn,
		OtherStartTS: by.startTS, OtherCommitTS: by.commitTS,
	}
}

// dismiss wakes a transaction's requests for some keys, whose latches are held.
func (s *Store) dismiss(txn tso.Timestamp, keys [][]byte) {
	for _, key := range keys {
		for _, w := range s.waits.Evict(txn, key) {
			w.Request.answer <- lockAnswer{err: retry(w, key, releaser{})}
		}
	}
}

// handOver tells the queues of the lock changes in mods, whose latches are held.
func (s *Store) handOver(mods []codec.Mod) {
	for i := range mods {
		m := &mods[i]
		if m.Family != codec.FamilyLock {
			continue
		}
		holders, awaited := s.waits.Holders(m.Key)
		if !awaited {
			continue
		}
		if !m.Delete {
			if entry, err := decodeEntry(m.Key, m.Value); err == nil {
				s.waits.SetHolders(m.Key, holdersOf(entry))
			}
			continue
		}
		var by releaser
		if len(holders) > 0 {
			by.startTS = holders[0]
		}
		// A commit's record comes just before the removal of its lock.
		if i > 0 && mods[i-1].Family == codec.FamilyWrite && mods[i-1].TS > by.startTS && bytes.Equal(mods[i-1].Key, m.Key) {
			by.commitTS = mods[i-1].TS
		}
		s.waits.SetHolders(m.Key, nil)
		s.wake(m.Key, by)
	}
}

// wake serves the head of a key's queue, under the key's latch.
func (s *Store) wake(key []byte, by releaser) {
	sharedOnly, woken := false, false
	for {
		w := s.waits.Pop(key, func(w *waiter) bool { return !woken || sharedOnly && w.Request.shared })
		switch {
		case w == nil && woken:
			s.wakeRestLater(bytes.Clone(key), by)
			return
		case w == nil:
			return
		case !w.Request.req.Force:
			w.Request.answer <- lockAnswer{err: retry(w, key, by)}
			sharedOnly, woken = w.Request.shared, true
		case s.resume(w, key):
			return
		}
	}
}

// resume runs a forced waiter's request for it. It reports whether the key is
// now closed to the rest of the queue.
func (s *Store) resume(w *waiter, key []byte) (closed bool) {
	x := exec{view: s.view(forCommand), keys: [][]byte{key}}
	defer x.release()
	a := x.lock(w.Request.req)
	if blocked, ok := errors.AsType[*mvcc.LockedError](a.err); ok {
		s.enqueue(w, blocked.Locks[0])
		return true
	}
	closed = a.err == nil && !w.Request.shared && !w.Request.req.OnlyIfExists
	w.Request.answer <- a
	return closed
}

// wakeRestLater covers for a woken waiter that never comes back for the lock.
func (s *Store) wakeRestLater(key []byte, by releaser) {
	mark := s.waits.Mark(key)
	time.AfterFunc(retryGrace, func() {
		defer s.latches.Release(s.latches.Acquire(nil, [][]byte{key}))
		for s.Err() == nil && !s.waits.Superseded(key, mark) {
			w := s.waits.Pop(key, func(w *waiter) bool { return w.Before(mark) || w.Request.req.Force })
			if w == nil || w.Request.req.Force && s.resume(w, key) {
				return
			}
			if !w.Request.req.Force {
				w.Request.answer <- lockAnswer{err: retry(w, key, by)}
			}
		}
	})
}

// Waits returns who waits for whom.
func (s *Store) Waits() []lockwait.Wait { return s.waits.Waits() }

// BreakDeadlock ends the last wait of a cycle that passes through other nodes.
func (s *Store) BreakDeadlock(cycle *lockwait.DeadlockError) { s.waits.Break(cycle) }
