package backend

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/lockwait"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// MaxLocks is the most keys that Locks lists.
const MaxLocks = 10_000

// Locks is as in package perkv.
type Locks struct {
	Held  []HeldLock
	More  bool
	Waits []lockwait.Wait
}

// A HeldLock is as in package perkv.
type HeldLock struct {
	Key     []byte
	Kind    codec.Kind
	Shared  bool
	Primary []byte
	StartTS tso.Timestamp
	Age     time.Duration
}

// Locks implements [Backend].
func (l Local) Locks(ctx context.Context, spans []span.Span, limit int) (found Locks, err error) {
	now, err := l.Now(ctx)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return found, err
	}
	spans, limit = span.Merge(slices.Clone(spans)), min(max(limit, 0), MaxLocks)
	for _, in := range spans {
		locks, err := l.Store.ScanLocks(ctx, in, tso.Max, limit+1)
		if err != nil {
			return Locks{}, err
		}
		for _, locked := range locks[:min(len(locks), limit)] {
			for _, holder := range locked.Entry.Holders {
				found.Held = append(found.Held, HeldLock{
					Key: locked.Key, Kind: holder.Kind, Shared: locked.Entry.Shared, Primary: bytes.Clone(holder.Primary),
					StartTS: holder.StartTS, Age: max(now.Time().Sub(holder.StartTS.Time()), 0),
				})
			}
		}
		if limit -= len(locks); limit < 0 {
			found.More = true
			break
		}
	}
	found.Waits = slices.DeleteFunc(l.Store.Waits(), func(w lockwait.Wait) bool { return !span.AnyContains(spans, w.Key) })
	slices.SortFunc(found.Waits, func(a, b lockwait.Wait) int { return cmp.Or(bytes.Compare(a.Key, b.Key), cmp.Compare(a.Txn, b.Txn)) })
	return found, nil
}

// Add merges in another node's, and keeps the first keys up to a limit.
func (l *Locks) Add(o *Locks, limit int) {
	l.Held, l.Waits, l.More = append(l.Held, o.Held...), append(l.Waits, o.Waits...), l.More || o.More
	slices.SortStableFunc(l.Held, func(a, b HeldLock) int { return bytes.Compare(a.Key, b.Key) })
	slices.SortStableFunc(l.Waits, func(a, b lockwait.Wait) int { return bytes.Compare(a.Key, b.Key) })
	for i, keys := 0, 0; i < len(l.Held); i++ {
		if i == 0 || !bytes.Equal(l.Held[i].Key, l.Held[i-1].Key) {
			if keys++; keys > min(limit, MaxLocks) {
				l.Held, l.More = l.Held[:i], true
			}
		}
	}
}
