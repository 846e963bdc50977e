package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/perkv/perkv/internal/check"
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

// Local is the [Backend] of a node in this process.
type Local struct{ *node.Node }

// Err implements [Backend].
func (l Local) Err() error { return l.Store.Err() }

// Inspect implements [Backend].
func (l Local) Inspect(ctx context.Context, key []byte) (store.Records, error) {
	return l.Store.Inspect(ctx, key)
}

// Check implements [Backend].
func (l Local) Check(ctx context.Context, spans []span.Span, yield func(check.Report) bool) error {
	return check.Run(ctx, l.Engine, spans, yield)
}

// Collect implements [Backend].
func (l Local) Collect(ctx context.Context) error { return l.GC.Collect(ctx) }

// Hold implements [Backend].
func (l Local) Hold(_ context.Context, name string, ts tso.Timestamp, ttl time.Duration) error {
	return l.Holds.Hold(name, ts, ttl)
}

// ReleaseHold implements [Backend].
func (l Local) ReleaseHold(_ context.Context, name string) error { return l.Holds.Drop(name) }

// RemoveNode implements [Backend].
func (Local) RemoveNode(context.Context, uint64) error {
	return fmt.Errorf("%w: a directory has no nodes", errors.ErrUnsupported)
}

// Status implements [Backend].
func (l Local) Status(ctx context.Context) (Status, error) {
	s := Status{Regions: 1, MinReplicas: 1, Memory: l.Store.Memory(), Retention: l.Holds.Retention(), SafePoint: l.Holds.SafePoint()}
	if s.Metrics = l.Metrics(); l.GC != nil {
		s.GC = l.GC.Stats()
	}
	var err error
	s.DiskBytes, err = l.Engine.DiskUsage()
	return s, cmp.Or(ctx.Err(), err)
}

// History implements [Backend].
func (l Local) History(ctx context.Context, key []byte, yield func(Version) bool) error {
	const pageRows, pageBytes = 256, 1 << 20
	pin, oldest, err := l.Holds.EnterOldest(ctx)
	if err != nil {
		return err
	}
	defer pin.Release()
	ts, err := l.Now(ctx)
	if err != nil {
		return err
	}
	for {
		page, err := l.Store.History(ctx, key, ts, pageRows, pageBytes)
		if err := cmp.Or(ctx.Err(), err); err != nil || len(page) == 0 {
			return err
		}
		for _, v := range page {
			version := Version{CommitTS: v.CommitTS, Value: v.Short, Deleted: v.Kind == codec.KindDelete}
			if v.Long != nil {
				version.Value = v.Long
			}
			// The first version at or below oldest is the last that can be seen, if it has a value.
			last := v.CommitTS <= oldest
			if last && version.Deleted || !yield(version) || last {
				return nil
			}
			ts = v.CommitTS - 1
		}
	}
}
