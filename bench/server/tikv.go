//go:build linux

package main

import (
	"context"
	"errors"
	"time"

	pingcaplog "github.com/pingcap/log"
	tikverr "github.com/tikv/client-go/v2/error"
	"github.com/tikv/client-go/v2/kv"
	"github.com/tikv/client-go/v2/txnkv"
	"go.uber.org/zap"
)

// A tikvClient is client-go as it comes.
type tikvClient struct {
	*txnkv.Client
	ctx context.Context
}

func newTiKVClient(addrs []string) (*txnkv.Client, error) {
	pingcaplog.ReplaceGlobals(zap.NewNop(), &pingcaplog.ZapProperties{Level: zap.NewAtomicLevel()})
	return txnkv.NewClient(addrs)
}

func dialTiKV(ctx context.Context, addrs []string) (client, error) {
	c, err := newTiKVClient(addrs)
	return tikvClient{c, ctx}, err
}

func split(ctx context.Context, addrs []string, at ...[]byte) error {
	c, err := newTiKVClient(addrs)
	if err != nil {
		return err
	}
	_, err = c.SplitRegions(ctx, at, false, nil)
	return errors.Join(err, c.Close())
}

func (c tikvClient) close() error { return c.Close() }

func (c tikvClient) update(how commitStyle, fn func(*txnkv.KVTxn) error) error {
	for {
		tx, err := c.Begin()
		if err != nil {
			return err
		}
		tx.SetEnable1PC(how != twoPhase)
		tx.SetEnableAsyncCommit(how != twoPhase)
		tx.SetPessimistic(how == pessimistic)
		if err = fn(tx); err == nil {
			err = tx.Commit(c.ctx)
		} else if failed := tx.Rollback(); failed != nil {
			return errors.Join(err, failed)
		}
		if !tikverr.IsErrWriteConflict(err) {
			return err
		}
	}
}

func (c tikvClient) put(keys [][]byte, value func() []byte) error {
	return c.update(quickest, func(tx *txnkv.KVTxn) (err error) {
		for _, key := range keys {
			err = errors.Join(err, tx.Set(key, value()))
		}
		return err
	})
}

func (c tikvClient) transfer(from, to []byte, how commitStyle) error {
	return c.update(how, func(tx *txnkv.KVTxn) error {
		read := c.readBoth
		if how == pessimistic {
			read = c.lockBoth
		}
		a, b, err := read(tx, from, to)
		if err != nil {
			return err
		}
		return errors.Join(move(a, b), tx.Set(from, a), tx.Set(to, b))
	})
}

func (c tikvClient) readBoth(tx *txnkv.KVTxn, from, to []byte) (a, b []byte, _ error) {
	values, err := tx.BatchGet(c.ctx, [][]byte{from, to})
	return values[string(from)].Value, values[string(to)].Value, err
}

func (c tikvClient) lockBoth(tx *txnkv.KVTxn, from, to []byte) (a, b []byte, _ error) {
	lock := kv.NewLockCtx(tx.StartTS(), kv.LockAlwaysWait, time.Now())
	lock.InitReturnValues(2)
	err := tx.LockKeys(c.ctx, lock, from, to)
	return lock.Values[string(from)].Value, lock.Values[string(to)].Value, err
}

func (c tikvClient) snapshot() (*txnkv.KVSnapshot, error) {
	ts, err := c.GetTimestamp(c.ctx)
	return c.GetSnapshot(ts), err
}

func (c tikvClient) getMany(keys [][]byte, visit func([]byte)) error {
	s, err := c.snapshot()
	if err != nil {
		return err
	}
	entries, err := s.BatchGet(c.ctx, keys)
	for _, entry := range entries {
		visit(entry.Value)
	}
	return err
}

func (c tikvClient) get(key []byte, visit func([]byte)) error {
	s, err := c.snapshot()
	if err != nil {
		return err
	}
	entry, err := s.Get(c.ctx, key)
	if err == nil {
		visit(entry.Value)
	} else if tikverr.IsErrNotFound(err) {
		return nil
	}
	return err
}

func (c tikvClient) scan(q query, visit func([]byte)) error {
	s, err := c.snapshot()
	if err != nil {
		return err
	}
	s.SetKeyOnly(q.keysOnly)
	iterate, from, to := s.Iter, q.start, q.end
	if q.reverse {
		iterate, from, to = s.IterReverse, q.end, q.start
	}
	rows, err := iterate(from, to)
	if err != nil {
		return err
	}
	defer rows.Close()
	for ; err == nil && rows.Valid(); err = rows.Next() {
		visit(rows.Value())
	}
	return err
}
