package txn

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

// wireLockWait is how long a remote wait lasts before the holder is checked for signs of life.
const wireLockWait = time.Second

// A shared lock cannot be a primary. A transaction that has no other lock makes
// up a key to be one, which never gets a value.
const standInPrefix = "\xff\xffperkv/primary/"

func isStandIn(key string) bool { return strings.HasPrefix(key, standInPrefix) }

// GetForUpdate locks a key exclusively and returns its newest value.
func (t *Txn) GetForUpdate(key []byte) ([]byte, error) { return t.getLocked(key, false) }

// GetForShare takes a shared lock on a key and returns its newest value.
func (t *Txn) GetForShare(key []byte) ([]byte, error) { return t.getLocked(key, true) }

func (t *Txn) getLocked(key []byte, shared bool) ([]byte, error) {
	if err := t.checkWrite(key, nil); err != nil {
		return nil, err
	}
	value, err := t.lockingRead(key, shared)
	return present(bytes.Clone(value), err)
}

// lockingRead leaves its answer in the buffer. Later reads then agree with it,
// and the commit writes a Lock record, which notices if the lock was lost.
func (t *Txn) lockingRead(key []byte, shared bool) ([]byte, error) {
	value, known, err := t.own(key)
	if err != nil {
		return nil, err
	}
	m, buffered := t.w.buffer.get(key)
	written := known && (!buffered || m.Op != mvcc.OpLock && m.Op != mvcc.OpSharedLock)
	_, heldBefore := t.w.held.lockOn(key)
	result, err := t.lock(key, lockMode{shared: shared && !written, read: !known})
	switch {
	case err != nil || written:
		return value, err
	case !known && heldBefore && result == nil:
		// A rerun took the lock before its snapshot, which is thus the newest.
		if value, err = t.committed(key); err != nil {
			return nil, err
		}
	case !known:
		value = result.Data
	}
	op := mvcc.OpLock
	if held, _ := t.w.held.lockOn(key); held.shared {
		op = mvcc.OpSharedLock
	}
	t.w.set(op, key, value)
	return value, t.bound()
}

type lockMode struct{ shared, read bool }

// lock makes sure that the transaction holds key. The result is nil if it did
// already. A failure ends the transaction, so that whoever waits for it goes on.
func (t *Txn) lock(key []byte, mode lockMode) (*mvcc.LockResult, error) {
	held, isHeld := t.w.held.lockOn(key)
	if isHeld && (mode.shared || !held.shared) {
		return nil, nil
	}
	if !isHeld {
		if _, flushed, err := t.flushed(key); err != nil {
			return nil, err
		} else if flushed {
			return nil, t.awaitFlush() // a flushed lock is exclusive, once it is there
		}
	}
	if err := t.checkInsert(key); err != nil {
		return nil, err
	}
	// The lock may be forced over newer commits, unless the transaction has
	// already acted on the key as it was at this timestamp.
	asOf := max(t.snap.ts, held.forUpdateTS)
	result, err := t.holdings().acquire(t, key, mode, asOf)
	if err != nil {
		return nil, t.abort(err)
	}
	t.provisional = t.provisional || result.Provisional
	// An absent key does not say whether it was deleted since, so assume it was.
	if changed := result.ForcedOver != 0 && (result.Data == nil || result.CommitTS > asOf); changed {
		if _, buffered := t.w.buffer.get(key); buffered || t.tracksReads() && t.w.reads.covers(key) {
			return nil, t.abort(&mvcc.ConflictError{
				Reason: mvcc.ReasonStaleRead, Key: bytes.Clone(key), StartTS: t.startTS, OtherCommitTS: result.ForcedOver,
			})
		}
	}
	return result, nil
}

// acquire takes a lock that is not held, or trades a shared one for an exclusive.
func (h *holdings) acquire(t *Txn, key []byte, mode lockMode, asOf tso.Timestamp) (*mvcc.LockResult, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.undone(); err != nil {
		return nil, err
	}
	if _, sharing := h.locks[string(key)]; sharing {
		// There is no upgrade: two sharers would wait for each other forever.
		if err := h.client.store.Unlock(h.ctx, [][]byte{key}, h.startTS, tso.Max); err != nil {
			return nil, err
		}
	}
	if h.primary == nil && mode.shared && h.client.local == nil {
		if _, err := h.request(t, fmt.Appendf(nil, "%s%d", standInPrefix, h.startTS), lockMode{}, asOf); err != nil {
			return nil, err
		}
	}
	return h.request(t, bytes.Clone(key), mode, asOf)
}

func (h *holdings) request(t *Txn, key []byte, mode lockMode, forUpdateTS tso.Timestamp) (*mvcc.LockResult, error) {
	if h.locks == nil {
		h.locks = map[string]heldLock{}
	}
	// Noted first, so that it is given back even if the answer is lost.
	h.locks[string(key)] = heldLock{mode.shared, forUpdateTS}
	if h.primary == nil && !mode.shared {
		h.setPrimary(key)
	}
	req := h.lockRequest(mvcc.LockKey{Key: key, Shared: mode.shared}, forUpdateTS)
	req.ReturnValues, req.Provisional = mode.read, t.managed && h.client.local != nil
	result, err := h.wait(h.ctx, req)
	if err != nil {
		return nil, err
	}
	forUpdateTS = max(forUpdateTS, result.ForcedOver)
	h.locks[string(key)] = heldLock{mode.shared, forUpdateTS}
	h.forUpdateTS = max(h.forUpdateTS, forUpdateTS)
	return result, nil
}

func (h *holdings) lockRequest(key mvcc.LockKey, forUpdateTS tso.Timestamp) *store.LockRequest {
	req := &store.LockRequest{Wait: store.Forever, LockRequest: mvcc.LockRequest{
		Keys: []mvcc.LockKey{key}, Primary: h.primary, StartTS: h.startTS, ForUpdateTS: forUpdateTS, TTL: h.ttl(), Force: true,
	}}
	if req.Primary == nil {
		req.Primary = key.Key
	}
	if h.client.local == nil {
		req.Wait = wireLockWait
	}
	return req
}

// ask repeats a request for a lock until it has it.
func (h *holdings) ask(ctx context.Context, req *store.LockRequest) (*mvcc.LockResult, error) {
	patience := req.Wait
	if h.metDead {
		req.Wait = 0
	}
	for ; ; req.TTL, req.Wait = h.ttl(), patience {
		results, err := h.client.store.Lock(ctx, req)
		if err = cmp.Or(h.client.checkOpen(), err); err == nil {
			return &results[0], nil
		}
		if woken, ok := errors.AsType[*mvcc.ConflictError](err); ok && woken.Reason == mvcc.ReasonPessimisticRetry && woken.OtherCommitTS == 0 {
			continue // the wait ran out just as the key was freed
		}
		if blocked, ok := errors.AsType[*mvcc.LockedError](err); ok {
			var live []obstacle
			live, err = h.client.resolve(ctx, blocked.Locks, 0)
			h.metDead = h.metDead || len(live) == 0
		}
		if err != nil {
			return nil, asConflict(err, req.Keys[0].Key, h.startTS)
		}
	}
}
