package remote

import (
	"cmp"
	"context"
	"errors"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/tikv/client-go/v2/tikvrpc"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/wire"
)

func (c *conn) Prewrite(ctx context.Context, r *mvcc.PrewriteRequest) (mvcc.PrewriteResult, error) {
	to := route{first: r.Mutations[0].Key, last: r.Mutations[len(r.Mutations)-1].Key}
	if r.Generation > 0 {
		resp, err := send[pb.FlushResponse](ctx, c, to, tikvrpc.NewRequest(tikvrpc.CmdFlush, wire.FlushRequest(r)))
		return mvcc.PrewriteResult{}, cmp.Or(err, wire.Error(resp.Errors...))
	}
	resp, err := decide(ctx, c, to, tikvrpc.NewRequest(tikvrpc.CmdPrewrite, wire.PrewriteRequest(r)), func(resp *pb.PrewriteResponse) (bool, error) {
		// A newer record stays in the way. A lock may not.
		err := wire.Error(resp.Errors...)
		return errors.Is(err, errs.ErrConflict) || errors.Is(err, errs.ErrKeyExists) || !r.Async && !r.OnePhase, err
	})
	if err != nil {
		return mvcc.PrewriteResult{}, err
	}
	return mvcc.PrewriteResult{MinCommitTS: tso.Timestamp(resp.MinCommitTs), CommitTS: tso.Timestamp(resp.OnePcCommitTs)}, nil
}

func (c *conn) Commit(ctx context.Context, keys [][]byte, startTS, commitTS tso.Timestamp) error {
	req := &pb.CommitRequest{Keys: keys, StartVersion: uint64(startTS), CommitVersion: uint64(commitTS)}
	_, err := decide(ctx, c, toKeys(keys), tikvrpc.NewRequest(tikvrpc.CmdCommit, req), func(resp *pb.CommitResponse) (bool, error) {
		err := wire.Error(resp.Error)
		return errors.Is(err, mvcc.ErrLockNotFound) || resp.Error.GetCommitTsExpired() != nil, err
	})
	return err
}

func (c *conn) Rollback(ctx context.Context, keys [][]byte, startTS tso.Timestamp) error {
	req := &pb.BatchRollbackRequest{Keys: keys, StartVersion: uint64(startTS)}
	resp, err := send[pb.BatchRollbackResponse](ctx, c, toKeys(keys), tikvrpc.NewRequest(tikvrpc.CmdBatchRollback, req))
	return cmp.Or(err, wire.Error(resp.Error))
}

func (c *conn) CheckStatus(ctx context.Context, r *mvcc.StatusRequest) (mvcc.Status, error) {
	resp, err := send[pb.CheckTxnStatusResponse](ctx, c, toKey(r.Primary), tikvrpc.NewRequest(tikvrpc.CmdCheckTxnStatus, wire.StatusRequest(r)))
	if err != nil {
		return mvcc.Status{}, err
	}
	return wire.Status(resp)
}

func (c *conn) CheckSecondaries(ctx context.Context, keys [][]byte, startTS tso.Timestamp) (mvcc.Secondaries, error) {
	req := &pb.CheckSecondaryLocksRequest{Keys: keys, StartVersion: uint64(startTS)}
	resp, err := send[pb.CheckSecondaryLocksResponse](ctx, c, toKeys(keys), tikvrpc.NewRequest(tikvrpc.CmdCheckSecondaryLocks, req))
	return mvcc.Secondaries{Locks: wire.KeyLocks(resp.Locks), CommitTS: tso.Timestamp(resp.CommitTs)}, cmp.Or(err, wire.Error(resp.Error))
}

func (c *conn) Heartbeat(ctx context.Context, r *mvcc.HeartbeatRequest) (uint64, error) {
	req := &pb.TxnHeartBeatRequest{PrimaryLock: r.Primary, StartVersion: uint64(r.StartTS), AdviseLockTtl: r.TTL, MinCommitTs: uint64(r.MinCommitTS)}
	resp, err := send[pb.TxnHeartBeatResponse](ctx, c, toKey(r.Primary), tikvrpc.NewRequest(tikvrpc.CmdTxnHeartBeat, req))
	return resp.LockTtl, cmp.Or(err, wire.Error(resp.Error))
}

// Resolve names the key if the span is one. Otherwise the protocol can only
// resolve the whole region, which does no harm.
func (c *conn) Resolve(ctx context.Context, in span.Span, outcomes mvcc.Outcomes) error {
	req := new(pb.ResolveLockRequest)
	for startTS, commitTS := range outcomes {
		req.TxnInfos = append(req.TxnInfos, &pb.TxnInfo{Txn: uint64(startTS), Status: uint64(commitTS)})
	}
	to := toSpan(in)
	if string(in.End) == string(in.Start)+"\x00" && len(outcomes) == 1 {
		only := req.TxnInfos[0]
		to, req = toKey(in.Start), &pb.ResolveLockRequest{Keys: [][]byte{in.Start}, StartVersion: only.Txn, CommitVersion: only.Status}
	}
	resp, err := send[pb.ResolveLockResponse](ctx, c, to, tikvrpc.NewRequest(tikvrpc.CmdResolveLock, req))
	return cmp.Or(err, wire.Error(resp.Error))
}

func (c *conn) Lock(ctx context.Context, r *store.LockRequest) ([]mvcc.LockResult, error) {
	to := route{first: r.Keys[0].Key, last: r.Keys[len(r.Keys)-1].Key}
	resp, err := send[pb.PessimisticLockResponse](ctx, c, to, tikvrpc.NewRequest(tikvrpc.CmdPessimisticLock, wire.LockRequest(r)))
	if err != nil {
		return nil, err
	}
	return wire.LockResults(r, resp)
}

func (c *conn) Unlock(ctx context.Context, keys [][]byte, startTS, forUpdateTS tso.Timestamp) error {
	req := &pb.PessimisticRollbackRequest{Keys: keys, StartVersion: uint64(startTS), ForUpdateTs: uint64(forUpdateTS)}
	resp, err := send[pb.PessimisticRollbackResponse](ctx, c, toKeys(keys), tikvrpc.NewRequest(tikvrpc.CmdPessimisticRollback, req))
	return cmp.Or(err, wire.Error(resp.Errors...))
}
