package cluster

import (
	"context"
	"crypto/tls"
)

// JoinWith asks to join, without looking at its own certificate first.
func JoinWith(ctx context.Context, address string, certificate *tls.Config) error {
	cfg := &Config{Address: "127.0.0.1:1", Join: []string{address}, TLS: certificate}
	cfg.setDefaults()
	_, err := ask(ctx, cfg, joinRequest{Address: cfg.Address}, joinTimeout)
	return err
}
