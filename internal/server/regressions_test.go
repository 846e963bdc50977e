package server_test

import (
	"fmt"
	"sync"
	"testing"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
)

// Each of these was once a bug in TiKV or its client. A scenario's timestamps
// are at most 100 above its base b, and nothing has been read at them.
var regressions = map[string]func(t *testing.T, r *rig, b uint64){
	"a status check leaves a rollback behind": func(t *testing.T, r *rig, b uint64) {
		accepted(t, r.prewrite("s", b+10, primary("p")))
		wantEqual(t, r.expire("p", b+10, false), pb.Action_LockNotExistRollback)
		wantText(t, r.prewrite("p", b+10).Errors, "reason:SelfRolledBack")
		wantText(t, r.commit("p", b+10, b+20).Error.GetRetryable(), "TxnLockNotFound")
	},
	"a newer rollback does not erase a primary's": func(t *testing.T, r *rig, b uint64) {
		r.expire("p", b+10, false)
		accepted(t, r.prewrite("p", b+20))
		r.rollback("p", b+20)
		wantText(t, r.lock("p", b+10, b+30).Errors, "PessimisticLockRolledBack")
	},
	"a commit keeps a rollback at its timestamp": func(t *testing.T, r *rig, b uint64) {
		accepted(t, r.prewrite("k", b+10, async))
		accepted(t, must(r.kv.KvCleanup(r.ctx, &pb.CleanupRequest{Context: r.at("k"), Key: []byte("k"), StartVersion: b + 20})))
		accepted(t, r.commit("k", b+10, b+20))
		r.wantValue("k", b+30, "v")
		wantText(t, r.prewrite("k", b+20).Errors, "conflict:")
	},
	"a replayed prewrite that meets a newer lock succeeds": func(t *testing.T, r *rig, b uint64) {
		r.write("k", b+5, b+15, async)
		accepted(t, r.prewrite("k", b+20))
		wantEqual(t, accepted(t, r.prewrite("k", b+5, async)).MinCommitTs, b+15)
		wantEqual(t, r.locks(latest)[0].LockVersion, b+20)
	},
	"a stale prewrite does not bring back a deleted key": func(t *testing.T, r *rig, b uint64) {
		accepted(t, r.lock("p", b+10, b+10))
		r.write("p,i", b+10, b+20, pessimistic(b+10, locked, unlocked), async)
		r.write("i", b+30, b+40, deletes)
		replay := []prewriteOption{pessimistic(b+10, unlocked), primary("p"), async}
		for _, opts := range [][]prewriteOption{replay, append(replay, retried)} {
			wantEqual(t, accepted(t, r.prewrite("i", b+10, opts...)).MinCommitTs, b+20)
			wantEqual(t, len(r.locks(latest)), 0)
			r.wantValue("i", b+50, absent)
		}
	},
	"a stale forced lock hides no lost update": func(t *testing.T, r *rig, b uint64) {
		accepted(t, r.forceLock("k", b+10))
		r.unlock("k", b+10)
		r.write("k", b+15, b+20)
		wantEqual(t, accepted(t, r.forceLock("k", b+10)).Results[0].LockedWithConflictTs, b+20)
		wantText(t, r.prewrite("k", b+10, pessimistic(b+10, locked), func(req *pb.PrewriteRequest) {
			req.ForUpdateTsConstraints = []*pb.PrewriteRequest_ForUpdateTSConstraint{{ExpectedForUpdateTs: b + 10}}
		}).Errors, "PessimisticLockNotFound")
	},
	"a retried pessimistic prewrite has no false conflict": func(t *testing.T, r *rig, b uint64) {
		r.write("i", b+12, b+15)
		r.rollback("j", b+30)
		accepted(t, r.lock("p", b+10, b+20))
		for _, key := range []string{"i", "j"} {
			accepted(t, r.prewrite(key, b+10, pessimistic(b+20, unlocked), primary("p"), retried))
		}
	},
	"a change of a lock's owner can close a deadlock": func(t *testing.T, r *rig, _ uint64) {
		// A wait lasts a second at most, so on a slow machine the three may not overlap at first.
		eventually(t, "the waits overlap", func() bool { return deadlockByHandover(t, r) })
	},
	"a read from the future does not raise max_ts": func(t *testing.T, r *rig, b uint64) {
		wantText(t, r.get("x", b+hour).Error, "in the future")
		r.wantValue("x", latest, absent)
		r.put("k", "v")
		r.wantValue("k", r.now(), "v")
	},
	"a lock sweep finds an abandoned pessimistic primary": func(t *testing.T, r *rig, b uint64) {
		accepted(t, r.lock("p", b+10, b+10))
		wantEqual(t, len(r.locks(b+50)), 1)
		wantEqual(t, r.expire("p", b+10, true), pb.Action_TTLExpirePessimisticRollback)
		wantEqual(t, len(r.locks(b+50)), 0)
	},
}

func TestRegressions(t *testing.T) {
	t.Parallel()
	for name, scenario := range regressions {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			scenario(t, r, must(r.timestamps(100))-100)
		})
	}
}

// deadlockByHandover reports false if a wait timed out too soon to tell.
func deadlockByHandover(t *testing.T, r *rig) bool {
	owner, older, younger := r.now(), r.now(), r.now()
	a, b := fmt.Sprint("a", owner), fmt.Sprint("b", owner)
	accepted(t, r.forceLock(a, owner))
	accepted(t, r.forceLock(b, younger))
	var heir, victim *pb.PessimisticLockResponse
	var waits sync.WaitGroup
	ended := make(chan struct{}, 3)
	waits.Go(func() { heir = r.forceLock(a, older); ended <- struct{}{} })
	waits.Go(func() { victim = r.forceLock(a, younger); ended <- struct{}{} })
	waits.Go(func() { r.forceLock(b, older); ended <- struct{}{} })
	eventually(t, "all three wait", func() bool {
		return len(ended) > 0 || len(must(r.kv.GetLockWaitInfo(r.ctx, &pb.GetLockWaitInfoRequest{})).Entries) == 3
	})
	r.unlock(a, owner)
	r.unlock(b, younger)
	waits.Wait()
	if len(victim.Errors) == 0 || victim.Errors[0].Deadlock == nil {
		return false
	}
	accepted(t, heir)
	wantEqual(t, victim.Results[0].Type, pb.PessimisticLockKeyResultType_LockResultFailed)
	var chain []any
	for _, wait := range victim.Errors[0].Deadlock.WaitChain {
		chain = append(chain, wait.Txn, wait.WaitForTxn, string(wait.Key), string(wait.ResourceGroupTag))
	}
	wantEqual(t, fmt.Sprint(chain), fmt.Sprint([]any{older, younger, b, "tag-" + b, younger, older, a, "tag-" + a}))
	return true
}
