package server_test

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"testing"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
)

func TestScanPages(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.split("m")
	for _, key := range strings.Fields("a b d e z") {
		r.put(key, "1")
	}
	lockTS := r.now()
	accepted(t, r.prewrite("c", lockTS))
	for _, c := range []struct {
		req                 pb.ScanRequest
		resolved, committed []uint64
		want                string
	}{
		{req: pb.ScanRequest{Limit: 9}, want: "a=1 b=1 locked d=1 e=1"},
		{req: pb.ScanRequest{Limit: 3}, want: "a=1 b=1 locked"},
		{req: pb.ScanRequest{}, want: ""},
		{req: pb.ScanRequest{Limit: 9, StartKey: []byte("d"), EndKey: []byte("zz"), KeyOnly: true}, want: "d= e="},
		{req: pb.ScanRequest{Limit: 9, StartKey: []byte("e"), EndKey: []byte("b"), Reverse: true}, want: "d=1 locked b=1"},
		{req: pb.ScanRequest{Limit: 2, Reverse: true}, want: "e=1 d=1"},
		{req: pb.ScanRequest{Limit: 9, StartKey: []byte("e"), EndKey: []byte("b")}, want: ""},
		{req: pb.ScanRequest{Limit: 3}, resolved: []uint64{lockTS}, want: "a=1 b=1 d=1"},
		{req: pb.ScanRequest{Limit: 3}, committed: []uint64{lockTS}, want: "a=1 b=1 c=v"},
	} {
		c.req.Context, c.req.Version = r.at("a"), r.now()
		c.req.Context.ResolvedLocks, c.req.Context.CommittedLocks = c.resolved, c.committed
		var rows []string
		for _, pair := range accepted(t, must(r.kv.KvScan(r.ctx, &c.req))).Pairs {
			if rows = append(rows, fmt.Sprintf("%s=%s", pair.Key, pair.Value)); pair.Error.GetLocked().GetLockVersion() == lockTS {
				rows[len(rows)-1] = "locked"
			}
		}
		wantEqual(t, strings.Join(rows, " "), c.want)
	}
}

func TestLocksAreListedPastAPage(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	names := make([]string, 5000)
	for i := range names {
		names[i] = fmt.Sprintf("k%04d", i)
	}
	accepted(t, r.prewrite(strings.Join(names, ","), r.now()))
	for _, limit := range []uint32{0, 7, 4096, 4100} {
		locks := accepted(t, must(r.kv.KvScanLock(r.ctx, &pb.ScanLockRequest{Context: r.at("k"), MaxVersion: latest, Limit: limit}))).Locks
		wantEqual(t, len(locks), cmp.Or(int(limit), len(names)))
		wantEqual(t, string(locks[len(locks)-1].Key), names[len(locks)-1])
	}
}

func TestDebugCallsShowRecords(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	startTS, commitTS, lockTS := r.now(), r.now(), r.now()
	big := strings.Repeat("x", 300)
	r.write("k", startTS, commitTS, value(big))
	accepted(t, r.prewrite("k", lockTS))
	found := accepted(t, must(r.kv.MvccGetByStartTs(r.ctx, &pb.MvccGetByStartTsRequest{Context: r.at("k"), StartTs: startTS})))
	wantEqual(t, string(found.Key), "k")
	wantEqual(t, fmt.Sprint(found.Info.Lock.StartTs, found.Info.Writes[0].CommitTs), fmt.Sprint(lockTS, commitTS))
	wantEqual(t, string(found.Info.Values[0].Value), big)
}

func TestUnexpectedLostLockComesWithHistory(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	startTS, commitTS, slow, stranger := r.now(), r.now(), r.now(), r.now()
	r.write("k", startTS, commitTS)
	r.rollback("k", slow)
	records := accepted(t, must(r.kv.MvccGetByKey(r.ctx, &pb.MvccGetByKeyRequest{Context: r.at("k"), Key: []byte("k")}))).Info
	lockNotFound := field(12, field(1, []byte("k")))
	debugInfo := field(100, field(1, field(1, []byte("k")), field(2, must(records.Marshal()))))

	rolledBack := r.commit("k", slow, r.now()).Error
	wantText(t, rolledBack.Retryable, "TxnLockNotFound")
	wantEqual(t, string(rolledBack.XXX_unrecognized), string(lockNotFound))

	ofSecondary := &pb.CommitRequest{Context: r.at("k"), Keys: keys("k"), StartVersion: slow, CommitVersion: r.now(), XXX_unrecognized: number(6, 2)}
	for _, unexpected := range []*pb.KeyError{r.commit("k", stranger, r.now()).Error, must(r.kv.KvCommit(r.ctx, ofSecondary)).Error} {
		wantText(t, unexpected.Retryable, "TxnLockNotFound", fmt.Sprintf("of %d at %d", startTS, commitTS))
		wantEqual(t, string(unexpected.XXX_unrecognized), string(lockNotFound)+string(debugInfo))
	}
}

func TestRequestsOfABatchRunSideBySide(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	// In series the lock would always time out, before the request that frees it ran.
	eventually(t, "a lock is freed by a later request of its batch", func() bool {
		holder, waiter := r.now(), r.now()
		key := fmt.Sprint("k", holder)
		accepted(t, r.lock(key, holder, holder))
		wait := r.lockRequest(key, waiter, waiter)
		wait.WakeUpMode = pb.PessimisticLockWakeUpMode_WakeUpModeForceLock
		free := &pb.BatchRollbackRequest{Context: r.at(key), Keys: keys(key), StartVersion: holder}
		replies := r.batch(
			&batchRequest{Cmd: &tikvpb.BatchCommandsRequest_Request_PessimisticLock{PessimisticLock: wait}},
			&batchRequest{Cmd: &tikvpb.BatchCommandsRequest_Request_BatchRollback{BatchRollback: free}},
		)
		return len(replies[0].GetPessimisticLock().Errors) == 0
	})
}

func TestLockThatJustOvertakesARollbackIsGranted(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	eventually(t, "a lock waits briefly for a rollback, and is granted", func() bool {
		holder, waiter := r.now(), r.now()
		key := fmt.Sprint("k", holder)
		accepted(t, r.lock(key, holder, holder))
		answer, waited := make(chan *pb.PessimisticLockResponse, 1), false
		go func() { answer <- r.lock(key, waiter, waiter) }()
		for !waited && len(answer) == 0 {
			waited = len(must(r.kv.GetLockWaitInfo(r.ctx, &pb.GetLockWaitInfoRequest{})).Entries) > 0
		}
		r.rollback(key, holder)
		return len((<-answer).Errors) == 0 && waited
	})
}

func TestStreamAnswersAfterItsLastRequest(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stream := must(r.kv.BatchCommands(r.ctx))
	slow := &tikvpb.BatchCommandsRequest_Request_Empty{Empty: &tikvpb.BatchCommandsEmptyRequest{TestId: 7, DelayTime: 20}}
	noErr(t, stream.Send(numbered(0, &batchRequest{Cmd: slow}, &batchRequest{})))
	noErr(t, stream.CloseSend())
	replies := r.replies(stream, 2)
	wantEqual(t, replies[0].GetEmpty().TestId, 7)
	wantEqual(t, replies[1].Cmd, nil)
	wantEqual(t, errOf(stream.Recv()), io.EOF)
}

func TestOnePhaseCommitLandsAboveReadsFromBeforeARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	startTS, readTS := r.now(), must(r.timestamps(100))
	r.wantValue("k", readTS, absent)
	r.restart()
	accepted(t, r.prewrite("k", startTS, onePhase))
	r.wantValue("k", readTS, absent)
	r.wantValue("k", r.now(), "v")
}
