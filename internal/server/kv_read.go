package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/wire"
)

var errReplyTooLarge = fmt.Errorf("%w: the limit is %d rows or %d bytes; ask for less", wire.ErrReplyTooLarge, maxReplyRows, maxReplyBytes)

func (k *kv) read(ctx context.Context, c *pb.Context, version uint64, needCommitTS bool) (mvcc.Read, error) {
	r, err := wire.Read(c, version, needCommitTS)
	return r, cmp.Or(err, k.issued(ctx, exceptLatest(version)))
}

// bulk runs a read that may build a large reply, of which there can be only a few at once.
func (k *kv) bulk(ctx context.Context, read func() error) error {
	select {
	case k.bulkReads <- struct{}{}:
		defer func() { <-k.bulkReads }()
		return read()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (k *kv) KvGet(ctx context.Context, req *pb.GetRequest) (*pb.GetResponse, error) {
	resp := new(pb.GetResponse)
	_, errRegion := k.admit(req.Context, req.Key)
	r, err := k.read(ctx, req.Context, req.Version, req.NeedCommitTs)
	if err = cmp.Or(errRegion, err); err == nil {
		var value mvcc.Value
		value, err = k.store.Get(ctx, r, req.Key)
		if resp.Value, resp.NotFound = value.Data, err == nil && value.Data == nil; req.NeedCommitTs {
			resp.CommitTs = uint64(value.CommitTS)
		}
	}
	return resp, k.report(err, &resp.RegionError, &resp.Error)
}

// eachKey gathers rows key by key, so that it can stop at the limit of a reply.
func (k *kv) eachKey(ctx context.Context, keys [][]byte, read func(key []byte, rows []mvcc.Row) ([]mvcc.Row, error)) (rows []mvcc.Row, err error) {
	err = k.bulk(ctx, func() error {
		size := 0
		for _, key := range keys {
			before := len(rows)
			if rows, err = read(key, rows); err != nil {
				return err
			}
			if len(rows) > before {
				size += rows[before].Size()
			}
			if size > maxReplyBytes {
				return errReplyTooLarge
			}
		}
		return nil
	})
	return rows, err
}

// withPair repeats a request's error in a pair, where some clients look for it.
func withPair(pairs []*pb.KvPair, err *pb.KeyError) []*pb.KvPair {
	if err != nil {
		return []*pb.KvPair{{Error: err}}
	}
	return pairs
}

func (k *kv) KvBatchGet(ctx context.Context, req *pb.BatchGetRequest) (*pb.BatchGetResponse, error) {
	_, errRegion := k.admit(req.Context, req.Keys...)
	r, err := k.read(ctx, req.Context, req.Version, req.NeedCommitTs)
	var rows []mvcc.Row
	if err = cmp.Or(errRegion, err); err == nil {
		rows, err = k.eachKey(ctx, req.Keys, func(key []byte, rows []mvcc.Row) ([]mvcc.Row, error) {
			value, err := k.store.Get(ctx, r, key)
			if blocked, ok := errors.AsType[*mvcc.LockedError](err); ok {
				return append(rows, mvcc.Row{Key: key, Blocker: blocked.Locks[0].Entry}), nil
			}
			if value.Data != nil {
				rows = append(rows, mvcc.Row{Key: key, Value: value})
			}
			return rows, err
		})
	}
	resp := new(pb.BatchGetResponse)
	err = k.report(err, &resp.RegionError, &resp.Error)
	resp.Pairs = withPair(wire.Pairs(rows, req.NeedCommitTs), resp.Error)
	return resp, err
}

func (k *kv) KvBufferBatchGet(ctx context.Context, req *pb.BufferBatchGetRequest) (*pb.BufferBatchGetResponse, error) {
	_, err := k.admitTxn(ctx, req.Context, req.Version, req.Keys...)
	var rows []mvcc.Row
	if err == nil {
		slices.SortFunc(req.Keys, bytes.Compare)
		rows, err = k.eachKey(ctx, slices.CompactFunc(req.Keys, bytes.Equal), func(key []byte, rows []mvcc.Row) ([]mvcc.Row, error) {
			page, err := k.store.ReadFlushed(ctx, &store.FlushedRequest{StartTS: tso.Timestamp(req.Version), Span: span.Point(key), Limit: 1})
			return append(rows, page.Rows...), err
		})
	}
	resp := new(pb.BufferBatchGetResponse)
	err = k.report(err, &resp.RegionError, &resp.Error)
	resp.Pairs = withPair(wire.Pairs(rows, false), resp.Error)
	return resp, err
}

func (k *kv) KvScan(ctx context.Context, req *pb.ScanRequest) (*pb.ScanResponse, error) {
	scan := &mvcc.ScanRequest{
		Span: span.Span{Start: req.StartKey, End: req.EndKey}, Reverse: req.Reverse, KeysOnly: req.KeyOnly,
		Limit: int(min(req.Limit, maxReplyRows)), MaxBytes: maxReplyBytes, SampleStep: int(req.SampleStep),
	}
	if req.Reverse {
		scan.Span = span.Span{Start: req.EndKey, End: req.StartKey}
	}
	var errRegion, err error
	scan.Span, errRegion = k.admitSpan(req.Context, scan.Span, req.Reverse)
	scan.Read, err = k.read(ctx, req.Context, req.Version, false)
	var page mvcc.Page
	if err = cmp.Or(errRegion, err); err == nil {
		err = k.bulk(ctx, func() (err error) {
			if page, err = k.store.Scan(ctx, scan); page.More && len(page.Rows) < int(req.Limit) {
				page, err = mvcc.Page{}, errReplyTooLarge
			}
			return err
		})
	}
	resp := new(pb.ScanResponse)
	err = k.report(err, &resp.RegionError, &resp.Error)
	resp.Pairs = withPair(wire.Pairs(page.Rows, false), resp.Error)
	return resp, err
}

func (k *kv) KvScanLock(ctx context.Context, req *pb.ScanLockRequest) (*pb.ScanLockResponse, error) {
	resp := new(pb.ScanLockResponse)
	in, err := k.admitSpan(req.Context, span.Span{Start: req.StartKey, End: req.EndKey}, false)
	if err = cmp.Or(err, k.issued(ctx, exceptLatest(req.MaxVersion))); err == nil {
		err = k.bulk(ctx, func() (err error) {
			resp.Locks, err = k.scanLocks(ctx, in, tso.Timestamp(req.MaxVersion), int(min(cmp.Or(req.Limit, math.MaxInt32), math.MaxInt32)))
			return err
		})
	}
	return resp, k.report(err, &resp.RegionError, &resp.Error)
}

// scanLocks goes page by page, so that it can stop at the limit of a reply.
func (k *kv) scanLocks(ctx context.Context, in span.Span, maxTS tso.Timestamp, limit int) (infos []*pb.LockInfo, _ error) {
	const pageLocks = 4096
	for size := 0; ; {
		locks, err := k.store.ScanLocks(ctx, in, maxTS, min(limit-len(infos), pageLocks))
		if err != nil {
			return nil, err
		}
		for _, info := range wire.LockInfos(locks) {
			infos, size = append(infos, info), size+info.Size()
		}
		switch {
		case size > maxReplyBytes || len(infos) > maxReplyRows:
			return nil, errReplyTooLarge
		case len(locks) < pageLocks || len(infos) == limit:
			return infos, nil
		}
		_, in = in.Cut(locks[len(locks)-1].Key, false)
	}
}
