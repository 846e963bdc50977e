package remote

import (
	"cmp"
	"context"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/tikv/client-go/v2/tikvrpc"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/wire"
)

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
