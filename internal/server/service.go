package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/pingcap/kvproto/pkg/keyspacepb"
	"github.com/pingcap/kvproto/pkg/pdpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // an option of TiKV's clients
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/monitor"
	"github.com/perkv/perkv/internal/node"
)

// drainTime is how long requests under way get to finish at a stop.
const drainTime = 300 * time.Millisecond

// A service is an open node, with the protocols that it is served by.
type service struct {
	cluster   cluster.Node
	node      *node.Node
	log       *slog.Logger
	clusterID uint64
	// address and scheme are as clients are told them.
	address, scheme string

	grpc    *grpc.Server
	health  *health.Server
	http    *http.Server
	monitor *monitor.Monitor
	// others carries admin calls to the other nodes.
	others *http.Transport
	// ballast is never touched. It spaces out the collections of a heap that would
	// be tiny, since the caches lie outside it.
	ballast []byte

	stopping context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
}

func startService(ctx context.Context, cfg cluster.Config, l *listener) (*service, error) {
	n, err := cluster.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	s := &service{cluster: n, node: n.Local(), log: cfg.Node.Logger, clusterID: n.ClusterID(), address: cfg.Address, scheme: "http"}
	s.ballast = make([]byte, min(cfg.Node.MemoryLimit/32, 64<<20))
	s.others = &http.Transport{DialContext: (&net.Dialer{Timeout: handshakeTimeout}).DialContext, IdleConnTimeout: time.Minute / 2}
	if cfg.TLS != nil {
		s.scheme, s.others.TLSClientConfig = "https", cluster.NodeTLS(cfg.TLS)
	}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.registerGRPC()
	s.monitor = s.newMonitor()
	s.http = &http.Server{
		Handler: s.handler(), ReadTimeout: handshakeTimeout, IdleTimeout: time.Minute,
		ErrorLog:    slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
		BaseContext: func(net.Listener) context.Context { return s.stopping },
	}
	// Each ends when the service stops.
	s.running.Go(func() { _ = s.grpc.Serve(&branch{l.Addr(), l.grpc, s.stopping}) })
	s.running.Go(func() { _ = s.http.Serve(&branch{l.Addr(), l.http, s.stopping}) })
	s.running.Go(func() { s.monitor.Run(s.stopping) })
	return s, nil
}

func (s *service) registerGRPC() {
	placementDriver, etcd := &pd{service: s}, &etcd{server: s}
	s.grpc = grpc.NewServer(
		grpc.UnknownServiceHandler(placementDriver.newerCalls),
		grpc.ForceServerCodecV2(protoCodec{}),
		grpc.WriteBufferSize(128<<10),
		grpc.MaxRecvMsgSize(maxMessage),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.InitialWindowSize(4<<20), grpc.InitialConnWindowSize(8<<20),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute}),
		grpc.WaitForHandlers(true),
	)
	s.health = health.NewServer()
	tikvpb.RegisterTikvServer(s.grpc, newKV(s))
	pdpb.RegisterPDServer(s.grpc, placementDriver)
	keyspacepb.RegisterKeyspaceServer(s.grpc, &keyspaces{service: s})
	etcdserverpb.RegisterKVServer(s.grpc, etcd)
	etcdserverpb.RegisterClusterServer(s.grpc, etcd)
	grpc_health_v1.RegisterHealthServer(s.grpc, s.health)
	s.cluster.Register(s.grpc)
}

func (s *service) close() error {
	s.stop()
	s.health.Shutdown()
	err := s.http.Close()
	// Clients never end their streams, so a graceful stop has to be cut short.
	cut := time.AfterFunc(drainTime, s.grpc.Stop)
	s.grpc.GracefulStop()
	cut.Stop()
	s.running.Wait()
	s.others.CloseIdleConnections()
	return errors.Join(err, s.cluster.Close())
}
