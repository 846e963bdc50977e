package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
)

// load keeps adding keys after all others. stop returns them, and what went wrong.
func load(db *perkv.DB) (stop func() ([]string, error)) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	var pairs []string
	var failures error
	running.Go(func() {
		for i := 0; !stopped.Load() && failures == nil; i++ {
			key := fmt.Sprintf("~%06d", i)
			err := errors.New("not tried")
			for giveUp := time.Now().Add(servertest.Patience); err != nil && time.Now().Before(giveUp); {
				err = db.Update(context.Background(), func(tx *perkv.Txn) error { return tx.Put([]byte(key), nil) })
			}
			pairs, failures = append(pairs, key+"="), err
			time.Sleep(5 * time.Millisecond)
		}
	})
	return func() ([]string, error) {
		stopped.Store(true)
		running.Wait()
		return pairs, failures
	}
}

func (r *rig) remove(db *perkv.DB, id uint64) {
	r.Helper()
	r.await("a removal", func() error { return db.RemoveNode(r.Context(), id) })
}

// check returns how many keys and versions the nodes have between them.
func check(ctx context.Context, db *perkv.DB) (total perkv.CheckReport, _ error) {
	for report, err := range db.Check(ctx) {
		if total.Keys, total.Writes = total.Keys+report.Keys, total.Writes+report.Writes; err != nil || len(report.Problems) > 0 {
			return total, errors.Join(err, fmt.Errorf("%+v", report.Problems))
		}
	}
	return total, nil
}

func (r *rig) wantSound(db *perkv.DB) {
	r.Helper()
	r.await("a check", func() error {
		_, err := check(r.Context(), db)
		return err
	})
}

func TestGrowFromOneNodeToFiveAndBackToThree(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, cluster.Tuning{})
	db, pairs := r.dial(), manyPairs("k", 3000, 600)
	r.put(db, pairs...)
	var cuts []string
	for i := 1; i < 15; i++ {
		cuts = append(cuts, fmt.Sprintf("k%04d", 200*i))
	}
	r.split(cuts...)
	stop := load(db)
	for range 4 {
		r.Add()
	}
	r.awaitBalance(5, 15)

	r.remove(db, 1)
	r.remove(db, 4)
	for _, n := range []*servertest.Node{r.Nodes[0], r.Nodes[3]} {
		r.await("a removed node to stop", func() error {
			if !errors.Is(context.Cause(n.Healthy()), cluster.ErrRemoved) {
				return errors.New("it runs on")
			}
			return nil
		})
		n.Stop()
		_, err := server.Start(t.Context(), server.Config{Node: n.Config.Node, Listen: "127.0.0.1:0"})
		wantErr(t, err, "has been removed")
	}
	r.awaitBalance(3, 15)
	added, err := stop()
	noErr(t, err)
	r.wantContents(db, append(pairs, added...)...)
	r.wantSound(db)
}

func TestDeadNodeIsReplacedAndCleansUpIfItReturns(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{ReplaceAfter: 40 * tick})
	db, pairs := r.dial(), manyPairs("k", 100, 300)
	r.put(db, pairs...)
	r.AwaitReplicas(3)
	r.Add()
	r.Nodes[0].CutPower()
	r.AwaitStatus("a replacement", func(s backend.Status) bool { return s.MinReplicas == 3 && s.Nodes[0].Replicas == 0 })
	r.put(db, "k0000")

	r.Nodes[0].Restart()
	r.await("the old replica to go", func() error {
		total, err := check(t.Context(), db)
		if err == nil && total.Keys != 3*100 {
			err = fmt.Errorf("%d keys", total.Keys)
		}
		return err
	})
	r.wantContents(db, pairs[1:]...)
}

func TestNodeThatMissedSplitsAndItsLogGetsSnapshots(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{MaxLog: 4 << 10})
	db, pairs := r.dial(), manyPairs("k", 600, 4000)
	r.put(db, "gone=1", "k0100=old")
	r.AwaitReplicas(3)
	away := r.Nodes[2]
	away.CutPower()
	r.put(db, "gone")
	for part := range slices.Chunk(pairs, 50) {
		r.put(db, part...)
	}
	r.split("k0100", "k0500")
	abandoned := r.now()
	r.prewrite(prewriteOf(pb.Op_Put, "k0100x", abandoned))
	away.Restart()
	r.AwaitReplicas(3)

	r.leadOn(away, "k0100")
	if resp, _ := r.get("k0100x", r.now()); resp.Error.GetLocked().GetLockVersion() != abandoned {
		t.Errorf("a lock that came by snapshot reads as %v", resp)
	}
	r.wantContents(db, pairs...)
	r.wantSound(db)
}

func TestRegionsSplitAsTheyGrowAndMergeOnceEmptied(t *testing.T) {
	t.Parallel()
	cfg := server.Config{Tuning: cluster.Tuning{RegionSize: 256 << 10, MergeAfter: 20 * tick}}
	cfg.Node.Retention, cfg.Node.MemoryLimit = time.Millisecond, 8<<20
	r := newRigWith(t, 3, cfg)
	db := r.dial()
	var keys []string
	for i := range 300 {
		keys = append(keys, fmt.Sprintf("k%04d", i))
		noise := make([]byte, 4000)
		_, _ = rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}).Read(noise) // it never fails
		r.put(db, keys[i]+"="+string(noise))
	}
	r.put(db, "z=stays")
	r.AwaitStatus("splits", func(s backend.Status) bool { return s.Regions >= 3 })
	r.split("z")
	before := r.now()
	r.put(db, keys...)
	r.await("merges", func() error {
		err := db.GC(t.Context())
		if s := r.AwaitReplicas(3); err == nil && s.Regions > 2 {
			err = fmt.Errorf("%d regions", s.Regions)
		}
		return err
	})
	if resp, _ := r.get(keys[299], before); !strings.Contains(resp.Error.GetAbort(), "SnapshotTooOld") {
		t.Errorf("a read from before the merged region was emptied got %v", resp)
	}
	r.put(db, "k0299=back")
	r.wantContents(db, "k0299=back", "z=stays")
	r.wantSound(db)
}

func TestCollectionReachesEveryNodeAndSettlesLocksAcrossThem(t *testing.T) {
	t.Parallel()
	cfg := server.Config{}
	cfg.Node.Retention = time.Hour
	r := newRigWith(t, 3, cfg)
	r.split("b", "c")
	r.awaitBalance(3, 3)
	// A client dies with its primary committed, and the primary is then overwritten.
	startTS := r.now()
	for _, key := range []string{"a", "b"} {
		req := prewriteOf(pb.Op_Put, key, startTS)
		req.PrimaryLock, req.LockTtl = []byte("a"), 600_000
		r.prewrite(req)
	}
	commitTS := r.now()
	send(r, "a", func(to target) (*pb.CommitResponse, error) {
		return to.KvCommit(t.Context(), &pb.CommitRequest{Context: to.Context, Keys: [][]byte{[]byte("a")}, StartVersion: startTS, CommitVersion: commitTS})
	})
	r.write(pb.Op_Del, "a")

	// Any node can set the retention.
	r.Nodes[2].Config.Node.Retention = time.Millisecond
	r.Nodes[2].Restart()
	for _, n := range r.Nodes {
		r.await("collection, unasked", func() error {
			if s := n.StatusHere(); s.GC.Removed < 2 {
				return fmt.Errorf("%+v", s.GC)
			}
			return nil
		})
	}
	r.wantContents(r.dial(), "b=v")
}

func TestStopHandsLeadershipOver(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{})
	r.split("b", "c", "d", "e", "f")
	r.awaitBalance(3, 6)
	db := r.dial()
	stop := load(db)
	for _, n := range r.Nodes {
		r.await("a handover", func() error {
			r.awaitBalance(3, 6)
			n.Stop()
			// Without it, the others would still be waiting out the silence.
			left := r.AwaitStatus("any status", func(backend.Status) bool { return true })
			if n.Restart(); left.MinReplicas != 2 {
				return fmt.Errorf("%+v", left.Nodes)
			}
			return nil
		})
	}
	added, err := stop()
	noErr(t, err)
	r.wantContents(db, added...)
}

// The second node has to elect itself with the vote of one that has no data for
// the new region, and to fill that one before it can commit anything.
func TestLeaderFillsTheFollowerThatItNeeds(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{MaxLog: 4 << 10})
	db, pairs := r.dial(), manyPairs("k", 100, 4000)
	_, leader := r.get("k", r.now())
	away := r.Nodes[leader.Peer.StoreId%3]
	away.CutPower()
	r.split("k0050")
	for part := range slices.Chunk(pairs, 5) {
		r.put(db, part...)
	}
	leader.node.CutPower()
	away.Restart()
	r.wantContents(db, pairs...)
}
