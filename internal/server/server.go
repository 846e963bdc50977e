// Package server serves one node, on one port, as TiKV's clients expect a
// cluster: the placement driver with its etcd, a store, and their HTTP paths.
//
// It adds no rule of its own. A request is checked, translated by package wire,
// let into its region by package cluster, and run by package store.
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
	"sync"
	"time"

	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/node"
)

// Config says what to serve, and where.
type Config struct {
	Node node.Config
	// Listen is a host and port. Advertise is how others reach it, if not by that.
	Listen, Advertise string
	// Join is as in [cluster.Config].
	Join []string
	// TLS, if set, must require client certificates. Without it, an address
	// beyond loopback needs Insecure.
	TLS      *tls.Config
	Insecure bool
	cluster.Tuning
}

// usualRetention covers TiKV's clients, which do not announce their transactions.
const usualRetention = 3 * time.Hour

// A Server is a port, and the node that is served on it. It outlasts the
// reopening of a lone node as the first of a cluster, which clients see as a restart.
type Server struct {
	cfg      cluster.Config
	listener *listener

	healthy context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	closed  error // what the last service's Close returned
}

// Start opens the node and serves it until Close. ctx bounds only the joining of a cluster.
func Start(ctx context.Context, cfg Config) (*Server, error) {
	var err error
	if cfg.Node.MemoryLimit, err = node.CheckMemoryLimit(cfg.Node.MemoryLimit); err != nil {
		return nil, err
	}
	l, address, err := listen(&cfg)
	if err != nil {
		return nil, err
	}
	cfg.Node.UsualRetention = usualRetention
	cfg.Node.Logger = cmp.Or(cfg.Node.Logger, slog.New(slog.DiscardHandler))
	s := &Server{listener: l, cfg: cluster.Config{Node: cfg.Node, Address: address, Join: cfg.Join, TLS: cfg.TLS, Tuning: cfg.Tuning}}
	s.cfg.Ephemeral = cfg.Advertise == "" && address != cfg.Listen
	first, err := startService(ctx, s.cfg, l)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %q: %w", cfg.Node.Dir, err), l.Close())
	}
	s.healthy, s.stop = context.WithCancelCause(context.Background())
	s.running.Go(func() { l.run(cfg.Node.Logger) })
	s.running.Go(func() { s.supervise(first) })
	return s, nil
}

func (s *Server) supervise(current *service) {
	defer s.listener.Close()
	for {
		select {
		case <-current.cluster.Healthy().Done():
		case <-s.healthy.Done():
			current.cluster.Retire(context.Background())
			s.closed = current.close()
			return
		}
		cause := context.Cause(current.cluster.Healthy())
		if !errors.Is(cause, cluster.ErrGrowing) {
			s.stop(cause)
			s.closed = current.close()
			return
		}
		s.cfg.Node.Logger.Info("becoming the first node of a cluster")
		err := current.close()
		if err == nil {
			current, err = startService(s.healthy, s.cfg, s.listener)
		}
		if err != nil {
			s.stop(err)
			return
		}
	}
}

// Address returns the host and port that clients are told.
func (s *Server) Address() string { return s.cfg.Address }

// Healthy returns a context that ends when the server can do nothing but Close:
// its disk has failed, or it has been removed from its cluster.
func (s *Server) Healthy() context.Context { return s.healthy }

// Close hands leadership to other nodes, lets the requests under way finish, and
// frees the port and the directory. It must be called once.
func (s *Server) Close() error {
	s.stop(errs.ErrClosed)
	s.running.Wait()
	return s.closed
}
