package main

import (
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv/internal/server"
)

func serveCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{Use: "serve", Short: "Serve a database to TiKV's clients and perkv's", Args: cobra.NoArgs}
	var cfg server.Config
	cmd.Flags().StringVar(&cfg.Listen, "listen", "127.0.0.1:2379", "the `HOST:PORT` to listen on")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg.Node.Dir, cfg.Node.Logger = db.dir, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
		s, err := server.Start(cfg)
		if err != nil {
			return err
		}
		cfg.Node.Logger.Info("serving", "address", s.Address(), "dir", db.dir)
		select {
		case <-cmd.Context().Done():
		case <-s.Healthy().Done():
		}
		return errors.Join(context.Cause(s.Healthy()), s.Close())
	}
	return cmd
}
