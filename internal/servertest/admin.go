package servertest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"net/http"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/wire"
)

// admin makes a call of this server and no other, with TLS unless that is nil.
func (s *Server) admin(secure *tls.Config, call string, args wire.AdminRequest) (status backend.Status, _ error) {
	ctx, scheme := s.t.Context(), "http://"
	if secure != nil {
		scheme = "https://"
	}
	body, err := json.Marshal(args)
	if err != nil {
		return status, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, scheme+s.Addr+wire.AdminPath+call, bytes.NewReader(body))
	if err != nil {
		return status, err
	}
	resp, err := (&http.Transport{DisableKeepAlives: true, TLSClientConfig: secure}).RoundTrip(req)
	if err != nil {
		return status, err
	}
	defer resp.Body.Close()
	err = wire.ReadAdminReplies(ctx, call, resp, func(r *wire.AdminReply) bool {
		status = *cmp.Or(r.Status, &status)
		return true
	})
	return status, err
}

// StatusOver returns the cluster's status as this server sees it. secure may be nil.
func (s *Server) StatusOver(secure *tls.Config) (backend.Status, error) {
	return s.admin(secure, wire.AdminStatus, wire.AdminRequest{})
}

// StatusHere returns the server's own part of the status, or the zero one if it does not answer.
func (s *Server) StatusHere() backend.Status {
	status, _ := s.admin(nil, wire.AdminStatus, wire.AdminRequest{Here: true})
	return status
}

// CollectHere runs a round of collection on this server alone.
func (s *Server) CollectHere() error {
	_, err := s.admin(nil, wire.AdminCollect, wire.AdminRequest{Here: true})
	return err
}

// Healthy is as in package server. The server must be running.
func (s *Server) Healthy() context.Context { return s.running.Healthy() }
