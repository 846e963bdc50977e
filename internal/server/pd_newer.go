package server

import (
	"math"

	"github.com/pingcap/kvproto/pkg/pdpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/perkv/perkv/internal/wire"
)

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
