//go:build linux

package main

import (
	"context"
	"errors"

	pingcaplog "github.com/pingcap/log"
	tikverr "github.com/tikv/client-go/v2/error"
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

func (c tikvClient) update(twoPhase bool, fn func(*txnkv.KVTxn) error) error {
	for {
		tx, err := c.Begin()
		if err != nil {
			return err
		}
		tx.SetEnable1PC(!twoPhase)
		tx.SetEnableAsyncCommit(!twoPhase)
		if err := fn(tx); err != nil {
			return errors.Join(err, tx.Rollback())
		}
		if err := tx.Commit(c.ctx); !tikverr.IsErrWriteConflict(err) {
			return err
		}
	}
}

func (c tikvClient) put(keys [][]byte, value func() []byte) error {
	return c.update(false, func(tx *txnkv.KVTxn) (err error) {
		for _, key := range keys {
			err = errors.Join(err, tx.Set(key, value()))
		}
		return err
	})
}

func (c tikvClient) transfer(from, to []byte, twoPhase bool) error {
	return c.update(twoPhase, func(tx *txnkv.KVTxn) error {
		values, err := tx.BatchGet(c.ctx, [][]byte{from, to})
		if err != nil {
			return err
		}
		a, b := values[string(from)].Value, values[string(to)].Value
		return errors.Join(move(a, b), tx.Set(from, a), tx.Set(to, b))
	})
}

func (c tikvClient) snapshot() (*txnkv.KVSnapshot, error) {
	ts, err := c.GetTimestamp(c.ctx)
	return c.GetSnapshot(ts), err
}

func (c tikvClient) touch(keys [][]byte) error {
	s, err := c.snapshot()
	if err == nil {
		_, err = s.BatchGet(c.ctx, keys)
	}
	return err
}

func (c tikvClient) get(key []byte) ([]byte, error) {
	s, err := c.snapshot()
	if err != nil {
		return nil, err
	}
	entry, err := s.Get(c.ctx, key)
	return entry.Value, err
}

func (c tikvClient) scan(start, end []byte, visit func([]byte)) error {
	s, err := c.snapshot()
	if err != nil {
		return err
	}
	rows, err := s.Iter(start, end)
	if err != nil {
		return err
	}
	defer rows.Close()
	for ; err == nil && rows.Valid(); err = rows.Next() {
		visit(rows.Value())
	}
	return err
}
