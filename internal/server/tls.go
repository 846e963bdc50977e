package server

import (
	"crypto/tls"

	"github.com/perkv/perkv/internal/wire"
)

// MutualTLS returns the settings that accept only clients signed by a CA.
func MutualTLS(caFile, certFile, keyFile string) (*tls.Config, error) {
	cfg, err := wire.LoadTLS(caFile, certFile, keyFile)
	if err != nil {
		return nil, err
	}
	cfg.ClientCAs, cfg.ClientAuth = cfg.RootCAs, tls.RequireAndVerifyClientCert
	return cfg, nil
}
