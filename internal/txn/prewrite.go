package txn

import (
	"context"
	"errors"
	"fmt"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/tso"
)

// A prewriter gets a transaction's prewrites past other transactions' locks.
type prewriter struct {
	*holdings
	// gated says that the transaction holds the gate, and so must not lose.
	gated bool
	// managed says that after a conflict it will run again, and queue for the locks.
	managed bool
}

func (t *Txn) prewriter() prewriter { return prewriter{t.holdings(), t.w.rerun.gated(), t.managed} }

// send prewrites one batch.
func (p prewriter) send(ctx context.Context, req mvcc.PrewriteRequest, batch []mvcc.Mutation) (mvcc.PrewriteResult, error) {
	req.Mutations = batch
	for wait := (backoff{}); ; {
		req.TTL = p.ttl()
		result, err := p.client.store.Prewrite(ctx, &req)
		blocked, ok := errors.AsType[*mvcc.LockedError](err)
		if !ok {
			return result, asConflict(err, batch[0].Key, p.startTS)
		}
		if err := p.clear(ctx, blocked.Locks, &wait); err != nil {
			return result, err
		}
	}
}

// clear returns nil when it is worth trying again after meeting locks.
func (p prewriter) clear(ctx context.Context, locks []mvcc.KeyLock, wait *backoff) error {
	if p.client.local != nil {
		return p.clearLocal(ctx, locks[0])
	}
	// Asking after a holder that is as good as certainly alive would only put that off.
	if first := &locks[0].Entry.Holders[0]; p.managed && first.Kind == codec.KindPessimistic && !first.Expired(p.startTS) {
		return lockConflict(locks[0].Key, first, p.startTS)
	}
	live, err := p.client.resolve(ctx, locks, 0)
	if err != nil || len(live) == 0 {
		return err
	}
	for _, o := range live {
		if err := p.yield(o); err != nil {
			return err
		}
	}
	return wait.sleep(ctx)
}

// clearLocal is clear where every lock's owner is alive. Only the holder of the
// gate waits, and in the key's queue, where deadlocks are seen.
func (p prewriter) clearLocal(ctx context.Context, l mvcc.KeyLock) error {
	if !p.gated {
		return lockConflict(l.Key, &l.Entry.Holders[0], p.startTS)
	}
	p.client.local.WidenGate(l.Key) // or its holder, once it has lost, could lock it again
	_, err := p.wait(ctx, p.lockRequest(mvcc.LockKey{Key: l.Key}, p.startTS))
	if err == nil {
		err = p.client.store.Unlock(context.WithoutCancel(ctx), [][]byte{l.Key}, p.startTS, tso.Max)
	}
	return notCommitted(err)
}

// yield is the rule for a transaction that holds prewritten locks. No deadlock
// detector sees it wait, so it waits only for one that is older and already
// committing; such waits cannot form a cycle.
func (h *holdings) yield(o obstacle) error {
	if o.lock.StartTS < h.startTS && o.lock.Kind != codec.KindPessimistic && o.lock.Generation == 0 {
		return nil
	}
	return lockConflict(o.keys[0], o.lock, h.startTS)
}

func lockConflict(key []byte, lock *codec.Lock, startTS tso.Timestamp) error {
	return &mvcc.ConflictError{Reason: mvcc.ReasonLocked, Key: key, StartTS: startTS, OtherStartTS: lock.StartTS}
}

// asConflict turns the signs that another transaction has taken this one's
// place into the conflict that they are.
func asConflict(err error, key []byte, startTS tso.Timestamp) error {
	if refusal, ok := errors.AsType[*mvcc.KeyError](err); ok {
		key = refusal.Key
	}
	if errors.Is(err, mvcc.ErrLockNotFound) || errors.Is(err, mvcc.ErrPessimisticLockNotFound) ||
		errors.Is(err, mvcc.ErrPessimisticLockRolledBack) {
		return &mvcc.ConflictError{Reason: mvcc.ReasonSelfRolledBack, Key: key, StartTS: startTS}
	}
	return err
}

// notCommitted is for the failure of a command that cannot commit the
// transaction. Whether or not the command ran, the transaction's outcome is known.
func notCommitted(err error) error {
	if errors.Is(err, errs.ErrUndetermined) {
		return fmt.Errorf("not committed: %w", errs.Determined(err))
	}
	return err
}
