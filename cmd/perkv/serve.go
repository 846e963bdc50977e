package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/server"
)

const usualAddress = "127.0.0.1:2379"

func serveCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve a database to TiKV's clients and perkv's",
		Long: `Serve a directory on one port, and create the database if there is none.
TiKV's clients take the address as that of their placement driver. Logs go to
stderr. GET /healthz answers 200 once the server is ready.

With --join, an empty directory becomes a node of the cluster that the other
server is part of, or makes one with it. Later starts do not need the flag.

An address beyond loopback needs mutual TLS, or --insecure.
SIGTERM or Ctrl-C hands leadership to other nodes, and stops cleanly.
If the disk fails, it exits with 1.`,
		Example: `  perkv serve --dir data
  perkv serve --dir data2 --listen 127.0.0.1:2380 --join 127.0.0.1:2379
  perkv serve --listen :2379 --advertise db1.example.com:2379 \
      --tls-ca ca.pem --tls-cert db1.pem --tls-key db1-key.pem`,
		Args: onlyFlags("name the database with --dir"),
	}
	var cfg server.Config
	flags := cmd.Flags()
	flags.StringVar(&cfg.Listen, "listen", usualAddress, "the `HOST:PORT` to listen on; port 0 picks a free one")
	flags.Func("advertise", "the `HOST:PORT` that clients reach the server by, if not that of --listen", func(s string) error {
		cfg.Advertise = s
		return checkAddress(s)
	})
	flags.Func("join", "join the cluster of the server at `HOST:PORT[,...]`", addressList(&cfg.Join))
	flags.Func("memory", "the most memory for caches and buffers, a `SIZE` such as 512MiB (default 1GiB)", func(s string) (err error) {
		if cfg.Node.MemoryLimit, err = units.RAMInBytes(s); err != nil || cfg.Node.MemoryLimit < node.MinMemoryLimit {
			return fmt.Errorf("want a size of at least %dMiB, such as 512MiB or 4GiB", node.MinMemoryLimit>>20)
		}
		return nil
	})
	durationFlag(cmd, &cfg.Node.Retention, "retention", "keep history for `D`, now and from now on (default as stored, or else 3h)")
	flags.BoolVar(&cfg.Insecure, "insecure", false, "serve beyond loopback without TLS: whoever can connect can read and change everything")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := checkAddress(cfg.Listen); err != nil {
			return misuse(fmt.Errorf("--listen: %w", err))
		}
		if db.secure() {
			if cfg.Insecure {
				return misuse(errors.New("give --insecure or the TLS flags, not both"))
			}
			if cfg.TLS, err = server.MutualTLS(db.tls.ca, db.tls.cert, db.tls.key); err != nil {
				return err
			}
		}
		cfg.Node.Dir, cfg.Node.Logger = db.dir, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
		return serve(cmd.Context(), cfg)
	}
	return cmd
}

// serve runs a server until ctx ends or the disk fails.
func serve(ctx context.Context, cfg server.Config) error {
	s, err := server.Start(ctx, cfg)
	switch failure, ofNetwork := errors.AsType[*net.OpError](err); {
	case errors.Is(err, server.ErrUnsafe):
		return misuse(fmt.Errorf("%w: give --tls-ca, --tls-cert and --tls-key, or --insecure", err))
	case ofNetwork && failure.Op == "listen":
		return advised{err, "Stop whatever is listening there, or choose another address with --listen."}
	case errors.Is(err, perkv.ErrInUse):
		return advised{err, "Stop the program or server that has it open, or name another with --dir."}
	case errors.Is(err, cluster.ErrNoAnswer):
		return advised{err, "Check the address after --join, and that a majority of the cluster is up."}
	case err != nil:
		return err
	}
	log := cfg.Node.Logger
	log.Info("serving", "address", s.Address(), "dir", cfg.Node.Dir, "tls", cfg.TLS != nil, "version", version())
	select {
	case <-s.Healthy().Done():
		failure := context.Cause(s.Healthy())
		if errors.Is(failure, cluster.ErrRemoved) {
			log.Info("stopping, because this node has been removed from its cluster")
			return s.Close()
		}
		if errors.Is(failure, placement.ErrRefused) {
			return errors.Join(failure, s.Close())
		}
		log.Error("stopping, because the disk has failed", "error", failure)
		_ = s.Close() // it can only report the same failure
		return advised{failure, "Every commit that was acknowledged is on the disk. Check it, and start the server again."}
	case <-ctx.Done():
	}
	log.Info("stopping")
	if err := s.Close(); err != nil {
		return err
	}
	log.Info("stopped")
	return nil
}
