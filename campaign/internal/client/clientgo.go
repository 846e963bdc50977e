package client

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	pingcaplog "github.com/pingcap/log"
	tikverr "github.com/tikv/client-go/v2/error"
	"github.com/tikv/client-go/v2/kv"
	"github.com/tikv/client-go/v2/tikv"
	"github.com/tikv/client-go/v2/tikvrpc"
	"github.com/tikv/client-go/v2/tikvrpc/interceptor"
	"github.com/tikv/client-go/v2/txnkv"
	gotxn "github.com/tikv/client-go/v2/txnkv/transaction"
	pdmetrics "github.com/tikv/pd/client/metrics"
	"go.uber.org/zap"
)

var configureClientGo = sync.OnceFunc(func() {
	pingcaplog.ReplaceGlobals(zap.NewNop(), &pingcaplog.ZapProperties{Level: zap.NewAtomicLevel()})
	pdmetrics.InitAndRegisterMetrics(nil) // or its first client would, in a race with perkv's
	// At the usual 20 s, a campaign would mostly wait for the locks of the dead.
	atomic.StoreUint64(&gotxn.ManagedLockTTL, 2000)
})

// A TiKV is a client with the coordinator of client-go, unmodified.
type TiKV struct{ *txnkv.Client }

// Run implements [Client].
func (c TiKV) Run(p *Plan) Result {
	ctx, cancel := p.context()
	defer cancel()
	start, err := c.GetTimestamp(ctx)
	if err != nil {
		return resultOf(nil, err, false)
	}
	tx, err := c.Begin(tikv.WithStartTS(start))
	if err != nil {
		return resultOf(nil, err, false)
	}
	tx.SetPessimistic(p.Pessimistic)
	tx.SetEnable1PC(p.OnePhase)
	tx.SetEnableAsyncCommit(p.Async)
	if p.Dawdle && p.Ops[0].Private && slices.ContainsFunc(p.Ops[1:], Op.writes) {
		tx.SetRPCInterceptor(dawdler(p.Ops[0].Key))
	}
	rows, err := p.execute(clientGoTxn{ctx, c, tx})
	if err != nil {
		_ = tx.Rollback() // it was never asked to commit
		return resultOf(nil, err, false)
	}
	// It does not count a request that it gave up on as one that may yet run.
	err = tx.Commit(ctx)
	return resultOf(rows, err, tikverr.IsErrorUndetermined(err) || ctx.Err() != nil)
}

// dawdler delays the prewrite of a key, if that has a request to itself.
func dawdler(key string) interceptor.RPCInterceptor {
	return interceptor.NewRPCInterceptor("dawdle", func(send interceptor.RPCInterceptorFunc) interceptor.RPCInterceptorFunc {
		return func(address string, req *tikvrpc.Request) (*tikvrpc.Response, error) {
			if r, ok := req.Req.(*pb.PrewriteRequest); ok && len(r.Mutations) == 1 && string(r.Mutations[0].Key) == key {
				time.Sleep(time.Duration(r.LockTtl)*time.Millisecond + time.Second)
			}
			return send(address, req)
		}
	})
}

type clientGoTxn struct {
	ctx    context.Context
	client TiKV
	*txnkv.KVTxn
}

func (tx clientGoTxn) lock(key string) (kv.ReturnedValue, error) {
	forUpdate, err := tx.client.GetTimestamp(tx.ctx)
	if err != nil {
		return kv.ReturnedValue{}, err
	}
	lock := kv.NewLockCtx(forUpdate, time.Second.Milliseconds(), time.Now())
	lock.InitReturnValues(1)
	err = tx.LockKeys(tx.ctx, lock, []byte(key))
	return lock.Values[key], err
}

func (tx clientGoTxn) get(op *Op) ([]Row, error) {
	if op.Lock {
		switch locked, err := tx.lock(op.Key); {
		case err != nil || !locked.AlreadyLocked && !locked.Exists:
			return nil, err
		case !locked.AlreadyLocked:
			return []Row{{op.Key, locked.Value}}, nil
		}
	}
	found, err := tx.Get(tx.ctx, []byte(op.Key))
	if tikverr.IsErrNotFound(err) {
		return nil, nil
	}
	return []Row{{op.Key, bytes.Clone(found.Value)}}, err
}

func (tx clientGoTxn) batchGet(keys [][]byte) (map[string][]byte, error) {
	found, err := tx.BatchGet(tx.ctx, keys)
	values := map[string][]byte{}
	for key, entry := range found {
		values[key] = entry.Value
	}
	return values, err
}

func (tx clientGoTxn) scan(op *Op) (rows []Row, err error) {
	var it tikv.Iterator
	if op.Reverse {
		it, err = tx.IterReverse([]byte(op.End), []byte(op.Key))
	} else {
		it, err = tx.Iter([]byte(op.Key), []byte(op.End))
	}
	if err != nil {
		return nil, err
	}
	defer it.Close()
	for ; err == nil && it.Valid(); err = it.Next() {
		rows = append(rows, Row{string(it.Key()), bytes.Clone(it.Value())})
	}
	return rows, err
}

func (tx clientGoTxn) put(op *Op, value []byte) error {
	if op.Lock {
		if _, err := tx.lock(op.Key); err != nil {
			return err
		}
	}
	if value == nil {
		return tx.Delete([]byte(op.Key))
	}
	return tx.Set([]byte(op.Key), value)
}
