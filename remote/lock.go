package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/tikv/client-go/v2/kv"
	"github.com/tikv/client-go/v2/tikvrpc"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
	"github.com/perkv/perkv/internal/wire"
)

// Lock is for one key. The protocol cannot cancel a request, and one that was
// abandoned in a queue would be handed a lock that nobody gives back. So when
// the context ends, Lock unlocks the key until the request has been answered.
func (c *conn) Lock(ctx context.Context, r *store.LockRequest) ([]mvcc.LockResult, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	key, startTS := r.Keys[0].Key, r.StartTS
	asking, answered := txn.Linger(ctx)
	defer answered()
	defer context.AfterFunc(ctx, func() {
		const interval = 5 * time.Millisecond
		for c.Unlock(asking, [][]byte{key}, startTS, tso.Max) == nil {
			time.Sleep(interval)
		}
	})()
	resp, err := send[pb.PessimisticLockResponse](asking, c, toKey(key), tikvrpc.NewRequest(tikvrpc.CmdPessimisticLock, wire.LockRequest(r)))
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	return wire.LockResults(r, resp)
}

func (c *conn) Unlock(ctx context.Context, keys [][]byte, startTS, forUpdateTS tso.Timestamp) error {
	req := &pb.PessimisticRollbackRequest{Keys: keys, StartVersion: uint64(startTS), ForUpdateTs: uint64(forUpdateTS)}
	resp, err := send[pb.PessimisticRollbackResponse](ctx, c, toKeys(keys), tikvrpc.NewRequest(tikvrpc.CmdPessimisticRollback, req))
	return cmp.Or(err, wire.Error(resp.Errors...))
}

// WaitsFor implements [txn.Queues]. It asks the store that leads the key.
func (c *conn) WaitsFor(ctx context.Context, startTS tso.Timestamp, key []byte) (holders []tso.Timestamp, err error) {
	loc, err := c.locate(ctx, key, false)
	if err != nil {
		return nil, err
	}
	leader, err := c.regions.GetTiKVRPCContext(backoffer(ctx), loc.Region, kv.ReplicaReadLeader, 0)
	if leader == nil {
		return nil, cmp.Or(err, errors.New("the key has no known leader"))
	}
	answer, err := c.rpc.SendRequest(ctx, leader.Addr, tikvrpc.NewRequest(tikvrpc.CmdLockWaitInfo, new(pb.GetLockWaitInfoRequest)), requestTimeout)
	if err != nil {
		return nil, err
	}
	waits, _ := answer.Resp.(*pb.GetLockWaitInfoResponse)
	for _, w := range waits.GetEntries() {
		if w.Txn == uint64(startTS) && bytes.Equal(w.Key, key) {
			holders = append(holders, tso.Timestamp(w.WaitForTxn))
		}
	}
	return holders, nil
}
