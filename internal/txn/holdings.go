package txn

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// holdings is what a transaction has in the store before it commits: pessimistic
// locks, and prewritten ones.
//
// When the transaction's context ends, a flush fails or the client is closed, they
// are given back from another goroutine. So the transaction changes them only under
// mu, and that goroutine changes nothing but settled.
type holdings struct {
	client  *Client
	ctx     context.Context
	startTS tso.Timestamp
	began   time.Time

	mu      waitMutex
	primary []byte
	locks   map[string]heldLock
	// forUpdateTS is the greatest of those of the locks.
	forUpdateTS tso.Timestamp
	// generation counts flushes, and prewritten holds the keys of them all.
	generation uint64
	prewritten span.Span
	flush      *flush // the latest
	// metDead says that a remote lock request has found its key's holder dead. Later
	// ones look before they wait, or each key of that holder would cost a whole wait.
	metDead bool
	// settled says that the locks are given back, or no longer ours to give.
	settled bool

	unwatch       func() bool
	stopHeartbeat func()
}

type heldLock struct {
	shared      bool
	forUpdateTS tso.Timestamp
}

func (t *Txn) holdings() *holdings {
	if t.w.held == nil {
		h := &holdings{mu: make(waitMutex, 1), client: t.client, ctx: t.ctx, startTS: t.startTS, began: t.w.began}
		t.w.held = h
		if t.client.local == nil {
			t.snap.pass(t.startTS)
		}
		if t.ctx.Done() != nil {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.unwatch = context.AfterFunc(t.ctx, func() { _ = h.release() }) // nobody is left to tell
		}
	}
	return t.w.held
}

func (h *holdings) lockOn(key []byte) (lock heldLock, held bool) {
	if h != nil {
		lock, held = h.locks[string(key)]
	}
	return lock, held
}

func (h *holdings) lockCount() int {
	if h == nil {
		return 0
	}
	return len(h.locks)
}

func (h *holdings) hasFlushed() bool { return h != nil && h.generation > 0 }

// setPrimary fixes the key that will decide the transaction, and keeps its lock alive.
func (h *holdings) setPrimary(key []byte) {
	h.primary = bytes.Clone(key)
	if h.client.local == nil {
		h.stopHeartbeat = h.client.keepAlive(h.ctx, h.primary, h.startTS, h.ttl)
		h.client.holders.Store(h, nil)
	}
}

// ttl is what a lock taken now needs, since TTLs count from the start.
func (h *holdings) ttl() uint64 {
	if h.client.local != nil {
		return uint64(lockTTL.Milliseconds())
	}
	return uint64((time.Since(h.began) + lockTTL).Milliseconds())
}

// keepAlive renews a primary lock's TTL until stop is called.
func (c *Client) keepAlive(ctx context.Context, primary []byte, startTS tso.Timestamp, ttl func() uint64) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	first := time.AfterFunc(lockTTL/3, func() {
		for tick := time.Tick(lockTTL / 3); ; {
			// If the lock is gone the commit will find out; if it is late, the next beat will.
			_, _ = c.store.Heartbeat(ctx, &mvcc.HeartbeatRequest{Primary: primary, StartTS: startTS, TTL: ttl()})
			select {
			case <-tick:
			case <-ctx.Done():
				return
			case <-c.closed:
				return
			}
		}
	})
	return func() {
		first.Stop()
		cancel()
	}
}

// settleLocked ends the holdings without touching the store. It reports whether
// they were still open.
func (h *holdings) settleLocked() bool {
	if h.settled {
		return false
	}
	if h.settled = true; h.unwatch != nil {
		h.unwatch()
	}
	if h.stopHeartbeat != nil {
		h.stopHeartbeat()
		h.client.holders.Delete(h)
	}
	return true
}

// release rolls back whatever is held.
func (h *holdings) release() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.releaseLocked()
}

func (h *holdings) releaseLocked() error {
	if !h.settleLocked() {
		return nil
	}
	ctx, cancel := h.client.detach(h.ctx)
	defer cancel()
	var err error
	if h.generation > 0 {
		h.flush.stop()
		// The primary first, so that what a failure leaves is known to be dead.
		if err = h.client.store.Rollback(ctx, [][]byte{h.primary}, h.startTS); err == nil {
			err = h.resolvePrewritten(ctx, 0)
		}
	}
	return errors.Join(err, h.unlock(ctx, nil))
}

// resolvePrewritten commits the flushed locks or, given zero, rolls them back.
func (h *holdings) resolvePrewritten(ctx context.Context, commitTS tso.Timestamp) error {
	return h.client.EachRegion(ctx, h.prewritten, func(in span.Span) error {
		return h.client.store.Resolve(ctx, in, mvcc.Outcomes{h.startTS: commitTS})
	})
}

// unlock gives back the pessimistic locks, except on the keys that a commit has
// already dealt with.
func (h *holdings) unlock(ctx context.Context, committed *buffer) error {
	var keys [][]byte
	for key := range h.locks {
		if committed != nil {
			if _, done := committed.get([]byte(key)); done {
				continue
			}
		}
		keys = append(keys, []byte(key))
	}
	slices.SortFunc(keys, bytes.Compare)
	return eachBatch(ctx, h.client, keys, func(ctx context.Context, keys [][]byte) error {
		return h.client.store.Unlock(ctx, keys, h.startTS, tso.Max)
	})
}

// release gives back all that the transaction holds.
func (t *Txn) release() (err error) {
	defer t.unpin()
	if t.w == nil {
		return nil
	}
	if t.w.held != nil {
		err = t.w.held.release()
	}
	t.lowerGate()
	return err
}

// A waitMutex may be held across a wait for a lock. Blocking on a sync.Mutex
// would stop a synctest clock, and with it the transaction that is waited for.
type waitMutex chan struct{}

func (m waitMutex) Lock()   { m <- struct{}{} }
func (m waitMutex) Unlock() { <-m }

func (m waitMutex) TryLock() bool {
	select {
	case m <- struct{}{}:
		return true
	default:
		return false
	}
}
