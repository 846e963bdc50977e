package store

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/metrics"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// Prewrite runs [mvcc.Prewrite].
func (s *Store) Prewrite(ctx context.Context, req *mvcc.PrewriteRequest) (result mvcc.PrewriteResult, err error) {
	defer s.meter.took(metrics.Prewrite, time.Now())
	keys, adds, err := s.admit(req)
	if err != nil {
		return result, err
	}
	fresh := false // not the repeat of a request
	err = s.run(ctx, keys, func(x *exec) (mods []codec.Mod, err error) {
		x.adds = adds
		result, mods, err = mvcc.Prewrite(x.view, req, func() (tso.Timestamp, error) {
			return x.publish(keys, s.flights.afterReads)
		})
		if tooOld := s.checkSafe(req.StartTS); tooOld != nil {
			return nil, tooOld // the records that would have refused it may be gone
		}
		fresh = len(mods) > 0
		return mods, err
	})
	if s.meter.refused(err); err == nil && fresh && result.CommitTS != 0 {
		s.meter.commits[metrics.OnePhase].Add(1)
	}
	return result, err
}

// admit checks a prewrite, and returns its keys and the bytes that it adds.
func (s *Store) admit(req *mvcc.PrewriteRequest) (keys [][]byte, adds int, err error) {
	if err := req.Check(); err != nil {
		return nil, 0, err
	}
	keys = make([][]byte, len(req.Mutations))
	for i := range req.Mutations {
		m := &req.Mutations[i]
		if keys[i] = m.Key; m.Op == mvcc.OpPut || m.Op == mvcc.OpInsert {
			adds += len(m.Key) + len(m.Value)
		}
		if m.Op.MustNotExist() {
			s.flights.observe(req.StartTS) // it is a read
		}
	}
	return keys, adds, nil
}

// Commit runs [mvcc.Commit].
//
// The disk shows a batch before it is durable, and nothing in memory keeps
// readers from a spilled lock's key. So a primary goes ahead of such keys.
func (s *Store) Commit(ctx context.Context, keys [][]byte, startTS, commitTS tso.Timestamp) error {
	defer s.meter.took(metrics.Commit, time.Now())
	var primary *codec.Lock
	ahead := false
	err := s.run(ctx, keys, func(x *exec) ([]codec.Mod, error) {
		mods, err := mvcc.Commit(x.view, keys, startTS, commitTS)
		if _, pushed := errors.AsType[*mvcc.CommitTSExpiredError](err); pushed {
			s.overtaken.add(startTS)
		}
		if err != nil {
			return mods, err
		}
		primary = x.locks.primaryAmong(keys, startTS)
		if ahead = primary != nil && x.locks.spilling && len(keys) > 1; ahead {
			return mvcc.Commit(x.view, [][]byte{primary.Primary}, startTS, commitTS)
		}
		return mods, nil
	})
	if err != nil || primary == nil {
		return err
	}
	mode := metrics.TwoPhase
	if primary.Async {
		mode = metrics.Async
	}
	if s.meter.commits[mode].Add(1); ahead {
		// The transaction has committed. Whoever meets a lock that this leaves rolls it forward.
		_ = s.run(ctx, keys, func(x *exec) ([]codec.Mod, error) { return mvcc.Commit(x.view, keys, startTS, commitTS) })
	}
	return nil
}

// primaryAmong returns a transaction's primary lock, if it is on one of keys.
func (s *lockState) primaryAmong(keys [][]byte, startTS tso.Timestamp) *codec.Lock {
	for _, key := range keys {
		if own := s.get(key).HeldBy(startTS); own != nil && bytes.Equal(own.Primary, key) {
			return own
		}
	}
	return nil
}

// Rollback runs [mvcc.Rollback].
func (s *Store) Rollback(ctx context.Context, keys [][]byte, startTS tso.Timestamp) error {
	defer s.meter.took(metrics.Rollback, time.Now())
	return s.run(ctx, keys, func(x *exec) ([]codec.Mod, error) { return mvcc.Rollback(x.view, keys, startTS) })
}

// The next three commands may write a protected Rollback. They raise max_ts so
// that no commit timestamp worked out later can land on it.

// Cleanup runs [mvcc.Cleanup].
func (s *Store) Cleanup(ctx context.Context, key []byte, startTS, now tso.Timestamp) error {
	defer s.meter.took(metrics.Cleanup, time.Now())
	s.flights.observe(startTS)
	return s.run(ctx, [][]byte{key}, func(x *exec) ([]codec.Mod, error) { return mvcc.Cleanup(x.view, key, startTS, now) })
}

// CheckStatus runs [mvcc.CheckStatus].
func (s *Store) CheckStatus(ctx context.Context, req *mvcc.StatusRequest) (status mvcc.Status, err error) {
	defer s.meter.took(metrics.CheckStatus, time.Now())
	s.flights.observe(req.StartTS)
	s.flights.observe(req.CallerTS)
	s.flights.observe(req.Now)
	err = s.run(ctx, [][]byte{req.Primary}, func(x *exec) (mods []codec.Mod, err error) {
		status, mods, err = mvcc.CheckStatus(x.view, req)
		if status.Action == mvcc.Pushed && len(mods) > 0 && s.overtaken.has(req.StartTS) {
			patient := *req
			patient.CallerTS = 0
			status, mods, err = mvcc.CheckStatus(x.view, &patient)
		}
		return mods, err
	})
	return status, err
}

// CheckSecondaries runs [mvcc.CheckSecondaries].
func (s *Store) CheckSecondaries(ctx context.Context, keys [][]byte, startTS tso.Timestamp) (state mvcc.Secondaries, err error) {
	defer s.meter.took(metrics.CheckSecondaries, time.Now())
	s.flights.observe(startTS)
	err = s.run(ctx, keys, func(x *exec) (mods []codec.Mod, err error) {
		state, mods, err = mvcc.CheckSecondaries(x.view, keys, startTS)
		return mods, err
	})
	return state, err
}

// Heartbeat runs [mvcc.Heartbeat].
func (s *Store) Heartbeat(ctx context.Context, req *mvcc.HeartbeatRequest) (ttl uint64, err error) {
	defer s.meter.took(metrics.Heartbeat, time.Now())
	err = s.run(ctx, [][]byte{req.Primary}, func(x *exec) (mods []codec.Mod, err error) {
		ttl, mods, err = mvcc.Heartbeat(x.view, req)
		return mods, err
	})
	return ttl, err
}

// Resolve settles the transactions' stored locks in a span. Each batch is
// atomic, and the whole is not.
func (s *Store) Resolve(ctx context.Context, in span.Span, outcomes mvcc.Outcomes) error {
	defer s.meter.took(metrics.Resolve, time.Now())
	return s.sweep(in, outcomes.Concerns, func(keys [][]byte) error {
		return s.run(ctx, keys, func(x *exec) ([]codec.Mod, error) { return mvcc.Resolve(x.view, keys, outcomes) })
	})
}

// Unlock runs [mvcc.Unlock]. At [tso.Max] it also ends the transaction's waits
// for the keys, which a remote client has no other way to cancel.
func (s *Store) Unlock(ctx context.Context, keys [][]byte, startTS, forUpdateTS tso.Timestamp) error {
	defer s.meter.took(metrics.Unlock, time.Now())
	return s.run(ctx, keys, func(x *exec) ([]codec.Mod, error) {
		if forUpdateTS == tso.Max && s.waits.Len() > 0 {
			s.dismiss(startTS, keys)
		}
		return mvcc.Unlock(x.view, keys, startTS, forUpdateTS)
	})
}

// UnlockSpan is Unlock for whatever the transaction holds in a span.
func (s *Store) UnlockSpan(ctx context.Context, in span.Span, startTS, forUpdateTS tso.Timestamp) error {
	held := func(e *codec.LockEntry) bool { return e.HeldBy(startTS) != nil }
	for keys := range slices.Chunk(s.reserved.keys(in, held), sweepKeys) {
		if err := s.Unlock(ctx, keys, startTS, forUpdateTS); err != nil {
			return err
		}
	}
	return s.sweep(in, held, func(keys [][]byte) error { return s.Unlock(ctx, keys, startTS, forUpdateTS) })
}

// A sweep takes this many locks, or bytes of them, to a batch.
const (
	sweepKeys  = 2048
	sweepBytes = 1 << 20
)

// sweep gives command the keys of the matching stored locks, batch by batch. It
// takes no latches, so the command must read each lock again.
func (s *Store) sweep(in span.Span, match func(*codec.LockEntry) bool, command func(keys [][]byte) error) error {
	if err := s.Err(); err != nil {
		return err
	}
	for more := true; more; {
		var keys [][]byte
		size := 0
		more = false
		v := s.view(forRanges)
		err := v.Locks(in, false, func(key []byte, entry *codec.LockEntry) bool {
			if match(entry) {
				keys = append(keys, bytes.Clone(key))
				size += len(key) + len(entry.Holders[0].Short)
				more = len(keys) == sweepKeys || size >= sweepBytes
			}
			return !more
		})
		if v.release(); err != nil || len(keys) == 0 {
			return err
		}
		if err := command(keys); err != nil {
			return err
		}
		_, in = in.Cut(keys[len(keys)-1], false)
	}
	return nil
}
