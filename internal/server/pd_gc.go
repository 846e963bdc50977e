package server

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/pingcap/kvproto/pkg/pdpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/wire"
)

func (p *pd) GetGCSafePoint(ctx context.Context, req *pdpb.GetGCSafePointRequest) (*pdpb.GetGCSafePointResponse, error) {
	resp := &pdpb.GetGCSafePointResponse{Header: p.header()}
	return resp, p.lead(ctx, req.Header, func(s *placement.State) error {
		resp.SafePoint = uint64(s.Holds.Stored())
		return nil
	})
}

// UpdateGCSafePoint is for a client that runs its own GC. It raises the safe point
// whatever the retention, as far as the holds allow. The next round does the collecting.
func (p *pd) UpdateGCSafePoint(ctx context.Context, req *pdpb.UpdateGCSafePointRequest) (*pdpb.UpdateGCSafePointResponse, error) {
	resp := &pdpb.UpdateGCSafePointResponse{Header: p.header()}
	return resp, p.lead(ctx, req.Header, func(s *placement.State) error {
		if err := p.issued(ctx, req.SafePoint); err != nil {
			resp.Header = p.failedHeader(pdpb.ErrorType_INVALID_VALUE, err)
			return nil
		}
		s.Holds.Request(tso.Timestamp(req.SafePoint))
		safePoint, err := s.Holds.Advance(0)
		p.node.Store.RaiseSafePoint(safePoint) // other nodes hear of it within a second
		resp.NewSafePoint = uint64(safePoint)
		return err
	})
}

const (
	// gcWorker is the service of a client that runs GC. It holds nothing, or the
	// disk would fill once that client had gone: it only asks how far it may go.
	gcWorker = "gc_worker"
	// servicePrefix keeps services' holds apart from those that users name.
	servicePrefix = "service/"
)

// UpdateServiceGCSafePoint answers with where history will end at the latest. If
// that is above the requested hold, the hold came too late.
func (p *pd) UpdateServiceGCSafePoint(ctx context.Context, req *pdpb.UpdateServiceGCSafePointRequest) (*pdpb.UpdateServiceGCSafePointResponse, error) {
	resp := &pdpb.UpdateServiceGCSafePointResponse{Header: p.header(), ServiceId: req.ServiceId, TTL: req.TTL}
	return resp, p.lead(ctx, req.Header, func(s *placement.State) error {
		oldest, err := p.holdForService(ctx, s.Holds, req)
		if resp.MinSafePoint = uint64(oldest); err != nil {
			resp.Header = p.failedHeader(pdpb.ErrorType_UNKNOWN, err)
		}
		return nil
	})
}

func (p *pd) holdForService(ctx context.Context, holds *gc.Holds, req *pdpb.UpdateServiceGCSafePointRequest) (_ tso.Timestamp, err error) {
	name, ts := servicePrefix+string(req.ServiceId), tso.Timestamp(req.SafePoint)
	if req.TTL > 0 {
		err = p.issued(ctx, exceptLatest(req.SafePoint))
	}
	switch {
	case err != nil, string(req.ServiceId) == gcWorker:
	case req.TTL <= 0:
		err = holds.Drop(name)
	default:
		err = holds.Hold(name, ts, time.Duration(min(req.TTL, math.MaxInt64/int64(time.Second)))*time.Second)
	}
	if err != nil && !errors.Is(err, errs.ErrSnapshotTooOld) {
		return 0, err
	}
	return holds.Limit(ts)
}

// newerCalls is given every call that no service has. It serves two that the
// newest clients make, in terms of the calls that they replace.
func (p *pd) newerCalls(_ any, stream grpc.ServerStream) error {
	ctx := stream.Context()
	method, _ := grpc.Method(ctx)
	if method != wire.GetGCState && method != wire.AdvanceTxnSafePoint {
		return status.Errorf(codes.Unimplemented, "perkv does not serve %s", method)
	}
	req := new(pdpb.GetGCSafePointRequest)
	if err := stream.RecvMsg(req); err != nil {
		return err
	}
	inForce, err := p.GetGCSafePoint(ctx, req)
	if err != nil {
		return err
	}
	if method == wire.GetGCState {
		return stream.SendMsg(wire.GCStateResponse(inForce.Header, inForce.SafePoint))
	}
	// Nothing moves until the client has resolved locks and calls UpdateGCSafePoint.
	limit, err := p.UpdateServiceGCSafePoint(ctx, &pdpb.UpdateServiceGCSafePointRequest{
		Header: req.Header, ServiceId: []byte(gcWorker), TTL: math.MaxInt64, SafePoint: wire.AdvanceTarget(req),
	})
	if err != nil {
		return err
	}
	return stream.SendMsg(wire.AdvanceResponse(limit.Header, inForce.SafePoint, limit.MinSafePoint))
}
