package cluster_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pingcap/kvproto/pkg/errorpb"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/metapb"
	"github.com/pingcap/kvproto/pkg/pdpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/remote"
)

var (
	seed    = flag.Uint64("seed", 1, "seed of the randomized tests")
	effort  = flag.Int("effort", 1, "multiplies the length of the randomized tests")
	verbose = flag.Bool("log", false, "show the nodes' logs")
)

const tick = 25 * time.Millisecond

func noErr(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got error %v, want one with %q", err, words)
	}
}

// A rig is a cluster, with ways to speak to it both as a user and node by node.
type rig struct {
	*servertest.Cluster
	*testing.T
	conns map[*servertest.Node]*grpc.ClientConn
}

func newRig(t *testing.T, nodes int, tuning cluster.Tuning) *rig {
	t.Helper()
	return newRigWith(t, nodes, server.Config{Tuning: tuning})
}

func newRigWith(t *testing.T, nodes int, cfg server.Config) *rig {
	t.Helper()
	if cfg.Tick = tick; *verbose {
		cfg.Node.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	return &rig{servertest.StartCluster(t, nodes, *seed, cfg), t, map[*servertest.Node]*grpc.ClientConn{}}
}

func (r *rig) await(what string, try func() error) {
	r.Helper()
	servertest.Await(r.T, what, try)
}

func (r *rig) dial() (db *perkv.DB) {
	r.Helper()
	r.await("a connection", func() (err error) {
		db, err = remote.Dial(r.Context(), r.Addrs(), nil)
		return err
	})
	r.Cleanup(func() { _ = db.Close() }) // the cluster may be gone
	return db
}

// put commits "key=value" pairs, and a deletion for a key alone.
func (r *rig) put(db *perkv.DB, pairs ...string) {
	r.Helper()
	r.await("a commit", func() error {
		return db.Update(r.Context(), func(tx *perkv.Txn) (err error) {
			for _, pair := range pairs {
				if key, value, isPut := strings.Cut(pair, "="); isPut {
					err = errors.Join(err, tx.Put([]byte(key), []byte(value)))
				} else {
					err = errors.Join(err, tx.Delete([]byte(key)))
				}
			}
			return err
		})
	})
}

func contents(ctx context.Context, db *perkv.DB) (pairs []string, _ error) {
	err := db.View(ctx, func(tx *perkv.Txn) error {
		for p, err := range tx.Scan(perkv.Range{}) {
			if err != nil {
				return err
			}
			pairs = append(pairs, fmt.Sprintf("%s=%s", p.Key, p.Value))
		}
		return nil
	})
	return pairs, err
}

func (r *rig) wantContents(db *perkv.DB, want ...string) {
	r.Helper()
	var got []string
	r.await("a scan", func() (err error) {
		got, err = contents(r.Context(), db)
		return err
	})
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.Fatalf("the cluster holds %d pairs, %.200s, want %d, %.200s", len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
	}
}

func manyPairs(prefix string, n, size int) (pairs []string) {
	for i := range n {
		pairs = append(pairs, fmt.Sprintf("%s%04d=%0*d", prefix, i, size, i))
	}
	return pairs
}

func (r *rig) conn(n *servertest.Node) *grpc.ClientConn {
	if r.conns[n] == nil {
		conn, err := grpc.NewClient("passthrough:///"+n.Addr, grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: tick, MaxDelay: tick}, MinConnectTimeout: time.Minute}))
		noErr(r.T, err)
		r.Cleanup(func() { _ = conn.Close() })
		r.conns[n] = conn
	}
	return r.conns[n]
}

// header returns what a node wants in calls to placement.
func (r *rig) header(n *servertest.Node) (*pdpb.RequestHeader, error) {
	info, err := pdpb.NewPDClient(r.conn(n)).GetClusterInfo(r.Context(), new(pdpb.GetClusterInfoRequest))
	return &pdpb.RequestHeader{ClusterId: info.GetHeader().GetClusterId()}, err
}

// onPlacement makes a call of each running node until one answers, which it returns.
func (r *rig) onPlacement(call func(*servertest.Node, pdpb.PDClient, *pdpb.RequestHeader) error) (leader *servertest.Node) {
	r.Helper()
	r.await("placement", func() (err error) {
		for _, leader = range r.Nodes {
			var h *pdpb.RequestHeader
			if !leader.Running() {
				continue
			}
			if h, err = r.header(leader); err == nil {
				err = call(leader, pdpb.NewPDClient(r.conn(leader)), h)
			}
			if err == nil {
				break
			}
		}
		return err
	})
	return leader
}

func (r *rig) timestampFrom(n *servertest.Node) (uint64, error) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	h, errHeader := r.header(n)
	stream, err := pdpb.NewPDClient(r.conn(n)).Tso(ctx)
	if err = errors.Join(errHeader, err); err == nil {
		err = stream.Send(&pdpb.TsoRequest{Header: h, Count: 1})
	}
	if err != nil {
		return 0, err
	}
	resp, err := stream.Recv()
	return uint64(tso.FromParts(resp.GetTimestamp().GetPhysical(), resp.GetTimestamp().GetLogical())), err
}

// stamp returns a new timestamp, and the node that issued it.
func (r *rig) stamp() (ts uint64, from *servertest.Node) {
	r.Helper()
	from = r.onPlacement(func(n *servertest.Node, _ pdpb.PDClient, _ *pdpb.RequestHeader) (err error) {
		ts, err = r.timestampFrom(n)
		return err
	})
	return ts, from
}

func (r *rig) now() uint64 {
	r.Helper()
	ts, _ := r.stamp()
	return ts
}

func (r *rig) split(keys ...string) {
	r.Helper()
	r.onPlacement(func(_ *servertest.Node, pd pdpb.PDClient, h *pdpb.RequestHeader) error {
		req := &pdpb.SplitRegionsRequest{Header: h}
		for _, key := range keys {
			req.SplitKeys = append(req.SplitKeys, region.EncodeBound([]byte(key)))
		}
		resp, err := pd.SplitRegions(r.Context(), req)
		if failure := resp.GetHeader().GetError(); failure != nil {
			return errors.New(failure.Message)
		}
		return err
	})
}

// A target is one replica of a region.
type target struct {
	node   *servertest.Node
	region *metapb.Region
	tikvpb.TikvClient
	*pb.Context
}

func (r *rig) replicaOn(n *servertest.Node, meta *metapb.Region) target {
	c := &pb.Context{RegionId: meta.Id, RegionEpoch: meta.RegionEpoch}
	for _, p := range meta.Peers {
		if r.Nodes[p.StoreId-1] == n {
			c.Peer = p
		}
	}
	return target{n, meta, tikvpb.NewTikvClient(r.conn(n)), c}
}

// leaderOf returns the replica that placement takes to lead a key's region.
func (r *rig) leaderOf(key string) (leader target) {
	r.Helper()
	r.onPlacement(func(_ *servertest.Node, pd pdpb.PDClient, h *pdpb.RequestHeader) error {
		resp, err := pd.GetRegion(r.Context(), &pdpb.GetRegionRequest{Header: h, RegionKey: region.EncodeBound([]byte(key))})
		if err == nil && resp.Leader == nil {
			err = errors.New("no region")
		}
		if err == nil {
			leader = r.replicaOn(r.Nodes[resp.Leader.StoreId-1], resp.Region)
		}
		return err
	})
	return leader
}

// send repeats a request until the leader of a key's region answers it.
func send[Resp interface{ GetRegionError() *errorpb.Error }](r *rig, key string, call func(target) (Resp, error)) (resp Resp, by target) {
	r.Helper()
	r.await("an answer about "+key, func() (err error) {
		by = r.leaderOf(key)
		if resp, err = call(by); err == nil && resp.GetRegionError() != nil {
			err = errors.New(resp.GetRegionError().String())
		}
		return err
	})
	return resp, by
}

func (r *rig) get(key string, ts uint64) (*pb.GetResponse, target) {
	r.Helper()
	return send(r, key, func(to target) (*pb.GetResponse, error) {
		return to.KvGet(r.Context(), &pb.GetRequest{Context: to.Context, Key: []byte(key), Version: ts})
	})
}

func prewriteOf(op pb.Op, key string, startTS uint64) *pb.PrewriteRequest {
	return &pb.PrewriteRequest{Mutations: []*pb.Mutation{{Op: op, Key: []byte(key), Value: []byte("v")}}, PrimaryLock: []byte(key), StartVersion: startTS, LockTtl: 3000}
}

func (r *rig) prewrite(req *pb.PrewriteRequest) *pb.PrewriteResponse {
	r.Helper()
	resp, _ := send(r, string(req.Mutations[0].Key), func(to target) (*pb.PrewriteResponse, error) {
		req.Context = to.Context
		return to.KvPrewrite(r.Context(), req)
	})
	return resp
}

// write commits one key in two phases, and returns the commit timestamp.
func (r *rig) write(op pb.Op, key string) uint64 {
	r.Helper()
	startTS := r.now()
	prewritten, commitTS := r.prewrite(prewriteOf(op, key, startTS)), r.now()
	committed, _ := send(r, key, func(to target) (*pb.CommitResponse, error) {
		return to.KvCommit(r.Context(), &pb.CommitRequest{Context: to.Context, Keys: [][]byte{[]byte(key)}, StartVersion: startTS, CommitVersion: commitTS})
	})
	if len(prewritten.Errors) > 0 || committed.Error != nil {
		r.Fatalf("write %s: %v, %v", key, prewritten, committed)
	}
	return commitTS
}

// depose cuts a key's leader off until another node has served the key, and returns it.
func (r *rig) depose(key string) (old target) {
	r.Helper()
	r.AwaitReplicas(3)
	_, old = r.get(key, r.now())
	r.Network.Isolate(old.node.Addr)
	r.await("a new leader", func() error {
		if _, next := r.get(key, r.now()); next.node == old.node {
			return errors.New("the old one still serves")
		}
		return nil
	})
	return old
}

// leadOn deposes a key's leaders until a given node has it.
func (r *rig) leadOn(n *servertest.Node, key string) {
	r.Helper()
	r.await("the right leader", func() error {
		if _, by := r.get(key, r.now()); by.node == n {
			return nil
		}
		r.depose(key)
		r.Network.Heal()
		return errors.New("another node leads")
	})
}

// awaitBalance waits until replicas and leaders are spread evenly over so many nodes.
func (r *rig) awaitBalance(nodes, regions int) {
	r.Helper()
	r.AwaitStatus("balance", func(s backend.Status) bool {
		even := len(s.Nodes) == nodes && s.Regions == regions && s.MinReplicas == min(nodes, 3)
		for _, n := range s.Nodes {
			even = even && abs(n.Replicas*nodes-regions*min(nodes, 3)) < 2*nodes && abs(n.Leaders*nodes-regions)*5 <= max(regions, 5*nodes-5)
		}
		return even
	})
}

func abs(n int) int { return max(n, -n) }
