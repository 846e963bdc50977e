package cluster

import (
	"context"
	"time"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/replica"
	"github.com/perkv/perkv/internal/tso"
)

// Each node collects its own replicas, as far as placement permits.

// follow takes placement's word on history. Answers can arrive out of order.
func (m *member) follow(h gc.Horizon) {
	m.following.Lock()
	defer m.following.Unlock()
	h.Resolved = max(h.Resolved, m.horizon.Resolved)
	m.horizon = h
	m.local.Holds.Follow(h)
	m.local.Store.RaiseSafePoint(h.SafePoint)
}

var callPermit = call[tso.Timestamp, gc.Horizon]("Permit")

// Permit implements [gc.Cluster].
func (m *member) Permit(ctx context.Context, atLeast tso.Timestamp) error {
	const resolveTicks = 6000
	h, err := callPermit.onPlacement(ctx, m, resolveTicks, atLeast)
	if err == nil {
		m.follow(h)
	}
	return err
}

// Settled implements [gc.Cluster].
func (m *member) Settled(ctx context.Context, step func() error) error {
	return m.host.Settled(ctx, step)
}

func (r *reign) horizon() (gc.Horizon, error) {
	oldest, err := r.Holds.Limit(0)
	return gc.Horizon{Oldest: oldest, SafePoint: r.Holds.Stored(), Resolved: tso.Timestamp(r.resolved.Load()), Retention: r.Holds.Retention()}, err
}

// permit moves the safe point for a node that has garbage from atLeast on, and
// resolves the locks below it. One round serves all the nodes that ask about then.
func (m *member) permit(ctx context.Context, _ region.NodeID, atLeast *tso.Timestamp) (h gc.Horizon, err error) {
	var r *reign
	if err := m.reign(ctx, func(current *reign) error { r = current; return nil }); err != nil {
		return h, err
	}
	select {
	case r.resolving <- struct{}{}:
		defer func() { <-r.resolving }()
	case <-ctx.Done():
		return h, ctx.Err()
	}
	// The locks are resolved outside the tenure, which could not otherwise be handed over meanwhile.
	inTenure := func(fn func() error) error {
		return m.reign(ctx, func(current *reign) error {
			if current != r {
				return &replica.NotLeaderError{}
			}
			return fn()
		})
	}
	if *atLeast == 0 || time.Since(r.resolvedAt) >= gc.Interval(r.Holds.Retention())/2 {
		var safePoint tso.Timestamp
		if err := inTenure(func() (err error) { safePoint, err = r.Holds.Advance(*atLeast); return err }); err != nil {
			return h, err
		}
		if uint64(safePoint) > r.resolved.Load() && safePoint >= *atLeast {
			if err := m.client().Recover(ctx, safePoint-1); err != nil {
				return h, errs.Determined(err)
			}
			r.resolvedAt = time.Now()
			r.resolved.Store(uint64(safePoint))
		}
	}
	return h, inTenure(func() (err error) { h, err = r.horizon(); return err })
}
