package server

import (
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/perkv/perkv/internal/replica"
	"github.com/perkv/perkv/internal/wire"
)

// An admin call's error is marked by each node that it passes through.
func TestErrorSaysOnceThatTheClusterIsNotReady(t *testing.T) {
	for _, cause := range []error{wire.ErrElsewhere, replica.ErrStale, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}} {
		passedOn := wire.TextError(wire.ErrorText(elsewhere(cause)))
		if text := elsewhere(passedOn).Error(); strings.Count(text, wire.ErrElsewhere.Error()) != 1 {
			t.Errorf("got %q", text)
		}
	}
}
