package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
)

func TestMinorityServesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{})
	r.write(pb.Op_Put, "k")
	before := r.now()
	old := r.depose("k")
	r.write(pb.Op_Del, "k")
	for _, ts := range []uint64{before, math.MaxUint64} {
		resp, err := old.KvGet(t.Context(), &pb.GetRequest{Context: old.Context, Key: []byte("k"), Version: ts})
		if err == nil && resp.RegionError.GetNotLeader() == nil {
			t.Errorf("the deposed leader answered a read with %v", resp)
		}
	}
	req := prewriteOf(pb.Op_Put, "lost", before)
	req.Context, req.TryOnePc = old.Context, true
	if resp, err := old.KvPrewrite(t.Context(), req); err == nil && resp.RegionError == nil {
		t.Errorf("the deposed leader answered a write with %v", resp)
	}
	r.Network.Heal()
	r.AwaitReplicas(3)
	r.wantContents(r.dial())
}

// A write that was proposed may yet commit, so the client must not be told that it did not.
func TestWriteCutOffFromItsQuorumIsUndetermined(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{})
	r.await("a write that was proposed", func() error {
		r.AwaitReplicas(3)
		startTS := r.now()
		_, leader := r.get("k", startTS)
		for _, n := range r.Nodes {
			r.Network.Cut(n.Addr, leader.node.Addr) // they get the entry, and it never learns so
		}
		req := prewriteOf(pb.Op_Put, "k", startTS)
		req.Context, req.TryOnePc = leader.Context, true
		resp, err := leader.KvPrewrite(t.Context(), req)
		r.Network.Heal()
		after, _ := r.get("k", r.now())
		switch {
		case err == nil && resp.RegionError != nil && !after.NotFound:
			t.Fatalf("told %v, but the write was made", resp)
		case after.NotFound:
			return errors.New("the lease ran out first")
		}
		if again := r.prewrite(req); again.OnePcCommitTs == 0 {
			t.Fatalf("the retry got %v, and not its own commit", again)
		}
		return nil
	})
}

func TestCommitTimestampFollowsReadsOnAnotherNode(t *testing.T) {
	t.Parallel()
	wantAbove := func(r *rig, key string, startTS, readTS uint64) {
		req := prewriteOf(pb.Op_Put, key, startTS)
		if req.UseAsyncCommit = true; r.prewrite(req).MinCommitTs <= readTS {
			r.Errorf("may commit at %d, under a read at %d", r.prewrite(req).MinCommitTs, readTS)
		}
	}
	t.Run("after an election", func(t *testing.T) {
		t.Parallel()
		r := newRig(t, 3, cluster.Tuning{})
		startTS, readTS := r.now(), r.now()
		_, leader := r.get("k", readTS)
		leader.node.CutPower()
		wantAbove(r, "k", startTS, readTS)
	})
	t.Run("after a merge", func(t *testing.T) {
		t.Parallel()
		r := newRig(t, 3, cluster.Tuning{MergeAfter: 40 * tick})
		r.split("g", "n")
		r.AwaitStatus("leaders apart", func(s backend.Status) bool { return s.Nodes[0].Leaders < 2 })
		startTS, readTS := r.now(), r.now()
		r.get("h", readTS)
		r.get("x", readTS)
		r.AwaitStatus("one region", func(s backend.Status) bool { return s.Regions == 1 })
		wantAbove(r, "h", startTS, readTS)
		wantAbove(r, "x", startTS, readTS)
	})
}

// A follower can raise no leader's max_ts, and sees none of its memory locks.
func TestFollowerSendsReadsToTheLeader(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{})
	r.write(pb.Op_Put, "k")
	r.await("both followers to name the leader", func() (failure error) {
		ts := r.now()
		_, leader := r.get("k", ts)
		for _, n := range r.Nodes {
			follower := r.replicaOn(n, leader.region)
			follower.ReplicaRead = true
			for _, version := range []uint64{ts, math.MaxUint64} {
				resp, err := follower.KvGet(t.Context(), &pb.GetRequest{Context: follower.Context, Key: []byte("k"), Version: version})
				if n != leader.node && resp.GetRegionError().GetNotLeader().GetLeader().GetStoreId() != leader.Peer.StoreId {
					failure = errors.Join(failure, err, errors.New(resp.String()))
				}
			}
		}
		return failure
	})
}

func (r *rig) lock(key string, startTS uint64) target {
	locked, first := send(r, key, func(to target) (*pb.PessimisticLockResponse, error) {
		return to.KvPessimisticLock(r.Context(), &pb.PessimisticLockRequest{
			Context: to.Context, Mutations: []*pb.Mutation{{Op: pb.Op_PessimisticLock, Key: []byte(key)}},
			PrimaryLock: []byte(key), StartVersion: startTS, ForUpdateTs: startTS, LockTtl: 600_000,
		})
	})
	if len(locked.Errors) > 0 {
		r.Fatal(locked)
	}
	return first
}

// The lock was in one leader's memory alone, so the next let a writer past it.
func TestLockInMemoryDoesNotOutliveAnotherLeader(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{})
	startTS := r.now()
	first := r.lock("k", startTS)
	r.leadOn(first.node, "k")
	r.depose("k")
	r.write(pb.Op_Put, "k")
	r.Network.Heal()
	r.leadOn(first.node, "k")

	req := prewriteOf(pb.Op_Put, "k", startTS)
	req.ForUpdateTs, req.PessimisticActions = startTS, []pb.PrewriteRequest_PessimisticAction{pb.PrewriteRequest_DO_PESSIMISTIC_CHECK}
	if resp := r.prewrite(req); len(resp.Errors) == 0 {
		t.Fatal("the prewrite went over a commit that it never saw")
	}
}

func TestOracleNeverGoesBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{})
	var last uint64
	next := func() (from *servertest.Node) {
		ts, from := r.stamp()
		if ts <= last {
			t.Fatalf("issued %d after %d", ts, last)
		}
		last = ts
		return from
	}
	// Of five reigns on three nodes, two are by one that has led before, and remembers.
	for reign := range 5 {
		r.AwaitReplicas(3)
		leader := next()
		for _, n := range r.Nodes {
			if n != leader {
				n.Skew.Store(int64(time.Duration(1-reign) * time.Hour))
			}
		}
		r.Network.Isolate(leader.Addr)
		r.await("another oracle", func() error {
			if next() == leader {
				return errors.New("the old one still issues")
			}
			return nil
		})
		if ts, err := r.timestampFrom(leader); err == nil {
			t.Fatalf("the deposed oracle issued %d", ts)
		}
		r.Network.Heal()
	}
}

// Each node collects for itself, so a follower can have removed a record that its
// leader then writes again, with a rollback added to it.
func TestRewrittenRecordDoesNotBringBackACollectedValue(t *testing.T) {
	t.Parallel()
	cfg := server.Config{}
	cfg.Node.Retention = time.Millisecond
	r := newRigWith(t, 3, cfg)
	db := r.dial()
	r.await("a hold", func() error { return db.Hold(t.Context(), "test", perkv.Timestamp(r.now()), time.Hour) })
	putAt := r.write(pb.Op_Put, "k")
	r.write(pb.Op_Del, "k")
	r.await("both versions on every node", func() error {
		total, err := check(t.Context(), db)
		if total.Writes != 3*2 {
			err = errors.Join(err, errors.New("some are missing"))
		}
		return err
	})

	// The follower misses the rewrite, and is collected before it applies it.
	_, leader := r.get("k", r.now())
	follower := r.Nodes[leader.Peer.StoreId%3]
	r.Network.DropRaft(follower.Addr)
	send(r, "k", func(to target) (*pb.CheckTxnStatusResponse, error) {
		return to.KvCheckTxnStatus(t.Context(), &pb.CheckTxnStatusRequest{
			Context: to.Context, PrimaryKey: []byte("k"), LockTs: putAt, CurrentTs: math.MaxUint64, RollbackIfNotExist: true,
		})
	})
	r.await("the hold's release", func() error { return db.ReleaseHold(t.Context(), "test") })
	noErr(t, db.Close())
	r.await("the follower's collection", func() error {
		err := follower.CollectHere()
		if s := follower.StatusHere(); err == nil && s.GC.Removed < 2 {
			err = errors.New("the versions are still there")
		}
		return err
	})
	r.Network.Heal()
	r.leadOn(follower, "k")
	if resp, _ := r.get("k", r.now()); !resp.NotFound {
		t.Fatalf("read %v", resp)
	}
}

func TestDeadlockAcrossNodes(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{})
	r.split("b", "c")
	r.awaitBalance(3, 3)
	db, keys := r.dial(), []string{"a", "b", "c"}
	r.await("a deadlock", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), servertest.Patience/4)
		defer cancel()
		var txns []*perkv.Txn
		for _, key := range keys {
			tx, err := db.Begin(ctx, perkv.Pessimistic())
			if err == nil {
				err = tx.Put([]byte(key), nil)
			}
			if txns = append(txns, tx); err != nil {
				return err
			}
		}
		results := make(chan error)
		for i, tx := range txns {
			go func() { results <- errors.Join(tx.Put([]byte(keys[(i+1)%3]), nil), tx.Rollback()) }()
		}
		err := errors.Join(<-results, <-results, <-results)
		if cycle, found := errors.AsType[*perkv.DeadlockError](err); !found || len(cycle.Chain) != 3 || ctx.Err() != nil {
			return errors.Join(err, errors.New("no cycle of three was broken"))
		}
		return nil
	})
}

func TestHandoverKeepsLocksInMemory(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{})
	r.await("a handover that an election did not forestall", func() error {
		r.AwaitReplicas(3)
		key := fmt.Sprint(r.now())
		leader := r.lock(key, r.now()).node
		leader.Restart()
		if resp := r.prewrite(prewriteOf(pb.Op_Put, key, r.now())); len(resp.Errors) == 0 || resp.Errors[0].Locked == nil {
			return fmt.Errorf("a writer got %v", resp)
		}
		return nil
	})
}

func TestErasureReachesThePagesOfAnEarlierLeader(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{})
	db, pairs := r.dial(), manyPairs("k", 50, 10)
	r.put(db, pairs...)
	for range 4 {
		r.wantContents(db, pairs...)
	}
	old := r.depose("k")
	send(r, "k", func(to target) (*pb.DeleteRangeResponse, error) {
		return to.KvDeleteRange(t.Context(), &pb.DeleteRangeRequest{Context: to.Context, StartKey: []byte("k0001"), EndKey: []byte("l")})
	})
	r.Network.Heal()
	r.leadOn(old.node, "k")
	r.wantContents(db, pairs[0])
}
