package remote_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pingcap/kvproto/pkg/errorpb"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/metapb"
	"github.com/pingcap/kvproto/pkg/pdpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
	"github.com/tikv/client-go/v2/util/codec"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
	"github.com/perkv/perkv/remote"
)

type (
	request  = tikvpb.BatchCommandsRequest_Request
	response = tikvpb.BatchCommandsResponse_Response
)

// A cluster is three members in front of one real server. They make up regions
// and leaders, so that a test can have any fault at any moment.
type cluster struct {
	t       *testing.T
	members [3]*member
	pd      pdpb.PDClient
	kv      tikvpb.TikvClient
	// actual is the one region of the real server.
	actual *pdpb.GetRegionResponse

	mu sync.Mutex
	// leader leads placement and every region.
	leader  *member
	regions []*metapb.Region
	version uint64
	// fault, if set, stands between a client's request and its running.
	fault func(req *request, run func() *response) *response
	// withoutAdmin makes the members answer HTTP as another placement driver would.
	withoutAdmin bool

	// stall, if set, runs before the next timestamp is answered.
	stall      atomic.Pointer[func()]
	tsoStreams atomic.Int64
}

type member struct {
	pdpb.UnimplementedPDServer
	tikvpb.UnimplementedTikvServer
	*cluster
	id   uint64
	addr string
	http *http.Server
}

// lost is the answer to a request whose outcome the server does not know.
var lost = new(response)

func startCluster(t *testing.T) *cluster {
	behind := servertest.Start(t, server.Config{})
	conn, err := grpc.NewClient("passthrough:///"+behind.Addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	noErr(t, err)
	t.Cleanup(func() { conn.Close() })
	c := &cluster{t: t, pd: pdpb.NewPDClient(conn), kv: tikvpb.NewTikvClient(conn)}
	members, err := c.pd.GetMembers(t.Context(), new(pdpb.GetMembersRequest))
	noErr(t, err)
	c.actual, err = c.pd.GetRegion(t.Context(), &pdpb.GetRegionRequest{Header: &pdpb.RequestHeader{ClusterId: members.Header.ClusterId}})
	noErr(t, err)

	admin := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: behind.Addr})
	admin.Transport = &http.Transport{DisableKeepAlives: true}
	for i := range c.members {
		c.members[i] = c.startMember(uint64(i+1), admin)
	}
	c.lead(0)
	c.cut()
	return c
}

func (c *cluster) startMember(id uint64, admin http.Handler) *member {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	noErr(c.t, err)
	m, services := &member{cluster: c, id: id, addr: l.Addr().String()}, grpc.NewServer()
	pdpb.RegisterPDServer(services, m)
	tikvpb.RegisterTikvServer(services, m)
	grpc_health_v1.RegisterHealthServer(services, health.NewServer())
	m.http = &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.ProtoMajor == 2:
			services.ServeHTTP(w, r)
		case c.withoutAdmin:
			http.NotFound(w, r)
		default:
			admin.ServeHTTP(w, r)
		}
	})}
	m.http.Protocols.SetHTTP1(true)
	m.http.Protocols.SetUnencryptedHTTP2(true)
	go m.http.Serve(l) //nolint:errcheck // it ends when it is killed
	c.t.Cleanup(m.kill)
	return m
}

func (m *member) kill() { m.http.Close() }

// dial names only the first member, so the client has to learn of the others.
func (c *cluster) dial() *perkv.DB {
	db, err := remote.Dial(c.t.Context(), []string{c.members[0].addr}, nil)
	noErr(c.t, err)
	c.t.Cleanup(func() { noErr(c.t, db.Close()) })
	return db
}

func (c *cluster) lead(i int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leader = c.members[i]
}

// cut splits and merges, so that regions start at just the given keys.
func (c *cluster) cut(keys ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.version++
	c.regions = nil
	for i := range len(keys) + 1 {
		r := &metapb.Region{Id: uint64(100 * (i + 1)), RegionEpoch: &metapb.RegionEpoch{ConfVer: 1, Version: c.version}}
		if i > 0 {
			r.StartKey = c.regions[i-1].EndKey
		}
		if i < len(keys) {
			r.EndKey = codec.EncodeBytes(nil, []byte(keys[i]))
		}
		for _, m := range c.members {
			r.Peers = append(r.Peers, m.peer(r))
		}
		c.regions = append(c.regions, r)
	}
}

func (m *member) peer(r *metapb.Region) *metapb.Peer {
	return &metapb.Peer{Id: r.Id + m.id, StoreId: m.id}
}

// once applies a fault to the next request that matches.
func (c *cluster) once(matches func(*request) bool, fault func(run func() *response) *response) {
	c.mu.Lock()
	defer c.mu.Unlock()
	armed := make(chan struct{}, 1)
	armed <- struct{}{}
	c.fault = func(req *request, run func() *response) *response {
		if matches(req) {
			select {
			case <-armed:
				return fault(run)
			default:
			}
		}
		return run()
	}
	c.t.Cleanup(func() {
		if len(armed) > 0 {
			c.t.Error("no request met the fault")
		}
	})
}

func (m *member) checkLeader() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leader != m {
		return status.Error(codes.Unavailable, "this member is not leader")
	}
	return nil
}

func (m *member) GetMembers(context.Context, *pdpb.GetMembersRequest) (*pdpb.GetMembersResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	resp := &pdpb.GetMembersResponse{Header: m.actual.Header}
	for _, other := range m.members {
		resp.Members = append(resp.Members, &pdpb.Member{Name: other.addr, MemberId: other.id, ClientUrls: []string{"http://" + other.addr}})
	}
	resp.Leader = resp.Members[m.leader.id-1]
	return resp, nil
}

func (m *member) Tso(stream pdpb.PD_TsoServer) error {
	m.tsoStreams.Add(1)
	behind, err := m.pd.Tso(stream.Context())
	for err == nil {
		var req *pdpb.TsoRequest
		var resp *pdpb.TsoResponse
		if req, err = stream.Recv(); err == nil {
			err = m.checkLeader()
		}
		if stall := m.stall.Swap(nil); stall != nil {
			(*stall)()
		}
		if err == nil {
			err = behind.Send(req)
		}
		if err == nil {
			resp, err = behind.Recv()
		}
		if err == nil {
			err = stream.Send(resp)
		}
	}
	return err
}

func (m *member) UpdateServiceGCSafePoint(ctx context.Context, req *pdpb.UpdateServiceGCSafePointRequest) (*pdpb.UpdateServiceGCSafePointResponse, error) {
	if err := m.checkLeader(); err != nil {
		return nil, err
	}
	return m.pd.UpdateServiceGCSafePoint(ctx, req)
}

func (m *member) GetStore(_ context.Context, req *pdpb.GetStoreRequest) (*pdpb.GetStoreResponse, error) {
	return &pdpb.GetStoreResponse{Header: m.actual.Header, Store: &metapb.Store{Id: req.StoreId, Address: m.members[req.StoreId-1].addr}}, m.checkLeader()
}

func (m *member) region(key []byte, offset int) (*pdpb.GetRegionResponse, error) {
	err := m.checkLeader()
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.IndexFunc(m.regions, func(r *metapb.Region) bool { return r.EndKey == nil || string(key) < string(r.EndKey) })
	r := m.regions[max(i+offset, 0)]
	return &pdpb.GetRegionResponse{Header: m.actual.Header, Region: r, Leader: m.leader.peer(r)}, err
}

func (m *member) GetRegion(_ context.Context, req *pdpb.GetRegionRequest) (*pdpb.GetRegionResponse, error) {
	return m.region(req.RegionKey, 0)
}

func (m *member) GetPrevRegion(_ context.Context, req *pdpb.GetRegionRequest) (*pdpb.GetRegionResponse, error) {
	return m.region(req.RegionKey, -1)
}

func (m *member) BatchCommands(stream tikvpb.Tikv_BatchCommandsServer) error {
	var sending sync.Mutex
	var running sync.WaitGroup
	defer running.Wait()
	for {
		batch, err := stream.Recv()
		if err != nil {
			return err
		}
		for i, req := range batch.Requests {
			running.Go(func() {
				resp := m.serve(req)
				sending.Lock()
				defer sending.Unlock()
				_ = stream.Send(&tikvpb.BatchCommandsResponse{RequestIds: batch.RequestIds[i : i+1], Responses: []*response{resp}})
			})
		}
	}
}

// command returns what one of a batch's many wrappers holds.
func command[T any](wrapper any) T {
	cmd, _ := reflect.TypeAssert[T](reflect.ValueOf(wrapper).Elem().Field(0))
	return cmd
}

func (m *member) serve(req *request) *response {
	target := command[interface{ GetContext() *pb.Context }](req.Cmd).GetContext()
	fault, misrouted := m.admit(target)
	target.RegionId, target.RegionEpoch, target.Peer = m.actual.Region.Id, m.actual.Region.RegionEpoch, m.actual.Leader
	if misrouted != nil {
		// The real server makes a region error in a reply of the right type.
		target.RegionId = 0
		resp := m.run(req)
		if resp.Cmd != nil {
			*command[interface{ GetRegionError() *errorpb.Error }](resp.Cmd).GetRegionError() = *misrouted
		}
		return resp
	}
	if fault == nil {
		return m.run(req)
	}
	return fault(req, func() *response { return m.run(req) })
}

func (m *member) admit(target *pb.Context) (fault func(*request, func() *response) *response, misrouted *errorpb.Error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch i := slices.IndexFunc(m.regions, func(r *metapb.Region) bool { return r.Id == target.RegionId }); {
	case i < 0:
		return nil, &errorpb.Error{RegionNotFound: &errorpb.RegionNotFound{RegionId: target.RegionId}}
	case m.leader != m:
		return nil, &errorpb.Error{NotLeader: &errorpb.NotLeader{RegionId: target.RegionId, Leader: m.leader.peer(m.regions[i])}}
	case target.RegionEpoch.Version != m.version:
		return nil, &errorpb.Error{EpochNotMatch: &errorpb.EpochNotMatch{CurrentRegions: m.regions[i:min(i+2, len(m.regions))]}}
	}
	return m.fault, nil
}

func (c *cluster) run(req *request) *response {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stream, err := c.kv.BatchCommands(ctx)
	if err != nil {
		return lost
	}
	errSend := stream.Send(&tikvpb.BatchCommandsRequest{RequestIds: []uint64{0}, Requests: []*request{req}})
	batch, err := stream.Recv()
	if errors.Join(errSend, err) != nil {
		return lost
	}
	return batch.Responses[0]
}
