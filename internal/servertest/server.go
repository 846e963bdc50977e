// Package servertest runs servers inside a test's process.
package servertest

import (
	"cmp"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/perkv/perkv/internal/server"
)

// A Server keeps its address and its directory when it is stopped and started.
// Its methods belong to the test's goroutine.
type Server struct {
	// Addr is the host and port to give to clients.
	Addr string
	// Config is what the next Restart uses.
	Config server.Config

	t       testing.TB
	running *server.Server
}

// Start serves until the test ends. Unless cfg says otherwise, that is on a free
// port of loopback, from a new directory.
func Start(t testing.TB, cfg server.Config) *Server {
	t.Helper()
	cfg.Listen = cmp.Or(cfg.Listen, "127.0.0.1:0")
	if cfg.Node.Dir == "" {
		cfg.Node.Dir = t.TempDir()
	}
	running, err := server.Start(t.Context(), cfg)
	if err != nil {
		t.Fatalf("start a server: %v", err)
	}
	cfg.Listen = running.Address()
	s := &Server{Addr: cfg.Listen, Config: cfg, t: t, running: running}
	t.Cleanup(s.Stop)
	return s
}

// Stop closes the server, if it is running.
func (s *Server) Stop() {
	s.t.Helper()
	if s.running == nil {
		return
	}
	// A test that has broken the disk expects Close to say so.
	if healthy, err := s.running.Healthy().Err() == nil, s.running.Close(); healthy && err != nil {
		s.t.Errorf("stop the server: %v", err)
	}
	s.running = nil
}

// Restart stops the server, if it is running, and starts it again.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
		var err error
		if s.running, err = server.Start(s.t.Context(), s.Config); err == nil {
			return
		}
		// The system may have lent the port to another test in the meantime.
		if _, taken := errors.AsType[*net.OpError](err); !taken || time.Now().After(deadline) {
			s.t.Fatalf("restart the server: %v", err)
		}
	}
}
