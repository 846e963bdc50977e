package txn

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// An obstacle is another transaction's lock, with the keys where it was met.
type obstacle struct {
	lock *codec.Lock
	keys [][]byte
	// pushed says that the transaction will commit above the reader, who may pass.
	pushed bool
}

// obstacles groups locks by transaction. Pessimistic locks are kept apart from
// the rest, because they are removed in another way.
func obstacles(locks []mvcc.KeyLock) []obstacle {
	type owner struct {
		startTS     tso.Timestamp
		pessimistic bool
	}
	var all []obstacle
	index := map[owner]int{}
	for _, l := range locks {
		for i := range l.Entry.Holders {
			lock := &l.Entry.Holders[i]
			who := owner{lock.StartTS, lock.Kind == codec.KindPessimistic}
			if _, seen := index[who]; !seen {
				index[who], all = len(all), append(all, obstacle{lock: lock})
			}
			all[index[who]].keys = append(all[index[who]].keys, l.Key)
		}
	}
	return all
}

// resolve rolls forward or back the locks whose transactions have ended or died,
// and returns the rest. A reader gives its timestamp, to push them past it.
func (c *Client) resolve(ctx context.Context, locks []mvcc.KeyLock, readTS tso.Timestamp) (live []obstacle, err error) {
	now, err := c.now(ctx)
	if err != nil {
		return nil, err
	}
	for _, o := range obstacles(locks) {
		status, err := c.settle(ctx, o, readTS, now)
		if err != nil {
			return nil, notCommitted(err)
		}
		if status.Lock != nil {
			o.pushed = status.Action == mvcc.Pushed
			live = append(live, o)
		}
	}
	return live, nil
}

// Recover settles every lock of a transaction that started at or below before,
// without waiting for any TTL. No such transaction may still be running.
func (c *Client) Recover(ctx context.Context, before tso.Timestamp) error {
	const page = 4096
	return c.EachRegion(ctx, span.Span{}, func(in span.Span) error {
		for {
			locks, err := c.store.ScanLocks(ctx, in, before, page)
			if err != nil {
				return err
			}
			for _, o := range obstacles(locks) {
				if o.lock.StartTS > before {
					continue // shares a key with one that is
				}
				if _, err := c.settle(ctx, o, 0, tso.Max); err != nil {
					return err
				}
			}
			if len(locks) < page {
				return nil
			}
			_, in = in.Cut(locks[page-1].Key, false)
		}
	})
}

// settle finds a transaction's fate and, if it has one, applies it to the
// obstacle's keys.
func (c *Client) settle(ctx context.Context, o obstacle, readTS, now tso.Timestamp) (mvcc.Status, error) {
	status, err := c.fate(ctx, o.lock, readTS, now)
	if err != nil || status.Lock != nil {
		return status, err
	}
	slices.SortFunc(o.keys, bytes.Compare)
	return status, eachBatch(ctx, c, o.keys, func(ctx context.Context, keys [][]byte) error {
		if o.lock.Kind == codec.KindPessimistic {
			return c.store.Unlock(ctx, keys, o.lock.StartTS, tso.Max)
		}
		return c.store.Resolve(ctx, span.Closed(keys[0], keys[len(keys)-1]), mvcc.Outcomes{o.lock.StartTS: status.CommitTS})
	})
}

func expired(lock *codec.Lock, now tso.Timestamp) bool { return now == tso.Max || lock.Expired(now) }

// fate asks a lock's primary, and decides the transaction if it has died.
func (c *Client) fate(ctx context.Context, lock *codec.Lock, readTS, now tso.Timestamp) (mvcc.Status, error) {
	req := &mvcc.StatusRequest{
		Primary: lock.Primary, StartTS: lock.StartTS, CallerTS: readTS, Now: now, VerifyPrimary: true,
		// Until then, the primary's prewrite may merely be slower than this lock's.
		RollbackIfMissing:  expired(lock, now),
		ForPessimisticLock: lock.Kind == codec.KindPessimistic,
	}
	status, err := c.store.CheckStatus(ctx, req)
	other, mismatch := errors.AsType[*mvcc.PrimaryMismatchError](err)
	switch {
	case errors.Is(err, mvcc.ErrTxnNotFound):
		return mvcc.Status{Lock: lock}, nil
	case mismatch && req.ForPessimisticLock:
		return mvcc.Status{}, nil // its transaction has moved on without it
	case mismatch && other.Entry.Shared:
		return c.fateUnderSharers(ctx, lock)
	case err != nil || status.Lock == nil || !status.Lock.Async || !expired(status.Lock, now):
		return status, err
	}
	commitTS, decided, err := c.asyncOutcome(ctx, status.Lock)
	if err != nil {
		return mvcc.Status{}, err
	}
	if !decided {
		req.ForceSync = true
		return c.store.CheckStatus(ctx, req)
	}
	// The primary first: it holds the list that the outcome was worked out from.
	err = c.store.Resolve(ctx, span.Point(lock.Primary), mvcc.Outcomes{lock.StartTS: commitTS})
	return mvcc.Status{CommitTS: commitTS}, err
}

// fateUnderSharers is for a primary key that others now share, where TiKV refuses
// a status check. The caller may be one of them, so it cannot wait them out.
func (c *Client) fateUnderSharers(ctx context.Context, lock *codec.Lock) (mvcc.Status, error) {
	state, err := c.store.CheckSecondaries(ctx, [][]byte{lock.Primary}, lock.StartTS)
	if len(state.Locks) > 0 {
		return mvcc.Status{Lock: lock}, err // they have left, and the primary has arrived
	}
	return mvcc.Status{CommitTS: state.CommitTS}, err
}

// asyncOutcome decides a dead async commit: committed if every key was
// prewritten, and otherwise rolled back.
func (c *Client) asyncOutcome(ctx context.Context, primary *codec.Lock) (commitTS tso.Timestamp, decided bool, err error) {
	all := mvcc.Secondaries{Locks: []mvcc.KeyLock{{Entry: &codec.LockEntry{Holders: []codec.Lock{*primary}}}}}
	var ended *mvcc.Secondaries
	var mu sync.Mutex
	keys := slices.SortedFunc(slices.Values(primary.Secondaries), bytes.Compare)
	err = eachBatch(ctx, c, keys, func(ctx context.Context, keys [][]byte) error {
		state, err := c.store.CheckSecondaries(ctx, keys, primary.StartTS)
		mu.Lock()
		defer mu.Unlock()
		if all.Locks = append(all.Locks, state.Locks...); err == nil && len(state.Locks) == 0 {
			ended = &state
		}
		return err
	})
	if ended != nil {
		return ended.CommitTS, true, err
	}
	commitTS, decided = all.Outcome()
	return commitTS, decided, err
}
