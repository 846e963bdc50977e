package cluster

import (
	"context"
	"log/slog"

	"github.com/perkv/perkv/internal/region"
)

const (
	// sizeTicks is how often regions are measured.
	sizeTicks = 20
	// sizeLooks is how many times a region is measured after a write, since sizes lag until a flush.
	sizeLooks = 8
)

// A sizer splits the regions that have grown too large.
type sizer struct {
	node  Node
	limit int64
	log   *slog.Logger
	seen  map[region.ID]sighting
}

type sighting struct {
	version, writes uint64
	// quiet counts the looks since either changed.
	quiet int
}

// look is given the regions that the node leads, and a count that changes when one is written.
func (s *sizer) look(ctx context.Context, led []*region.Status, writes func(*region.Status) uint64) {
	seen := make(map[region.ID]sighting, len(led))
	for _, r := range led {
		now := sighting{version: r.Version, writes: writes(r)}
		if last, known := s.seen[r.ID]; known && last.version == now.version && last.writes == now.writes {
			now.quiet = last.quiet + 1
		}
		if seen[r.ID] = now; now.quiet < sizeLooks {
			if err := s.halve(ctx, *r); err != nil && ctx.Err() == nil && !Transient(err) {
				s.log.Error("cannot split a region", "region", r.ID, "error", err)
			}
		}
	}
	s.seen = seen
}

// halve splits a region until no part is too large that can be divided.
func (s *sizer) halve(ctx context.Context, r region.Status) error {
	e := s.node.Local().Engine
	if size, err := e.Measure(r.Span); err != nil || size <= s.limit {
		return err
	}
	middle, err := e.Middle(ctx, r.Span)
	if err != nil || middle == nil {
		return err
	}
	parts, err := s.node.Split(ctx, r, [][]byte{middle})
	for i := 0; i < len(parts) && err == nil; i++ {
		r.Descriptor = parts[i]
		err = s.halve(ctx, r)
	}
	return err
}
