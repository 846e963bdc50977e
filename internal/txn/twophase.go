package txn

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/tso"
)

// An async commit lists its keys in its primary lock, so they must be few.
const (
	maxAsyncKeys     = 256
	maxAsyncKeyBytes = 4 << 10
)

// A committer commits a transaction by the commands of the wire.
type committer struct {
	txn *Txn
	*holdings
	mutations []mvcc.Mutation
	// placed says that a prewrite has left locks, or may have.
	placed bool
}

// locked runs a step of the commit, while the end of the context cannot release
// the holdings under it.
func (c *committer) locked(step func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.ctx.Err(); err != nil {
		return err
	}
	return step()
}

func (t *Txn) commitWire() error {
	done, err := t.client.commits.add()
	if err != nil {
		return err
	}
	defer done()
	if t.w.held.hasFlushed() {
		return t.commitFlushed()
	}
	t.lockPrimary()
	c := &committer{txn: t, holdings: t.holdings(), mutations: t.mutations()}
	return c.locked(c.run)
}

func (c *committer) run() error {
	if c.primary == nil {
		c.setPrimary(c.mutations[0].Key)
	}
	err := c.decide()
	if err != nil && c.placed && !c.settled {
		// Locks may lie on any of the keys, and prewrites may be yet to arrive.
		ctx, cancel := c.client.detach(c.ctx)
		defer cancel()
		_ = eachBatch(ctx, c.client, keysOf(c.mutations, nil), func(ctx context.Context, keys [][]byte) error {
			return c.client.store.Rollback(ctx, keys, c.startTS) // or others will, after the TTL
		})
	}
	return err
}

// decide commits in the fewest round trips that the transaction allows. If it
// fails and the holdings are settled, the outcome is unknown.
func (c *committer) decide() error {
	req := c.request()
	// The faster modes commit as they lock, which leaves no moment to validate in.
	if reads := c.txn.toValidate(); reads.Empty() && !slices.ContainsFunc(c.mutations, isShared) {
		// A transaction that began before this call must not see it.
		now, err := c.client.now(c.ctx)
		if err != nil {
			return err
		}
		req.MinCommitTS = now
		req.OnePhase, req.Async = true, fitsAsync(c.mutations)
	}
	result, err := c.prewrite(req)
	switch {
	case errors.Is(err, errs.ErrUndetermined):
		c.settleLocked()
	case err != nil:
	case result.CommitTS != 0:
		c.committed(result.CommitTS, nil)
	case result.MinCommitTS != 0:
		c.committed(result.MinCommitTS, keysOf(c.mutations, nil))
	default:
		if err = c.commitPrimary(); err == nil {
			c.committed(c.txn.commitTS, keysOf(c.mutations, c.primary))
		}
	}
	return err
}

func isShared(m mvcc.Mutation) bool { return m.Op == mvcc.OpSharedLock }

func fitsAsync(mutations []mvcc.Mutation) bool {
	size := 0
	for i := range min(len(mutations), maxAsyncKeys) {
		size += len(mutations[i].Key)
	}
	return len(mutations) <= maxAsyncKeys && size <= maxAsyncKeyBytes
}

// request leaves MinCommitTS unset, so that readers wait for a validation
// instead of pushing the commit timestamp from under it.
func (c *committer) request() mvcc.PrewriteRequest {
	return mvcc.PrewriteRequest{Primary: c.primary, StartTS: c.startTS, ForUpdateTS: c.forUpdateTS, TxnSize: uint64(len(c.mutations))}
}

// prewrite sends every mutation, and combines the answers. It fails with
// errs.ErrUndetermined only if the transaction may be committed.
func (c *committer) prewrite(req mvcc.PrewriteRequest) (mvcc.PrewriteResult, error) {
	var (
		mu       sync.Mutex
		combined mvcc.PrewriteResult
		fellBack bool
		inDoubt  error
		possible int // mutations that are, or may be, prewritten in a mode that commits
	)
	p := c.txn.prewriter()
	err := eachBatch(c.ctx, c.client, c.mutations, func(ctx context.Context, batch []mvcc.Mutation) error {
		req := req
		req.OnePhase = req.OnePhase && len(batch) == len(c.mutations)
		if req.Async && slices.ContainsFunc(batch, func(m mvcc.Mutation) bool { return bytes.Equal(m.Key, c.primary) }) {
			req.Secondaries = keysOf(c.mutations, c.primary)
		}
		result, err := p.send(ctx, req, batch)
		mu.Lock()
		defer mu.Unlock()
		c.placed = c.placed || !errors.Is(err, errs.ErrConflict) && !errors.Is(err, errs.ErrKeyExists)
		lost := errors.Is(err, errs.ErrUndetermined)
		if lost {
			inDoubt = err
		}
		if (err == nil || lost) && (req.Async || req.OnePhase) {
			possible += len(batch)
		}
		if err == nil {
			fellBack = fellBack || result.MinCommitTS == 0
			combined = mvcc.PrewriteResult{MinCommitTS: max(combined.MinCommitTS, result.MinCommitTS), CommitTS: result.CommitTS}
		}
		return err
	})
	switch {
	case err != nil && possible == len(c.mutations) && !fellBack:
		return combined, inDoubt
	case err != nil:
		return combined, notCommitted(err)
	case fellBack:
		combined.MinCommitTS = 0
	}
	return combined, nil
}

// commitPrimary is the commit point of two-phase commit.
func (c *committer) commitPrimary() error {
	for {
		commitTS, err := c.client.now(c.ctx)
		if err != nil {
			return err
		}
		if commitTS <= c.forUpdateTS {
			// A lock was forced over a computed commit timestamp, which can be one
			// that the oracle had yet to issue. Sharing it would overwrite that commit.
			continue
		}
		if err := c.validate(commitTS); err != nil {
			return err
		}
		err = c.client.store.Commit(c.ctx, [][]byte{c.primary}, c.startTS, commitTS)
		if _, pushed := errors.AsType[*mvcc.CommitTSExpiredError](err); pushed {
			continue // a new timestamp means a new validation
		}
		if err == nil {
			c.txn.commitTS = commitTS
		}
		if err == nil || errors.Is(err, errs.ErrUndetermined) {
			c.settleLocked()
		}
		return asConflict(err, c.primary, c.startTS)
	}
}

// committed commits the remaining keys in the background. If that fails, whoever
// meets their locks does it.
func (c *committer) committed(commitTS tso.Timestamp, remaining [][]byte) {
	c.txn.commitTS = commitTS
	if c.settleLocked(); len(remaining) == 0 && len(c.locks) == 0 {
		return
	}
	h, written := c.holdings, &buffer{sorted: c.mutations}
	done, err := c.client.secondaries.add()
	if err != nil {
		return
	}
	go func() {
		defer done()
		ctx := context.WithoutCancel(h.ctx)
		_ = eachBatch(ctx, h.client, remaining, func(ctx context.Context, keys [][]byte) error {
			return h.client.store.Commit(ctx, keys, h.startTS, commitTS)
		})
		_ = h.unlock(ctx, written)
	}()
}
