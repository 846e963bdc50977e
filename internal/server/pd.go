package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/pingcap/kvproto/pkg/metapb"
	"github.com/pingcap/kvproto/pkg/pdpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/replica"
	"github.com/perkv/perkv/internal/tso"
)

// tikvVersion is the release whose protocol is served. Clients choose features by it.
const tikvVersion = "8.5.0"

// pd is the placement driver's service.
type pd struct {
	pdpb.UnimplementedPDServer
	*service
	pacing sync.Mutex
}

func unavailable(err error) error { return status.Error(codes.Unavailable, err.Error()) }

func (s *service) url(n placement.Node) string { return s.scheme + "://" + n.Address }

func (s *service) member(n placement.Node) *pdpb.Member {
	return &pdpb.Member{Name: fmt.Sprint("perkv-", n.ID), MemberId: uint64(n.ID), ClientUrls: []string{s.url(n)}}
}

func (s *service) header() *pdpb.ResponseHeader { return &pdpb.ResponseHeader{ClusterId: s.clusterID} }

func (s *service) failedHeader(kind pdpb.ErrorType, err error) *pdpb.ResponseHeader {
	return &pdpb.ResponseHeader{ClusterId: s.clusterID, Error: &pdpb.Error{Type: kind, Message: err.Error()}}
}

// checkCluster keeps a client from taking this server for the one that it knew.
func (p *pd) checkCluster(h *pdpb.RequestHeader) error {
	if h.GetClusterId() != p.clusterID {
		return status.Errorf(codes.FailedPrecondition, "mismatch cluster id, need %d but got %d", p.clusterID, h.GetClusterId())
	}
	return nil
}

// Clients look for the words "is not leader", and then ask who is.
var (
	errNotPlacement = status.Error(codes.Unavailable, "this node is not leader of placement")
	errNoPlacement  = errors.New("placement has no leader that this node can reach")
)

// lead runs fn on placement's state. It fails the call if this node does not lead placement.
func (p *pd) lead(ctx context.Context, h *pdpb.RequestHeader, fn func(*placement.State) error) error {
	if err := p.checkCluster(h); err != nil {
		return err
	}
	err := p.cluster.Placement(ctx, fn)
	if _, notLeader := errors.AsType[*replica.NotLeaderError](err); notLeader {
		return errNotPlacement
	} else if err != nil {
		return unavailable(err)
	}
	return nil
}

// placementLeader waits out an election, since clients that are told of no leader wait far longer.
func (s *service) placementLeader(ctx context.Context) (region.NodeID, error) {
	const tries, pause = 160, 5 * time.Millisecond
	for try := 0; try < tries && ctx.Err() == nil; try++ {
		if _, leader := s.cluster.Members(); leader != 0 {
			return leader, nil
		}
		time.Sleep(pause)
	}
	return 0, unavailable(errNoPlacement)
}

func (p *pd) GetMembers(ctx context.Context, _ *pdpb.GetMembersRequest) (*pdpb.GetMembersResponse, error) {
	leader, err := p.placementLeader(ctx)
	resp := &pdpb.GetMembersResponse{Header: p.header()}
	for _, n := range p.members() {
		m := p.member(n)
		if resp.Members = append(resp.Members, m); n.ID == leader {
			resp.Leader, resp.EtcdLeader = m, m
		}
	}
	if err == nil && resp.Leader == nil {
		err = unavailable(errNoPlacement)
	}
	return resp, err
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
		if err != nil {
			return err
		}
		if req.Count == 0 || req.Count > tso.MaxBatch {
			return status.Errorf(codes.InvalidArgument, "a request is for 1 to %d timestamps", tso.MaxBatch)
		}
		p.pace(req.Count)
		var ts tso.Timestamp
		err = p.lead(stream.Context(), req.Header, func(s *placement.State) (err error) {
			ts, err = s.Oracle.NextN(tso.Timestamp(req.Count))
			return err
		})
		if err != nil {
			return err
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

func (p *pd) store(n placement.Node) *metapb.Store {
	store := &metapb.Store{
		Id: uint64(n.ID), Address: n.Address, StatusAddress: n.Address, PeerAddress: n.Address, Version: tikvVersion,
		State: metapb.StoreState_Up, NodeState: metapb.NodeState_Serving,
	}
	switch n.Phase {
	case placement.Leaving:
		store.State, store.NodeState = metapb.StoreState_Offline, metapb.NodeState_Removing
	case placement.Removed:
		store.State, store.NodeState = metapb.StoreState_Tombstone, metapb.NodeState_Removed
	}
	if p.cluster.Alive(n.ID) {
		store.LastHeartbeat = time.Now().UnixNano()
	}
	return store
}

func (p *pd) GetStore(ctx context.Context, req *pdpb.GetStoreRequest) (*pdpb.GetStoreResponse, error) {
	resp := &pdpb.GetStoreResponse{Header: p.header()}
	return resp, p.lead(ctx, req.Header, func(s *placement.State) error {
		if n := s.Map().Node(region.NodeID(req.StoreId)); n.ID != 0 {
			resp.Store = p.store(n)
		} else { // clients look for these words
			resp.Header = p.failedHeader(pdpb.ErrorType_UNKNOWN, fmt.Errorf("invalid store ID %d, not found", req.StoreId))
		}
		return nil
	})
}

func (p *pd) GetAllStores(ctx context.Context, req *pdpb.GetAllStoresRequest) (*pdpb.GetAllStoresResponse, error) {
	resp := &pdpb.GetAllStoresResponse{Header: p.header()}
	return resp, p.lead(ctx, req.Header, func(s *placement.State) error {
		for _, n := range s.Map().Nodes() {
			if n.Phase != placement.Joining && (n.Phase != placement.Removed || !req.ExcludeTombstoneStores) {
				resp.Stores = append(resp.Stores, p.store(n))
			}
		}
		return nil
	})
}
