package servertest

import (
	"context"

	"github.com/pingcap/kvproto/pkg/pdpb"
	"github.com/tikv/client-go/v2/util/codec"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/remote"
)

// Dial returns a DB on the server, which is closed when the test ends.
func (s *Server) Dial(opts *remote.Options) (db *perkv.DB) {
	s.t.Helper()
	// Dial gives up within seconds, and at once on a cluster that is between leaders.
	Await(s.t, "a connection", func() (err error) {
		db, err = remote.Dial(context.Background(), []string{s.Addr}, opts)
		return err
	})
	s.t.Cleanup(func() {
		if err := db.Close(); err != nil {
			s.t.Errorf("close the DB: %v", err)
		}
	})
	return db
}

// SplitAt starts a region at each key. The server must not use TLS.
func (s *Server) SplitAt(keys ...string) {
	s.t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+s.Addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		s.t.Fatal(err)
	}
	defer conn.Close()
	ctx, pd := context.Background(), pdpb.NewPDClient(conn)
	members, err := pd.GetMembers(ctx, new(pdpb.GetMembersRequest))
	if err != nil {
		s.t.Fatal(err)
	}
	req := &pdpb.SplitRegionsRequest{Header: &pdpb.RequestHeader{ClusterId: members.Header.ClusterId}}
	for _, key := range keys {
		req.SplitKeys = append(req.SplitKeys, codec.EncodeBytes(nil, []byte(key)))
	}
	if resp, err := pd.SplitRegions(ctx, req); err != nil || resp.Header.Error != nil {
		s.t.Fatalf("split at %q: %v, %v", keys, resp, err)
	}
}
