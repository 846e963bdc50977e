package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/pingcap/kvproto/pkg/pdpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

var errNoAddress = errors.New("no address given")

// reach returns addrs with one that answers first. If none does it says at once
// why, where TiKV's client would try for seconds and say only that it could not.
func reach(ctx context.Context, addrs []string, secure *tls.Config) ([]string, error) {
	if len(addrs) == 0 {
		return nil, errNoAddress
	}
	for _, addr := range addrs {
		if _, _, err := net.SplitHostPort(addr); err != nil {
			return nil, err
		}
	}
	racing, stop := context.WithTimeout(ctx, requestTimeout)
	defer stop()
	failures := make([]error, len(addrs))
	var greeting sync.WaitGroup
	for i, addr := range addrs {
		greeting.Go(func() {
			if failures[i] = greet(racing, addr, secure); failures[i] == nil {
				stop()
			}
		})
	}
	greeting.Wait()
	if i := slices.Index(failures, nil); i >= 0 {
		return slices.Concat(addrs[i:], addrs[:i]), nil
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return nil, errors.Join(failures...)
}

func greet(ctx context.Context, addr string, secure *tls.Config) error {
	// Alone first, since gRPC keeps only the words of why it could not connect.
	probe, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	_ = probe.Close() // nothing was sent
	creds, hint := insecure.NewCredentials(), "does it need TLS?"
	if secure != nil {
		creds, hint = credentials.NewTLS(secure), "does it use TLS with the same CA?"
	}
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(creds))
	if err != nil {
		return err
	}
	defer conn.Close()
	var reached peer.Peer
	switch _, err := pdpb.NewPDClient(conn).GetMembers(ctx, new(pdpb.GetMembersRequest), grpc.Peer(&reached)); {
	case status.Code(err) == codes.Unavailable && reached.Addr != nil:
		return fmt.Errorf("%s cannot serve: %s", addr, status.Convert(err).Message())
	case err != nil:
		return fmt.Errorf("%s does not answer as a server would (%s): %s", addr, hint, status.Convert(err).Message())
	}
	return nil
}
