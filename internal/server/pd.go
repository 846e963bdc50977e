package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/pingcap/kvproto/pkg/keyspacepb"
	"github.com/pingcap/kvproto/pkg/metapb"
	"github.com/pingcap/kvproto/pkg/pdpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/tso"
)

// tikvVersion is the release whose protocol is served. Clients choose features by it.
const tikvVersion = "8.5.0"

// pd is the placement driver's service.
type pd struct {
	pdpb.UnimplementedPDServer
	*Server
	pacing sync.Mutex
}

func unavailable(err error) error { return status.Error(codes.Unavailable, err.Error()) }

func (s *Server) member() *pdpb.Member {
	return &pdpb.Member{Name: "perkv", MemberId: placement.StoreID, ClientUrls: []string{s.scheme + "://" + s.address}}
}

func (s *Server) header() *pdpb.ResponseHeader { return &pdpb.ResponseHeader{ClusterId: s.clusterID} }

func (s *Server) failedHeader(kind pdpb.ErrorType, err error) *pdpb.ResponseHeader {
	return &pdpb.ResponseHeader{ClusterId: s.clusterID, Error: &pdpb.Error{Type: kind, Message: err.Error()}}
}

// checkCluster keeps a client from taking this server for the one that it knew.
func (p *pd) checkCluster(h *pdpb.RequestHeader) error {
	if h.GetClusterId() != p.clusterID {
		return status.Errorf(codes.FailedPrecondition, "mismatch cluster id, need %d but got %d", p.clusterID, h.GetClusterId())
	}
	return nil
}

func (p *pd) GetMembers(context.Context, *pdpb.GetMembersRequest) (*pdpb.GetMembersResponse, error) {
	m := p.member()
	return &pdpb.GetMembersResponse{Header: p.header(), Members: []*pdpb.Member{m}, Leader: m, EtcdLeader: m}, nil
}

func (p *pd) GetClusterInfo(context.Context, *pdpb.GetClusterInfoRequest) (*pdpb.GetClusterInfoResponse, error) {
	return &pdpb.GetClusterInfoResponse{Header: p.header(), ServiceModes: []pdpb.ServiceMode{pdpb.ServiceMode_PD_SVC_MODE}}, nil
}

func (p *pd) Tso(stream pdpb.PD_TsoServer) error {
	for header := p.header(); ; {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = p.checkCluster(req.Header)
		}
		if err != nil {
			return err
		}
		if req.Count == 0 || req.Count > tso.MaxBatch {
			return status.Errorf(codes.InvalidArgument, "a request is for 1 to %d timestamps", tso.MaxBatch)
		}
		p.pace(req.Count)
		ts, err := p.node.Oracle.NextN(tso.Timestamp(req.Count))
		if err != nil {
			return unavailable(err)
		}
		stamp := &pdpb.Timestamp{Physical: int64(ts.Physical()), Logical: int64(ts.Logical())}
		if err := stream.Send(&pdpb.TsoResponse{Header: header, Count: req.Count, Timestamp: stamp}); err != nil {
			return err
		}
	}
}

// pace gives a large batch the time that it takes up. Otherwise a client could
// drive timestamps ahead of the clock, and so expire the locks and history of others.
func (p *pd) pace(count uint32) {
	const large = 1024
	if count >= large {
		p.pacing.Lock()
		defer p.pacing.Unlock()
		time.Sleep(2 * time.Millisecond * time.Duration(count) / tso.MaxBatch)
	}
}

func (p *pd) store() *metapb.Store {
	return &metapb.Store{
		Id: placement.StoreID, Address: p.address, StatusAddress: p.address, PeerAddress: p.address, Version: tikvVersion,
		State: metapb.StoreState_Up, NodeState: metapb.NodeState_Serving, LastHeartbeat: time.Now().UnixNano(),
	}
}

func (p *pd) GetStore(_ context.Context, req *pdpb.GetStoreRequest) (*pdpb.GetStoreResponse, error) {
	if req.StoreId != placement.StoreID {
		// Clients look for these words.
		return &pdpb.GetStoreResponse{Header: p.failedHeader(pdpb.ErrorType_UNKNOWN, fmt.Errorf("invalid store ID %d, not found", req.StoreId))}, nil
	}
	return &pdpb.GetStoreResponse{Header: p.header(), Store: p.store()}, p.checkCluster(req.Header)
}

func (p *pd) GetAllStores(_ context.Context, req *pdpb.GetAllStoresRequest) (*pdpb.GetAllStoresResponse, error) {
	return &pdpb.GetAllStoresResponse{Header: p.header(), Stores: []*metapb.Store{p.store()}}, p.checkCluster(req.Header)
}

func (p *pd) GetGCSafePoint(_ context.Context, req *pdpb.GetGCSafePointRequest) (*pdpb.GetGCSafePointResponse, error) {
	return &pdpb.GetGCSafePointResponse{Header: p.header(), SafePoint: uint64(p.node.Holds.SafePoint())}, p.checkCluster(req.Header)
}

func (p *pd) UpdateGCSafePoint(ctx context.Context, req *pdpb.UpdateGCSafePointRequest) (*pdpb.UpdateGCSafePointResponse, error) {
	if err := p.checkCluster(req.Header); err != nil {
		return nil, err
	}
	var safePoint tso.Timestamp
	err := p.issued(ctx, req.SafePoint)
	if err == nil {
		safePoint, err = p.node.GC.Advance(tso.Timestamp(req.SafePoint))
	}
	if err != nil {
		return &pdpb.UpdateGCSafePointResponse{Header: p.failedHeader(pdpb.ErrorType_INVALID_VALUE, err)}, nil
	}
	return &pdpb.UpdateGCSafePointResponse{Header: p.header(), NewSafePoint: uint64(safePoint)}, nil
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
	if err := p.checkCluster(req.Header); err != nil {
		return nil, err
	}
	holds, name, ts := p.node.Holds, servicePrefix+string(req.ServiceId), tso.Timestamp(req.SafePoint)
	var err error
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
	if err == nil || errors.Is(err, errs.ErrSnapshotTooOld) {
		ts, err = holds.Limit(ts)
	}
	if err != nil {
		return &pdpb.UpdateServiceGCSafePointResponse{Header: p.failedHeader(pdpb.ErrorType_UNKNOWN, err)}, nil
	}
	return &pdpb.UpdateServiceGCSafePointResponse{Header: p.header(), ServiceId: req.ServiceId, TTL: req.TTL, MinSafePoint: uint64(ts)}, nil
}

// keyspaces is there to tell a client of API V2, as it connects, that it cannot.
type keyspaces struct {
	keyspacepb.UnimplementedKeyspaceServer
	*Server
}

func (k *keyspaces) LoadKeyspace(context.Context, *keyspacepb.LoadKeyspaceRequest) (*keyspacepb.LoadKeyspaceResponse, error) {
	return &keyspacepb.LoadKeyspaceResponse{Header: k.failedHeader(pdpb.ErrorType_UNKNOWN, errAPIVersion)}, nil
}
