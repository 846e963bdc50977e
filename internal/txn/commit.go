package txn

import (
	"bytes"
	"errors"
	"slices"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/store"
)

var errManaged = errors.New("a transaction run by Update or View is committed by returning nil")

// Commit ends the transaction, and makes its writes durable.
func (t *Txn) Commit() error {
	if t.managed && t.ended == nil {
		return errManaged
	}
	return t.commit()
}

func (t *Txn) commit() error {
	if t.ended != nil {
		return t.ended
	}
	w := t.w
	if w == nil {
		return t.Rollback()
	}
	err := t.ctx.Err()
	switch {
	case err != nil:
	case w.buffer.len() == 0 && !w.held.hasFlushed():
		_ = t.Rollback() // a snapshot alone is serializable, whatever becomes of a rerun's locks
	case t.client.local == nil:
		err = t.commitWire()
	case w.held.hasFlushed():
		err = t.commitFlushed()
	default:
		err = t.commitLocal(t.mutations())
	}
	if err != nil && t.ended == nil {
		err = t.fail(err)
	}
	t.ended = errs.ErrTxnDone
	t.unpin()
	return err
}

// mutations returns the buffer as a prewrite wants it.
func (t *Txn) mutations() []mvcc.Mutation {
	mutations, h := t.w.buffer.mutations(), t.w.held
	if h.lockCount() == 0 {
		return mutations
	}
	mutations = slices.Clone(mutations)
	for i := range mutations {
		m := &mutations[i]
		m.Guard = mvcc.GuardLazy
		if lock, held := h.lockOn(m.Key); held {
			m.Guard, m.LockedAt = mvcc.GuardLocked, lock.forUpdateTS
		}
		if m.Op == mvcc.OpLock || m.Op == mvcc.OpSharedLock {
			m.Value = nil
		}
	}
	return mutations
}

// lockPrimary makes sure that a pessimistic primary is prewritten, though the
// transaction may not have touched it.
func (t *Txn) lockPrimary() {
	if h := t.w.held; h.lockCount() > 0 {
		_, held := h.lockOn(h.primary)
		if _, buffered := t.w.buffer.get(h.primary); held && !buffered {
			t.w.set(mvcc.OpLock, h.primary, nil)
		}
	}
}

// toValidate returns the reads that nothing else protects. The prewrite, or the
// lock, of a key in the buffer has checked that key already.
func (t *Txn) toValidate() mvcc.ReadSet {
	if t.level != Serializable {
		return mvcc.ReadSet{}
	}
	w := t.w
	w.reads.seal()
	set := mvcc.ReadSet{TS: t.snap.ts, Spans: w.reads.spans}
	for _, key := range w.reads.keys {
		if _, buffered := w.buffer.get(key); !buffered {
			set.Keys = append(set.Keys, key)
		}
	}
	return set
}

// commitLocal commits mutations in one step or, given none, the primary of a
// transaction that has prewritten everything.
func (t *Txn) commitLocal(mutations []mvcc.Mutation) error {
	req := &store.CommitRequest{Reads: t.toValidate()}
	req.Mutations, req.StartTS = mutations, t.startTS
	h := t.w.held
	if h != nil {
		req.Primary, req.ForUpdateTS, req.Prewritten = h.primary, h.forUpdateTS, h.prewritten
	}
	ordered, err := t.order(req)
	if err != nil {
		return err
	}
	// Others can build on the commit now, so let them before waiting for the disk.
	if h = t.w.held; h != nil {
		ctx, cancel := t.client.detach(t.ctx)
		defer cancel()
		_ = h.unlock(ctx, &t.w.buffer) // fails only if the store has stopped
	}
	t.lowerGate()
	if err := ordered.Wait(); err != nil {
		return err
	}
	t.commitTS = ordered.CommitTS
	return nil
}

func (t *Txn) order(req *store.CommitRequest) (store.Ordered, error) {
	if t.w.rerun.gated() {
		t.holdings() // it will wait for locks, and must do so under mu
	}
	h := t.w.held
	if h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
	}
	for {
		ordered, err := t.client.local.CommitValidated(t.ctx, req)
		if h != nil && (err == nil || errors.Is(err, errs.ErrUndetermined)) {
			h.settleLocked()
		}
		if err == nil {
			return ordered, nil
		}
		blocked, ok := errors.AsType[*mvcc.LockedError](err)
		if !ok {
			return ordered, asConflict(err, req.Primary, t.startTS)
		}
		if err := t.prewriter().clearLocal(t.ctx, blocked.Locks[0]); err != nil {
			return ordered, err
		}
	}
}

// commitFlushed prewrites what is still buffered, commits the primary, and then
// the rest. It waits for the rest, so that large transactions cannot pile up.
func (t *Txn) commitFlushed() error {
	w, h := t.w, t.w.held
	w.rereading = nil
	if err := t.startFlush(); err != nil {
		return err
	}
	if err := t.awaitFlush(); err != nil {
		return err
	}
	t.lockPrimary()
	c := &committer{txn: t, holdings: h, mutations: t.mutations()}
	err := c.locked(func() error {
		if len(c.mutations) > 0 {
			h.cover(c.mutations)
		}
		_, err := c.prewrite(c.request())
		return err
	})
	if err != nil {
		return err
	}
	if t.client.local != nil {
		err = t.commitLocal(nil)
	} else {
		err = c.locked(c.commitPrimary)
	}
	if err == nil {
		// The transaction is committed whatever happens to this.
		ctx, cancel := t.client.detach(t.ctx)
		defer cancel()
		_ = h.resolvePrewritten(ctx, t.commitTS)
		if t.client.local == nil {
			_ = h.unlock(ctx, &w.buffer)
		}
	}
	return err
}

func keysOf(mutations []mvcc.Mutation, except []byte) [][]byte {
	keys := make([][]byte, 0, len(mutations))
	for i := range mutations {
		if key := mutations[i].Key; !bytes.Equal(key, except) {
			keys = append(keys, key)
		}
	}
	return keys
}
