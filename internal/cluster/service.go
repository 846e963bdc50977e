package cluster

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/replica"
	"github.com/perkv/perkv/internal/wire"
)

// Nodes speak to each other by one gRPC service, whose messages are plain bytes.
const serviceName = "perkv.Peer"

// NodeUnit is the organizational unit that tells a node's certificate from a client's.
const NodeUnit = "perkv-node"

// IsNodeCertificate reports whether a verified certificate may act as a node.
func IsNodeCertificate(c *x509.Certificate) bool {
	return slices.Contains(c.Subject.OrganizationalUnit, NodeUnit)
}

var errNotNodeCertificate = fmt.Errorf("%w: a node's certificate must have OU=%s in its subject", placement.ErrRefused, NodeUnit)

// A Certified is the remote address of a connection whose TLS was ended before gRPC got it.
type Certified interface{ Certificate() *x509.Certificate }

// A caller is who a call says that it is from. A node that has yet to join has only an address.
type caller struct {
	Cluster uint64
	Node    region.NodeID
	Address string
	// Boot is new at each start.
	Boot uint64
	// To is the node that the call is meant for. Another may have its address by now.
	To region.NodeID
}

const callerKey = "perkv-caller-bin"

func (c caller) sign(ctx context.Context, to region.NodeID) context.Context {
	c.To = to
	return metadata.AppendToOutgoingContext(ctx, callerKey, string(encode(c)))
}

// encode is for types that always do.
func encode(v any) []byte {
	b, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return b
}

type service struct {
	desc      grpc.ServiceDesc
	secure    bool
	clusterID uint64
	node      region.NodeID
	// mistaken, if set, is told of a node of another cluster that takes this one for its peer.
	mistaken func(caller)
}

func newService(cfg *Config, n Node) *service {
	return &service{desc: grpc.ServiceDesc{ServiceName: serviceName, HandlerType: (*any)(nil)}, secure: cfg.TLS != nil, clusterID: n.ClusterID(), node: n.ID()}
}

// admit returns the caller, if it is a node and, unless it is joining, of this cluster.
func (s *service) admit(ctx context.Context, joining bool) (c caller, _ error) {
	if from, _ := peer.FromContext(ctx); s.secure {
		if addr, ok := from.Addr.(Certified); !ok || !IsNodeCertificate(addr.Certificate()) {
			return c, errNotNodeCertificate
		}
	}
	if signed := metadata.ValueFromIncomingContext(ctx, callerKey); len(signed) != 1 || json.Unmarshal([]byte(signed[0]), &c) != nil {
		return c, fmt.Errorf("%w: the caller is not a node", placement.ErrRefused)
	}
	if c.Cluster != s.clusterID && !joining {
		if s.mistaken != nil {
			s.mistaken(c)
		}
		return c, errOtherCluster(c.Cluster, s.clusterID)
	}
	if c.To != s.node && c.To != 0 {
		return c, fmt.Errorf("%w: this is node %d, and not node %d", placement.ErrRefused, s.node, c.To)
	}
	return c, nil
}

func errOtherCluster(theirs, ours uint64) error {
	return fmt.Errorf("%w: a node of cluster %d cannot be part of cluster %d", placement.ErrRefused, theirs, ours)
}

func errNoNode(n region.NodeID) error {
	return status.Error(codes.Unavailable, "the address of node "+strconv.FormatUint(uint64(n), 10)+" is not known")
}

func (s *service) handle(name string, fn func(ctx context.Context, from region.NodeID, req []byte) ([]byte, error)) {
	s.desc.Methods = append(s.desc.Methods, grpc.MethodDesc{MethodName: name, Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		from, err := s.admit(ctx, name == string(callJoin))
		var req, resp wrapperspb.BytesValue
		if err == nil {
			err = decode(&req)
		}
		if err == nil {
			resp.Value, err = fn(ctx, from.Node, req.Value)
		}
		return &resp, toStatus(err)
	}})
}

var packetStream = grpc.StreamDesc{StreamName: "Packets", ClientStreams: true}

// register adds the service to a server. receive may be nil.
func (s *service) register(server *grpc.Server, receive func(caller, grpc.ServerStream) error) {
	stream := packetStream
	stream.Handler = func(_ any, stream grpc.ServerStream) error {
		from, err := s.admit(stream.Context(), false)
		if err == nil && receive != nil {
			err = receive(from, stream)
		}
		return toStatus(err)
	}
	s.desc.Streams = append(s.desc.Streams, stream)
	server.RegisterService(&s.desc, nil)
}

// Transient reports whether a call may succeed if made again, perhaps of another node.
func Transient(err error) bool {
	_, notLeader := errors.AsType[*replica.NotLeaderError](err)
	code := status.Code(err)
	return notLeader || errors.Is(err, replica.ErrNoReplica) || errors.Is(err, replica.ErrStale) || errors.Is(err, ErrGrowing) || errors.Is(err, wire.ErrElsewhere) ||
		errors.Is(err, errs.ErrUndetermined) || errors.Is(err, errs.ErrClosed) || errors.Is(err, context.DeadlineExceeded) ||
		code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled
}

func toStatus(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, placement.ErrRefused):
		return status.Error(codes.PermissionDenied, err.Error())
	case errors.Is(err, replica.ErrStale):
		return status.Error(codes.Aborted, err.Error())
	case Transient(err) || errors.Is(err, context.Canceled):
		return status.Error(codes.Unavailable, err.Error())
	}
	return status.Error(codes.Unknown, wire.ErrorText(err))
}

func fromStatus(err error) error {
	switch s := status.Convert(err); s.Code() {
	case codes.PermissionDenied:
		return refusal(s.Message())
	case codes.Aborted:
		return replica.ErrStale
	case codes.Unknown:
		return wire.TextError(s.Message())
	}
	return err
}

type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) Unwrap() error   { return placement.ErrRefused }

func invoke(ctx context.Context, conn *grpc.ClientConn, from *caller, to region.NodeID, name string, req []byte) ([]byte, error) {
	var resp wrapperspb.BytesValue
	err := conn.Invoke(from.sign(ctx, to), "/"+serviceName+"/"+name, wrapperspb.Bytes(req), &resp)
	return resp.Value, fromStatus(err)
}

// A call is a method whose request and answer travel as JSON.
type call[Req, Resp any] string

func (c call[Req, Resp]) serve(s *service, fn func(ctx context.Context, from region.NodeID, req *Req) (Resp, error)) {
	s.handle(string(c), func(ctx context.Context, from region.NodeID, body []byte) ([]byte, error) {
		req := new(Req)
		if err := json.Unmarshal(body, req); err != nil {
			return nil, err
		}
		resp, err := fn(ctx, from, req)
		return encode(resp), err
	})
}

func (c call[Req, Resp]) over(ctx context.Context, conn *grpc.ClientConn, from *caller, to region.NodeID, req Req) (resp Resp, _ error) {
	body, err := invoke(ctx, conn, from, to, string(c), encode(req))
	if err != nil {
		return resp, cmp.Or(ctx.Err(), err)
	}
	return resp, json.Unmarshal(body, &resp)
}

// on calls a node, which may be this one.
func (c call[Req, Resp]) on(ctx context.Context, m *member, to region.NodeID, req Req) (resp Resp, _ error) {
	conn, err := m.Conn(to)
	if err != nil {
		return resp, err
	}
	return c.over(ctx, conn, &m.peers.self, to, req)
}

// placementTicks is how long a call waits for placement to have a leader.
const placementTicks = 100

// onPlacement calls the node that leads placement. timeout bounds each attempt.
func (c call[Req, Resp]) onPlacement(ctx context.Context, m *member, timeoutTicks int, req Req) (resp Resp, err error) {
	for giveUp := m.ticks(placementTicks); ; {
		began := m.clock()
		attempt, cancel := context.WithTimeout(ctx, m.ticks(timeoutTicks))
		resp, err = c.on(attempt, m, m.placementLeader(), req)
		if cancel(); err == nil || !Transient(err) {
			return resp, err
		}
		if err := sleep(ctx, m.cfg.Tick/4); err != nil {
			return resp, err
		}
		if giveUp -= m.clock() - began; giveUp <= 0 {
			return resp, status.Errorf(codes.Unavailable, "placement has no leader that this node can reach: %v", err)
		}
	}
}
