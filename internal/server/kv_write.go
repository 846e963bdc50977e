package server

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"

	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/wire"
)

func (k *kv) prewrite(ctx context.Context, c *pb.Context, r *mvcc.PrewriteRequest) (result mvcc.PrewriteResult, err error) {
	keys, size := make([][]byte, len(r.Mutations)), 0
	for i, m := range r.Mutations {
		keys[i], size = m.Key, size+len(m.Value)
	}
	for _, key := range r.Secondaries {
		size += len(key) + 1
	}
	if err := r.Check(); err != nil {
		return result, err
	}
	err = k.inTxn(ctx, uint64(r.StartTS), claim{c, keys, uint64(max(r.ForUpdateTS, r.MinCommitTS))}, func(v cluster.Visit) (err error) {
		if err = checkLocks(v.Region, r.Primary, keys, size); err == nil {
			result, err = k.store.Prewrite(ctx, r)
		}
		return err
	})
	return result, err
}

func (k *kv) KvPrewrite(ctx context.Context, req *pb.PrewriteRequest) (*pb.PrewriteResponse, error) {
	resp := new(pb.PrewriteResponse)
	r, err := wire.Prewrite(req)
	if err == nil {
		var result mvcc.PrewriteResult
		if result, err = k.prewrite(ctx, req.Context, r); err == nil {
			resp.MinCommitTs, resp.OnePcCommitTs = uint64(result.MinCommitTS), uint64(result.CommitTS)
		}
	}
	return resp, k.reportAll(err, &resp.RegionError, &resp.Errors)
}

func (k *kv) KvFlush(ctx context.Context, req *pb.FlushRequest) (*pb.FlushResponse, error) {
	resp := new(pb.FlushResponse)
	r, err := wire.Flush(req)
	if err == nil {
		_, err = k.prewrite(ctx, req.Context, r)
	}
	return resp, k.reportAll(err, &resp.RegionError, &resp.Errors)
}

func (k *kv) KvCommit(ctx context.Context, req *pb.CommitRequest) (*pb.CommitResponse, error) {
	resp := new(pb.CommitResponse)
	err := k.commit(ctx, req.Context, req.Keys, req.StartVersion, req.CommitVersion)
	if err == nil {
		resp.CommitVersion = req.CommitVersion
	} else if lost, ok := errors.AsType[*mvcc.KeyError](err); ok && errors.Is(err, mvcc.ErrLockNotFound) {
		err = k.withHistory(lost, wire.CommitsSecondaries(req))
	}
	return resp, k.report(err, &resp.RegionError, &resp.Error)
}

func (k *kv) commit(ctx context.Context, c *pb.Context, keys [][]byte, startTS, commitTS uint64) error {
	return k.inTxn(ctx, startTS, claim{c, keys, commitTS}, func(cluster.Visit) error {
		return k.store.Commit(ctx, keys, tso.Timestamp(startTS), tso.Timestamp(commitTS))
	})
}

// withHistory adds to a missing lock what lies on its key instead, unless the
// reason is the usual one: another client rolled back a transaction that was too
// slow. That cannot be so for a secondary, whose transaction has committed.
func (k *kv) withHistory(lost *mvcc.KeyError, secondary bool) error {
	records, _, err := k.store.InspectWithin(lost.Key, maxHistoryBytes)
	rolledBack := slices.ContainsFunc(records.Writes, func(w codec.Version) bool {
		return w.CommitTS == lost.StartTS && (w.Kind == codec.KindRollback || w.Overlapped)
	})
	if err != nil || rolledBack && !secondary {
		return lost
	}
	return &wire.LostLockError{KeyError: lost, Records: records}
}

func (k *kv) rollback(ctx context.Context, c *pb.Context, keys [][]byte, startTS uint64) error {
	return k.inTxn(ctx, startTS, claim{c, keys, 0}, func(cluster.Visit) error { return k.store.Rollback(ctx, keys, tso.Timestamp(startTS)) })
}

func (k *kv) KvBatchRollback(ctx context.Context, req *pb.BatchRollbackRequest) (*pb.BatchRollbackResponse, error) {
	resp := new(pb.BatchRollbackResponse)
	return resp, k.report(k.rollback(ctx, req.Context, req.Keys, req.StartVersion), &resp.RegionError, &resp.Error)
}

func (k *kv) KvCleanup(ctx context.Context, req *pb.CleanupRequest) (*pb.CleanupResponse, error) {
	resp := new(pb.CleanupResponse)
	err := k.inTxn(ctx, req.StartVersion, claim{req.Context, [][]byte{req.Key}, exceptLatest(req.CurrentTs)}, func(cluster.Visit) error {
		return k.store.Cleanup(ctx, req.Key, tso.Timestamp(req.StartVersion), tso.Timestamp(req.CurrentTs))
	})
	if committed, ok := errors.AsType[*mvcc.CommittedError](err); ok {
		resp.CommitVersion, err = uint64(committed.CommitTS), nil
	}
	return resp, k.report(err, &resp.RegionError, &resp.Error)
}

func (k *kv) KvCheckTxnStatus(ctx context.Context, req *pb.CheckTxnStatusRequest) (*pb.CheckTxnStatusResponse, error) {
	var status mvcc.Status
	latest := max(exceptLatest(req.CallerStartTs), exceptLatest(req.CurrentTs))
	err := k.inTxn(ctx, req.LockTs, claim{req.Context, [][]byte{req.PrimaryKey}, latest}, func(cluster.Visit) (err error) {
		status, err = k.store.CheckStatus(ctx, wire.StatusCheck(req))
		return err
	})
	if err != nil {
		status = mvcc.Status{}
	}
	resp := wire.StatusResponse(req.PrimaryKey, status)
	return resp, k.report(err, &resp.RegionError, &resp.Error)
}

func (k *kv) KvCheckSecondaryLocks(ctx context.Context, req *pb.CheckSecondaryLocksRequest) (*pb.CheckSecondaryLocksResponse, error) {
	resp := new(pb.CheckSecondaryLocksResponse)
	var state mvcc.Secondaries
	err := k.inTxn(ctx, req.StartVersion, claim{req.Context, req.Keys, 0}, func(cluster.Visit) (err error) {
		state, err = k.store.CheckSecondaries(ctx, req.Keys, tso.Timestamp(req.StartVersion))
		return err
	})
	if err == nil {
		resp.Locks, resp.CommitTs = wire.LockInfos(state.Locks), uint64(state.CommitTS)
	}
	return resp, k.report(err, &resp.RegionError, &resp.Error)
}

func (k *kv) KvTxnHeartBeat(ctx context.Context, req *pb.TxnHeartBeatRequest) (*pb.TxnHeartBeatResponse, error) {
	resp := new(pb.TxnHeartBeatResponse)
	err := k.inTxn(ctx, req.StartVersion, claim{req.Context, [][]byte{req.PrimaryLock}, req.MinCommitTs}, func(cluster.Visit) (err error) {
		resp.LockTtl, err = k.store.Heartbeat(ctx, &mvcc.HeartbeatRequest{
			Primary: req.PrimaryLock, StartTS: tso.Timestamp(req.StartVersion), TTL: req.AdviseLockTtl, MinCommitTS: tso.Timestamp(req.MinCommitTs),
		})
		return err
	})
	return resp, k.report(err, &resp.RegionError, &resp.Error)
}

func (k *kv) KvResolveLock(ctx context.Context, req *pb.ResolveLockRequest) (*pb.ResolveLockResponse, error) {
	resp := new(pb.ResolveLockResponse)
	return resp, k.report(k.resolve(ctx, req), &resp.RegionError, &resp.Error)
}

func (k *kv) resolve(ctx context.Context, req *pb.ResolveLockRequest) error {
	switch {
	case len(req.Keys) > 0 && req.CommitVersion == 0:
		return k.rollback(ctx, req.Context, req.Keys, req.StartVersion)
	case len(req.Keys) > 0:
		return k.commit(ctx, req.Context, req.Keys, req.StartVersion, req.CommitVersion)
	case req.StartVersion != 0:
		req.TxnInfos = []*pb.TxnInfo{{Txn: req.StartVersion, Status: req.CommitVersion}}
	}
	outcomes, latest := mvcc.Outcomes{}, uint64(0)
	for _, info := range req.TxnInfos {
		outcomes[tso.Timestamp(info.GetTxn())], latest = tso.Timestamp(info.GetStatus()), max(latest, info.GetTxn(), info.GetStatus())
	}
	return k.writing(ctx, claim{req.Context, nil, latest}, func(v cluster.Visit) error {
		return v.Wait(ctx, func(ctx context.Context) error { return k.store.Resolve(ctx, v.Region.Span, outcomes) })
	})
}

func (k *kv) KvPessimisticLock(ctx context.Context, req *pb.PessimisticLockRequest) (*pb.PessimisticLockResponse, error) {
	r, errRequest := wire.Lock(req)
	keys := make([][]byte, len(r.Keys))
	for i := range keys {
		keys[i] = r.Keys[i].Key
	}
	r.MaxBytes = maxReplyBytes
	var results []mvcc.LockResult
	err := k.inTxn(ctx, req.StartVersion, claim{req.Context, keys, max(req.ForUpdateTs, req.MinCommitTs)}, func(v cluster.Visit) error {
		if err := cmp.Or(checkLocks(v.Region, r.Primary, keys, 0), errRequest); err != nil {
			return err
		}
		return v.Wait(ctx, func(ctx context.Context) (err error) {
			results, err = k.lock(ctx, r)
			return err
		})
	})
	if err == nil {
		return wire.LockResponse(r, results), nil
	}
	resp := new(pb.PessimisticLockResponse)
	if _, blocked := errors.AsType[*mvcc.LockedError](err); r.Force && (blocked || errors.Is(err, errs.ErrDeadlock)) {
		resp.Results = []*pb.PessimisticLockKeyResult{{Type: pb.PessimisticLockKeyResultType_LockResultFailed}}
	}
	return resp, k.reportAll(err, &resp.RegionError, &resp.Errors)
}

// lock asks again if a rollback freed the key just after the request came, as
// though the two had come in the other order. Clients clean up after a failed
// transaction in the background, so their next one often overtakes that, and
// would be woken with a conflict although nothing was committed.
func (k *kv) lock(ctx context.Context, r *store.LockRequest) ([]mvcc.LockResult, error) {
	const justAfter = 50 * time.Millisecond
	for came, wait := time.Now(), r.Wait; ; {
		results, err := k.store.Lock(ctx, r)
		woken, ok := errors.AsType[*mvcc.ConflictError](err)
		if !ok || woken.OtherCommitTS != 0 {
			return results, err
		}
		waited := time.Since(came)
		if waited >= min(justAfter, wait) {
			return nil, err
		}
		r.Wait = wait - waited
	}
}

func (k *kv) KVPessimisticRollback(ctx context.Context, req *pb.PessimisticRollbackRequest) (*pb.PessimisticRollbackResponse, error) {
	resp := new(pb.PessimisticRollbackResponse)
	startTS, forUpdateTS := tso.Timestamp(req.StartVersion), tso.Timestamp(req.ForUpdateTs)
	err := k.inTxn(ctx, req.StartVersion, claim{req.Context, req.Keys, exceptLatest(req.ForUpdateTs)}, func(v cluster.Visit) error {
		if len(req.Keys) == 0 {
			return k.store.UnlockSpan(ctx, v.Region.Span, startTS, forUpdateTS)
		}
		return k.store.Unlock(ctx, req.Keys, startTS, forUpdateTS)
	})
	return resp, k.reportAll(err, &resp.RegionError, &resp.Errors)
}
