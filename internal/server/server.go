// Package server serves one node, on one port, as TiKV's clients expect a whole
// cluster: the placement driver with its etcd, a store, and their HTTP paths.
//
// It adds no rule of its own. A request is checked, translated by package wire,
// and run by package store.
//
// # Invariants
//
//   - A region or key error means that the request changed nothing. When that is
//     not known, the call itself fails.
//   - No timestamp that the oracle has not reached gets to the store.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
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

	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/txn"
)

// Config says what to serve, and where.
type Config struct {
	Node node.Config
	// Listen is a host and port. Advertise is how clients reach it, if not by that.
	Listen, Advertise string
	// TLS, if set, must require client certificates. Without it, an address
	// beyond loopback needs Insecure.
	TLS      *tls.Config
	Insecure bool
	// RegionSize is the size at which regions split, or zero for 256 MiB.
	RegionSize int64
}

const (
	// usualRetention covers TiKV's clients, which do not announce their transactions.
	usualRetention  = 3 * time.Hour
	usualRegionSize = 256 << 20
	splitInterval   = 5 * time.Second
	// drainTime is how long requests under way get to finish at a stop.
	drainTime = 300 * time.Millisecond
)

// A Server is a node with its listener.
type Server struct {
	node      *node.Node
	regions   *placement.Regions
	log       *slog.Logger
	clusterID uint64
	// address and scheme are as clients are told them.
	address, scheme string

	listener *listener
	grpc     *grpc.Server
	health   *health.Server
	http     *http.Server

	stopping context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Start opens the node and serves it until Close.
func Start(cfg Config) (*Server, error) {
	l, address, err := listen(&cfg)
	if err != nil {
		return nil, err
	}
	cfg.Node.UsualRetention = usualRetention
	cfg.Node.Logger = cmp.Or(cfg.Node.Logger, slog.New(slog.DiscardHandler))
	s := &Server{log: cfg.Node.Logger, listener: l, address: address, scheme: "http"}
	if cfg.TLS != nil {
		s.scheme = "https"
	}
	if cfg.Node.MemoryLimit, err = node.CheckMemoryLimit(cfg.Node.MemoryLimit); err == nil {
		s.node, err = node.Open(cfg.Node)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %q: %w", cfg.Node.Dir, err), l.Close())
	}
	if err := s.build(); err != nil {
		return nil, errors.Join(err, l.Close(), s.node.Close())
	}
	s.node.StartGC(txn.NewClient(wholeStore{s.node.Store}, node.TxnLimits(cfg.Node.MemoryLimit)).Recover)
	s.running.Go(func() { s.splitLoop(cmp.Or(cfg.RegionSize, usualRegionSize)) })
	// Each ends when its listener is closed.
	s.running.Go(func() { _ = s.grpc.Serve(l.grpc) })
	s.running.Go(func() { _ = s.http.Serve(l.http) })
	s.running.Go(func() { l.run(s.log) })
	return s, nil
}

// wholeStore is the store as one region, for resolving locks from within.
type wholeStore struct{ *store.Store }

func (wholeStore) Region(context.Context, []byte, bool) (span.Span, error) { return span.Span{}, nil }

func (s *Server) build() (err error) {
	if s.clusterID, err = loadClusterID(s.node.Engine); err != nil {
		return err
	}
	if s.regions, err = placement.LoadRegions(s.node.Engine); err != nil {
		return err
	}
	etcd, err := loadEtcd(s)
	if err != nil {
		return err
	}
	s.stopping, s.stop = context.WithCancel(context.Background())
	placementDriver := &pd{Server: s}
	s.grpc = grpc.NewServer(
		grpc.UnknownServiceHandler(placementDriver.newerCalls),
		grpc.ForceServerCodecV2(protoCodec{}),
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
	keyspacepb.RegisterKeyspaceServer(s.grpc, &keyspaces{Server: s})
	etcdserverpb.RegisterKVServer(s.grpc, etcd)
	etcdserverpb.RegisterClusterServer(s.grpc, etcd)
	grpc_health_v1.RegisterHealthServer(s.grpc, s.health)
	s.http = &http.Server{
		Handler: s.handler(), ReadTimeout: handshakeTimeout, IdleTimeout: time.Minute,
		ErrorLog:    slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
		BaseContext: func(net.Listener) context.Context { return s.stopping },
	}
	return nil
}

func loadClusterID(e *engine.Engine) (uint64, error) {
	id, err := e.Setting(engine.ClusterID)
	if err != nil || id != 0 {
		return id, err
	}
	id = rand.Uint64()>>1 | 1 // some clients take it as signed
	return id, e.SetSetting(engine.ClusterID, id)
}

func (s *Server) splitLoop(limit int64) {
	// Sizes lag behind writes until a flush, so look a few more times after the last.
	const looks = 3
	commands, left := uint64(0), looks
	for tick := time.Tick(splitInterval); ; {
		select {
		case <-s.stopping.Done():
			return
		case <-tick:
		}
		if now := s.node.Store.Commands(); now != commands {
			commands, left = now, looks
		}
		if left--; left < 0 {
			continue
		}
		if err := s.regions.SplitLarge(s.stopping, limit); err != nil && s.stopping.Err() == nil {
			s.log.Error("cannot split regions", "error", err)
		}
	}
}

// Address returns the host and port that clients are told.
func (s *Server) Address() string { return s.address }

// Healthy returns a context that a disk failure ends. The server can then do
// nothing but Close.
func (s *Server) Healthy() context.Context { return s.node.Engine.Healthy() }

// Close refuses new requests, lets those under way finish, and frees the port
// and the directory. It must be called once.
func (s *Server) Close() error {
	s.stop()
	s.health.Shutdown()
	err := errors.Join(s.listener.Close(), s.http.Close())
	// Clients never end their streams, so a graceful stop has to be cut short.
	cut := time.AfterFunc(drainTime, s.grpc.Stop)
	s.grpc.GracefulStop()
	cut.Stop()
	s.running.Wait()
	return errors.Join(err, s.node.Close())
}
