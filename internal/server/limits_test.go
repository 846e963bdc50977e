package server_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/pdpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
)

func TestTimestampsFromTheFutureAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ctx, c, k, now := r.ctx, r.at("k"), []byte("k"), r.now()
	future, puts := now+hour, []*pb.Mutation{{Key: k}}
	accepted(t, r.prewrite("k", now))
	lockAbove := r.lockRequest("j", now, now)
	lockAbove.MinCommitTs = future
	for name, reply := range map[string]any{
		"get":             r.get("k", future),
		"batch get":       must(r.kv.KvBatchGet(ctx, &pb.BatchGetRequest{Context: c, Keys: keys("k"), Version: future})),
		"buffer get":      must(r.kv.KvBufferBatchGet(ctx, &pb.BufferBatchGetRequest{Context: c, Keys: keys("k"), Version: future})),
		"scan":            must(r.kv.KvScan(ctx, &pb.ScanRequest{Context: c, Limit: 1, Version: future})),
		"scan locks":      must(r.kv.KvScanLock(ctx, &pb.ScanLockRequest{Context: c, MaxVersion: future})),
		"prewrite":        r.prewrite("j", future),
		"prewrite update": r.prewrite("j", now, pessimistic(future, unlocked)),
		"prewrite floor":  r.prewrite("j", now, onePhase, func(req *pb.PrewriteRequest) { req.MinCommitTs = future }),
		"flush":           must(r.kv.KvFlush(ctx, &pb.FlushRequest{Context: c, Mutations: puts, PrimaryKey: k, StartTs: future, Generation: 1})),
		"commit":          r.commit("k", now, future),
		"commit at max":   r.commit("k", now, latest),
		"rollback":        must(r.kv.KvBatchRollback(ctx, &pb.BatchRollbackRequest{Context: c, Keys: keys("k"), StartVersion: future})),
		"cleanup":         must(r.kv.KvCleanup(ctx, &pb.CleanupRequest{Context: c, Key: k, StartVersion: future})),
		"cleanup now":     must(r.kv.KvCleanup(ctx, &pb.CleanupRequest{Context: c, Key: k, StartVersion: now, CurrentTs: future})),
		"status":          must(r.kv.KvCheckTxnStatus(ctx, &pb.CheckTxnStatusRequest{Context: c, PrimaryKey: k, LockTs: future})),
		"status caller":   must(r.kv.KvCheckTxnStatus(ctx, &pb.CheckTxnStatusRequest{Context: c, PrimaryKey: k, LockTs: now, CallerStartTs: future})),
		"status now":      must(r.kv.KvCheckTxnStatus(ctx, &pb.CheckTxnStatusRequest{Context: c, PrimaryKey: k, LockTs: now, CurrentTs: future})),
		"secondaries":     must(r.kv.KvCheckSecondaryLocks(ctx, &pb.CheckSecondaryLocksRequest{Context: c, Keys: keys("k"), StartVersion: future})),
		"heartbeat":       must(r.kv.KvTxnHeartBeat(ctx, &pb.TxnHeartBeatRequest{Context: c, PrimaryLock: k, StartVersion: now, MinCommitTs: future})),
		"resolve":         must(r.kv.KvResolveLock(ctx, &pb.ResolveLockRequest{Context: c, StartVersion: now, CommitVersion: future})),
		"resolve keys":    must(r.kv.KvResolveLock(ctx, &pb.ResolveLockRequest{Context: c, Keys: keys("k"), StartVersion: now, CommitVersion: future})),
		"resolve many":    must(r.kv.KvResolveLock(ctx, &pb.ResolveLockRequest{Context: c, TxnInfos: []*pb.TxnInfo{{Txn: now, Status: future}}})),
		"lock":            r.lock("j", future, now),
		"lock update":     r.lock("j", now, future),
		"lock floor":      must(r.kv.KvPessimisticLock(ctx, lockAbove)),
		"unlock":          must(r.kv.KVPessimisticRollback(ctx, &pb.PessimisticRollbackRequest{Context: c, StartVersion: now, ForUpdateTs: future})),
		"hold": must(r.pd.UpdateServiceGCSafePoint(ctx, &pdpb.UpdateServiceGCSafePointRequest{
			Header: r.header, ServiceId: k, TTL: 1, SafePoint: future,
		})),
	} {
		t.Run(name, func(t *testing.T) { wantText(t, reply, "in the future") })
	}
	accepted(t, r.commit("k", now, r.now()))
	r.put("j", "v")
	r.wantValue("j", r.now(), "v")
}

func TestMalformedRequestsChangeNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.put("kept", "v")
	now, a, z := r.now(), []byte("a"), []byte("z")
	for want, reply := range map[string]any{
		"repeated":             r.prewrite("k,k", now),
		"key is empty":         r.prewrite("", now, primary("k")),
		"out of range":         r.prewrite("k", 0),
		"pessimistic actions":  r.prewrite("j,k", now, pessimistic(now, locked)),
		"unexpected":           r.prewrite("k", now, func(req *pb.PrewriteRequest) { req.Mutations[0].Op = pb.Op_Rollback }),
		"not after start":      r.commit("k", now, now),
		"needs a start":        must(r.kv.UnsafeDestroyRange(r.ctx, &pb.UnsafeDestroyRangeRequest{})),
		"ends before":          must(r.kv.UnsafeDestroyRange(r.ctx, &pb.UnsafeDestroyRangeRequest{StartKey: z, EndKey: a})),
		"before it starts":     must(r.kv.KvDeleteRange(r.ctx, &pb.DeleteRangeRequest{Context: r.at("k"), StartKey: z, EndKey: a})),
		"store does not match": must(r.kv.KvDeleteRange(r.ctx, &pb.DeleteRangeRequest{})),
	} {
		wantText(t, reply, want)
	}
	stream := must(r.kv.BatchCommands(r.ctx))
	noErr(t, stream.Send(&tikvpb.BatchCommandsRequest{Requests: []*batchRequest{batchedPrewrite(r.prewriteRequest("k", now))}}))
	wantCode(t, errOf(stream.Recv()), codes.InvalidArgument)
	wantCode(t, errOf(r.call("/tikvpb.Tikv/KvGet", []byte("\x0a\xff"))), codes.Internal)
	wantEqual(t, len(r.locks(latest)), 0)
	r.wantValue("kept", latest, "v")
}

func TestSizeLimits(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	longest, largest := strings.Repeat("k", 7279), strings.Repeat("v", 8<<20)
	r.put(longest, largest)
	r.wantValue(longest, latest, largest)
	wantText(t, r.prewrite(longest+"k", r.now()).Errors, "TooLarge", "7279")
	wantText(t, r.prewrite("k", r.now(), primary(longest+"k")).Errors, "TooLarge")
	wantText(t, r.prewrite("k", r.now(), value(largest+"v")).Errors, "TooLarge")
	wantText(t, r.prewrite("j,k", r.now(), value(largest), func(req *pb.PrewriteRequest) {
		req.Mutations[1].Value = make([]byte, 2<<20)
	}).RegionError, "raft_entry_too_large")

	// These are small, but would grow in the server.
	now := r.now()
	manyLocks := r.lockRequest(longest, now, now)
	for i := range 20_000 {
		manyLocks.Mutations = append(manyLocks.Mutations, &pb.Mutation{Op: pb.Op_PessimisticLock, Key: fmt.Append(nil, i)})
	}
	wantText(t, must(r.kv.KvPessimisticLock(r.ctx, manyLocks)).RegionError, "raft_entry_too_large")
	manyValues := r.lockRequest(longest, now, now)
	manyValues.ReturnValues, manyValues.Mutations = true, slices.Repeat(manyValues.Mutations, 1000)
	wantText(t, must(r.kv.KvPessimisticLock(r.ctx, manyValues)).Errors, "TooLarge")
	read := must(r.kv.KvBatchGet(r.ctx, &pb.BatchGetRequest{Context: r.at("k"), Keys: slices.Repeat(keys(longest), 1000), Version: latest}))
	wantText(t, read.Error, "ReplyTooLarge")
	wantText(t, read.Pairs, "ReplyTooLarge")
	emptyMutations := bytes.Repeat(field(2), 1<<20+1)
	wantText(t, errOf(r.call("/tikvpb.Tikv/KvPrewrite", emptyMutations)), "at most 1048576")
	wantText(t, errOf(r.call("/tikvpb.Tikv/BatchCommands", field(1, field(3, emptyMutations)))), "at most 1048576")
	wantEqual(t, len(r.locks(latest)), 0)
}

// A short page would tell the client that the region has no more.
func TestScanTooLargeIsRefusedNotCutShort(t *testing.T) {
	if testing.Short() {
		t.Skip("writes 72 MiB")
	}
	t.Parallel()
	r := newRig(t)
	for i := range 9 {
		r.put(fmt.Sprint(i), strings.Repeat("v", 8<<20))
	}
	req := &pb.ScanRequest{Context: r.at("0"), Version: latest, Limit: 10}
	wantText(t, must(r.kv.KvScan(r.ctx, req)).Error, "ReplyTooLarge")
	req.KeyOnly = true
	wantEqual(t, len(accepted(t, must(r.kv.KvScan(r.ctx, req))).Pairs), 9)
}

// stall asks for many large replies, then for a write, and reads nothing.
func stall(r *rig, gets int) tikvpb.Tikv_BatchCommandsClient {
	r.put("large", strings.Repeat("v", 1<<20))
	conn := r.dial(grpc.WithStaticStreamWindowSize(64<<10), grpc.WithStaticConnWindowSize(64<<10))
	stream := must(tikvpb.NewTikvClient(conn).BatchCommands(r.ctx))
	noErr(r.t, stream.Send(numbered(0, slices.Repeat([]*batchRequest{batchedGet(r.at("large"), "large")}, gets)...)))
	noErr(r.t, stream.Send(numbered(gets, batchedPrewrite(r.prewriteRequest("last", r.now(), onePhase)))))
	return stream
}

func TestClientThatStopsReadingIsHeldUpAlone(t *testing.T) {
	t.Parallel()
	const gets = 24
	r := newRig(t)
	stream := stall(r, gets)
	for i := range 50 {
		r.put("other", fmt.Sprint(i))
		wantEqual(t, string(r.batch(batchedGet(r.at("other"), "other"))[0].GetGet().Value), fmt.Sprint(i))
	}
	r.wantValue("last", latest, absent)
	for _, reply := range r.replies(stream, gets+1)[:gets] {
		wantEqual(t, len(reply.GetGet().Value), 1<<20)
	}
	r.wantValue("last", latest, "v")
}

func TestClientThatNeverReadsIsDropped(t *testing.T) {
	if !*long {
		t.Skip("needs -long")
	}
	t.Parallel()
	r := newRig(t)
	stream := stall(r, 100)
	time.Sleep(40 * time.Second)
	var err error
	for err == nil {
		_, err = stream.Recv()
	}
	wantCode(t, err, codes.ResourceExhausted)
	r.wantValue("last", latest, absent)
}

func TestManyStreamsShareABoundedNumberOfTurns(t *testing.T) {
	t.Parallel()
	const streams, each, most = 6, 1000, 4096 + 6*4
	r := newRig(t)
	db, holder := r.db(), r.now()
	held := r.lockRequest("k0", holder, holder)
	for i := 1; i < each; i++ {
		held.Mutations = append(held.Mutations, &pb.Mutation{Op: pb.Op_PessimisticLock, Key: fmt.Append(nil, "k", i)})
	}
	accepted(t, r.batch(batchedLock(held))[0].GetPessimisticLock())
	var answered atomic.Int64
	for range streams {
		var waits []*batchRequest
		template := r.lockRequest("k0", r.now(), r.now())
		for _, m := range held.Mutations {
			wait := *template
			wait.Mutations, wait.WaitTimeout = []*pb.Mutation{m}, 500
			waits = append(waits, batchedLock(&wait))
		}
		stream := must(tikvpb.NewTikvClient(r.dial()).BatchCommands(r.ctx))
		noErr(t, stream.Send(numbered(0, waits...)))
		go func() {
			for batch, err := stream.Recv(); err == nil; batch, err = stream.Recv() {
				answered.Add(int64(len(batch.Responses)))
			}
		}()
	}
	eventually(t, "every answer", func() bool {
		if waiting := db.Stats().Waiting; waiting > most {
			t.Fatalf("%d requests are running", waiting)
		}
		return answered.Load() == streams*each
	})
}

func batchedLock(req *pb.PessimisticLockRequest) *batchRequest {
	return &batchRequest{Cmd: &tikvpb.BatchCommandsRequest_Request_PessimisticLock{PessimisticLock: req}}
}
