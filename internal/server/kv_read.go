package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/pingcap/kvproto/pkg/errorpb"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/wire"
)

var errReplyTooLarge = fmt.Errorf("%w: the limit is %d rows or %d bytes; ask for less", wire.ErrReplyTooLarge, maxReplyRows, maxReplyBytes)

// snapshot is reading, at a version.
func (k *kv) snapshot(ctx context.Context, c *pb.Context, version uint64, keys [][]byte, read func(*region.Descriptor, mvcc.Read) error) error {
	return k.reading(ctx, claim{c, keys, exceptLatest(version)}, func(in *region.Descriptor) error {
		r, err := wire.Read(c, version)
		if err != nil {
			return err
		}
		return read(in, r)
	})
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
	var value mvcc.Value
	err := k.snapshot(ctx, req.Context, req.Version, [][]byte{req.Key}, func(_ *region.Descriptor, r mvcc.Read) (err error) {
		r.NeedCommitTS = req.NeedCommitTs
		value, err = k.store.Get(ctx, r, req.Key)
		return err
	})
	if err == nil {
		if resp.Value, resp.NotFound = value.Data, value.Data == nil; req.NeedCommitTs {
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

// reportRows returns a read's pairs. It repeats a request's error in one, where some clients look for it.
func (k *kv) reportRows(rows []mvcc.Row, withCommitTS bool, err error, region **errorpb.Error, key **pb.KeyError) ([]*pb.KvPair, error) {
	if err == nil {
		return wire.Pairs(rows, withCommitTS), nil
	}
	if err = k.report(err, region, key); *key != nil {
		return []*pb.KvPair{{Error: *key}}, err
	}
	return nil, err
}

func (k *kv) KvBatchGet(ctx context.Context, req *pb.BatchGetRequest) (*pb.BatchGetResponse, error) {
	var rows []mvcc.Row
	err := k.snapshot(ctx, req.Context, req.Version, req.Keys, func(_ *region.Descriptor, r mvcc.Read) (err error) {
		r.NeedCommitTS = req.NeedCommitTs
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
		return err
	})
	resp := new(pb.BatchGetResponse)
	resp.Pairs, err = k.reportRows(rows, req.NeedCommitTs, err, &resp.RegionError, &resp.Error)
	return resp, err
}

func (k *kv) KvBufferBatchGet(ctx context.Context, req *pb.BufferBatchGetRequest) (*pb.BufferBatchGetResponse, error) {
	var rows []mvcc.Row
	err := k.reading(ctx, claim{req.Context, req.Keys, req.Version}, func(*region.Descriptor) (err error) {
		if req.Version == 0 {
			return errNoStart
		}
		slices.SortFunc(req.Keys, bytes.Compare)
		rows, err = k.eachKey(ctx, slices.CompactFunc(req.Keys, bytes.Equal), func(key []byte, rows []mvcc.Row) ([]mvcc.Row, error) {
			page, err := k.store.ReadFlushed(ctx, &store.FlushedRequest{StartTS: tso.Timestamp(req.Version), Span: span.Point(key), Limit: 1})
			return append(rows, page.Rows...), err
		})
		return err
	})
	resp := new(pb.BufferBatchGetResponse)
	resp.Pairs, err = k.reportRows(rows, false, err, &resp.RegionError, &resp.Error)
	return resp, err
}

// rowBuffers holds the slices that scans are read into, on their way to becoming pairs.
var rowBuffers = sync.Pool{New: func() any { return new([256]mvcc.Row) }}

func (k *kv) KvScan(ctx context.Context, req *pb.ScanRequest) (*pb.ScanResponse, error) {
	scan := &mvcc.ScanRequest{
		Span: span.Span{Start: req.StartKey, End: req.EndKey}, Reverse: req.Reverse, KeysOnly: req.KeyOnly,
		Limit: int(min(req.Limit, maxReplyRows)), MaxBytes: maxReplyBytes, SampleStep: int(req.SampleStep),
	}
	if req.Reverse {
		scan.Span = span.Span{Start: req.EndKey, End: req.StartKey}
	}
	var page mvcc.Page
	buffer, _ := rowBuffers.Get().(*[256]mvcc.Row)
	defer func() {
		clear(buffer[:min(scan.Limit, len(buffer))])
		rowBuffers.Put(buffer)
	}()
	scan.Into = buffer[:0]
	err := k.snapshot(ctx, req.Context, req.Version, nil, func(in *region.Descriptor, r mvcc.Read) (err error) {
		if scan.Span, err = clip(in, scan.Span, req.Reverse); err != nil {
			return err
		}
		scan.Read = r
		return k.bulk(ctx, func() (err error) {
			if page, err = k.store.Scan(ctx, scan); page.More && len(page.Rows) < int(req.Limit) {
				page, err = mvcc.Page{}, errReplyTooLarge
			}
			return err
		})
	})
	resp := new(pb.ScanResponse)
	resp.Pairs, err = k.reportRows(page.Rows, false, err, &resp.RegionError, &resp.Error)
	return resp, err
}

func (k *kv) KvScanLock(ctx context.Context, req *pb.ScanLockRequest) (*pb.ScanLockResponse, error) {
	resp := new(pb.ScanLockResponse)
	var locks []*pb.LockInfo
	err := k.reading(ctx, claim{req.Context, nil, exceptLatest(req.MaxVersion)}, func(r *region.Descriptor) error {
		in, err := clip(r, span.Span{Start: req.StartKey, End: req.EndKey}, false)
		if err != nil {
			return err
		}
		return k.bulk(ctx, func() (err error) {
			locks, err = k.scanLocks(ctx, in, tso.Timestamp(req.MaxVersion), int(min(cmp.Or(req.Limit, math.MaxInt32), math.MaxInt32)))
			return err
		})
	})
	if err == nil {
		resp.Locks = locks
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
