package server

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/check"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/wire"
)

// A replier takes one of a call's replies, and returns false if no more are wanted.
type replier = func(*wire.AdminReply) bool

func (s *service) admin(w http.ResponseWriter, r *http.Request) {
	var req wire.AdminRequest
	if err := errors.Join(json.NewDecoder(r.Body).Decode(&req), mvcc.CheckSize(req.Key, nil)); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	answer := s.route
	if req.Here {
		answer = s.answerHere
	}
	err := answer(r.Context(), r.PathValue("call"), req, func(reply *wire.AdminReply) bool {
		err := writeJSON(w, reply)
		if err == nil && reply.Check != nil {
			err = http.NewResponseController(w).Flush() // it shows progress
		}
		return err == nil
	})
	last := wire.AdminReply{Done: true}
	switch {
	case errors.Is(err, errNoSuchCall):
		http.NotFound(w, r)
		return
	case err != nil:
		last.Error = wire.ErrorText(elsewhere(err))
	}
	_ = writeJSON(w, last) // the client notices a reply that is not Done
}

var errNoSuchCall = errors.New("no such call")

// answerHere does this node's part of a call.
func (s *service) answerHere(ctx context.Context, call string, req wire.AdminRequest, reply replier) error {
	local := backend.Local{Node: s.node}
	switch call {
	case wire.AdminStatus:
		status, err := local.Status(ctx)
		if err == nil {
			reply(&wire.AdminReply{Status: &status})
		}
		return err
	case wire.AdminCollect:
		return local.Collect(ctx)
	case wire.AdminHold:
		return s.cluster.Placement(ctx, func(p *placement.State) error { return p.Holds.Hold(req.Name, req.TS, req.TTL) })
	case wire.AdminReleaseHold:
		return s.cluster.Placement(ctx, func(p *placement.State) error { return p.Holds.Drop(req.Name) })
	case wire.AdminRemoveNode:
		return s.cluster.Placement(ctx, func(p *placement.State) error { return p.Drain(region.NodeID(req.Node), s.cluster.Alive) })
	case wire.AdminInspect, wire.AdminHistory, wire.AdminExplore:
		return s.answerAboutKey(ctx, call, req, reply)
	case wire.AdminCheck:
		return local.Check(ctx, within(req.Spans, s.cluster.Held()), func(report check.Report) bool {
			for i := range report.Problems {
				report.Problems[i].Node = s.address
			}
			return reply(&wire.AdminReply{Check: &report})
		})
	case wire.AdminLocks:
		locks, err := local.Locks(ctx, within(req.Spans, s.cluster.Led()), req.Limit)
		if err == nil {
			reply(&wire.AdminReply{Locks: &locks})
		}
		return err
	}
	return errNoSuchCall
}

// answerAboutKey does not stay in the key's region, which a slow client would keep
// from changing. Each reply is confirmed instead.
func (s *service) answerAboutKey(ctx context.Context, call string, req wire.AdminRequest, reply replier) error {
	v, err := s.cluster.Enter(ctx, region.ID(req.Region))
	if err != nil {
		return err
	}
	if err := v.EndRead(ctx, nil); err != nil {
		return err
	}
	if !v.Region.Span.Contains(req.Key) {
		return wire.ErrElsewhere
	}
	confirmed := func(r *wire.AdminReply) bool { return v.Confirm(ctx) == nil && reply(r) }
	switch call {
	case wire.AdminHistory:
		err = backend.Local{Node: s.node}.History(ctx, req.Key, func(v backend.Version) bool { return confirmed(&wire.AdminReply{Version: &v}) })
	case wire.AdminExplore:
		err = s.exploreHere(ctx, req, confirmed)
	case wire.AdminInspect:
		var records store.Records
		if records, err = s.node.Store.Inspect(ctx, req.Key); err == nil {
			confirmed(&wire.AdminReply{Records: &records})
		}
	}
	return errors.Join(v.Confirm(ctx), err)
}

// within returns the parts of some spans that lie in some regions.
func within(spans []span.Span, regions []*region.Descriptor) (parts []span.Span) {
	spans = span.Merge(slices.Clone(spans))
	for _, r := range regions {
		for i := span.Search(spans, r.Span.Start); i < len(spans) && spans[i].Overlaps(r.Span); i++ {
			parts = append(parts, spans[i].Intersect(r.Span))
		}
	}
	return span.Merge(parts)
}
