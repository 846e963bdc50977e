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

// A snapshot is a read timestamp, with what has been learned of the locks met at it.
type snapshot struct {
	ts     tso.Timestamp
	passed *mvcc.Verdicts // replaced and never changed, since requests share it
}

// pass lets later reads ignore a transaction's locks.
func (s *snapshot) pass(startTS tso.Timestamp) {
	passed := &mvcc.Verdicts{Invisible: []tso.Timestamp{startTS}}
	if s.passed != nil {
		passed.Invisible = append(passed.Invisible, s.passed.Invisible...)
	}
	s.passed = passed
}

func (t *Txn) readAt(s *snapshot) mvcc.Read {
	r := mvcc.Read{TS: s.ts}
	if local := t.client.local; local != nil {
		r.Judge, r.Provisional = local, t.managed && t.w != nil
	} else if s.passed != nil {
		r.Judge = s.passed
	}
	return r
}

// snapshot returns what the next read should see.
func (t *Txn) snapshot() (*snapshot, error) {
	if t.level != ReadCommitted {
		return &t.snap, nil
	}
	ts, err := t.client.now(t.ctx)
	return t.snapshotAt(ts), err
}

func (t *Txn) snapshotAt(ts tso.Timestamp) *snapshot {
	s := &snapshot{ts: ts}
	if t.client.local == nil {
		s.pass(t.startTS)
	}
	return s
}

// tracksReads reports whether reads must be recorded: for validation, or so
// that a lock is not forced over a change to something already read.
func (t *Txn) tracksReads() bool {
	return t.w != nil && (t.level == Serializable || t.level == SnapshotIsolation && (t.w.pessimistic || t.w.rerun != nil))
}

// Get returns a key's value, or errs.ErrNotFound.
func (t *Txn) Get(key []byte) ([]byte, error) {
	if err := t.check(key, nil); err != nil {
		return nil, err
	}
	if t.w != nil {
		if value, found, err := t.own(key); found || err != nil {
			return present(bytes.Clone(value), err)
		}
	}
	value, err := t.committed(key)
	if t.tracksReads() {
		t.w.reads.addKey(key)
	}
	return present(value, err)
}

func present(value []byte, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	if value == nil {
		return nil, errs.ErrNotFound
	}
	return value, nil
}

// own returns what the transaction itself has made of a key, if anything.
func (t *Txn) own(key []byte) (value []byte, found bool, err error) {
	if m, found := t.w.buffer.get(key); found {
		return m.Value, true, nil
	}
	return t.flushed(key)
}

// committed reads a key from the snapshot.
func (t *Txn) committed(key []byte) ([]byte, error) {
	s, err := t.snapshot()
	if err != nil {
		return nil, err
	}
	for wait := (backoff{}); ; {
		value, err := t.client.store.Get(t.ctx, t.readAt(s), key)
		if err == nil {
			t.provisional = t.provisional || value.Provisional
			return value.Data, nil
		}
		blocked, ok := errors.AsType[*mvcc.LockedError](err)
		if !ok {
			return nil, notCommitted(err)
		}
		if err := t.readPast(s, blocked.Locks, &wait, nil); err != nil {
			return nil, err
		}
	}
}

// BatchGet returns the values of those keys that exist.
func (t *Txn) BatchGet(keys [][]byte) (map[string][]byte, error) {
	if err := t.usable(); err != nil {
		return nil, err
	}
	values := make(map[string][]byte, len(keys))
	rest := make([][]byte, 0, len(keys))
	for _, key := range keys {
		if err := t.check(key, nil); err != nil {
			return nil, err
		}
		if t.w != nil {
			if value, found, err := t.own(key); err != nil {
				return nil, err
			} else if found {
				if value != nil {
					values[string(key)] = bytes.Clone(value)
				}
				continue
			}
		}
		if rest = append(rest, key); t.tracksReads() {
			t.w.reads.addKey(key)
		}
	}
	s, err := t.snapshot()
	if err != nil {
		return nil, err
	}
	rows, err := t.batchGet(s, rest, false, nil)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		values[string(row.Key)] = row.Data
	}
	return values, nil
}

// batchGet reads keys from a snapshot, in no particular order. It may reorder keys.
func (t *Txn) batchGet(s *snapshot, keys [][]byte, needCommitTS bool, yield yieldRule) ([]mvcc.Row, error) {
	var found []mvcc.Row
	var mu sync.Mutex
	for wait := (backoff{}); len(keys) > 0; {
		var blocked []mvcc.KeyLock
		r := t.readAt(s)
		r.NeedCommitTS = needCommitTS
		get := func(ctx context.Context, keys [][]byte) error {
			rows, provisional, err := t.client.store.BatchGet(ctx, r, keys)
			mu.Lock()
			defer mu.Unlock()
			t.provisional = t.provisional || provisional
			blocked = append(blocked, blockers(rows)...)
			if rows = slices.DeleteFunc(rows, isBlocked); found != nil {
				rows = append(found, rows...)
			}
			found = rows
			return err
		}
		var err error
		if t.client.local != nil {
			err = get(t.ctx, keys)
		} else {
			slices.SortFunc(keys, bytes.Compare)
			err = eachBatch(t.ctx, t.client, keys, get)
		}
		if err != nil || len(blocked) == 0 {
			return found, notCommitted(err)
		}
		if err := t.readPast(s, blocked, &wait, yield); err != nil {
			return nil, err
		}
		keys = keys[:0]
		for _, l := range blocked {
			keys = append(keys, l.Key)
		}
	}
	return found, nil
}

func isBlocked(row mvcc.Row) bool { return row.Blocker != nil }

func blockers(rows []mvcc.Row) (locks []mvcc.KeyLock) {
	for i := range rows {
		if row := &rows[i]; row.Blocker != nil {
			locks = append(locks, mvcc.KeyLock{Key: row.Key, Entry: row.Blocker})
		}
	}
	return locks
}

// A yieldRule says when a live lock is a conflict, and not something to wait for.
type yieldRule func(obstacle) error

// readPast makes the locks that blocked a read go away, or waits a while for them.
func (t *Txn) readPast(s *snapshot, locks []mvcc.KeyLock, wait *backoff, yield yieldRule) error {
	live, err := t.client.resolve(t.ctx, locks, s.ts)
	if err != nil {
		return err
	}
	stuck := false
	for _, o := range live {
		if o.pushed {
			s.pass(o.lock.StartTS)
			continue
		}
		if stuck = true; yield != nil {
			if err := yield(o); err != nil {
				return err
			}
		}
	}
	if stuck {
		return wait.sleep(t.ctx)
	}
	return nil
}
