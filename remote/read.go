package remote

import (
	"cmp"
	"context"
	"errors"
	"slices"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/tikv/client-go/v2/tikvrpc"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/wire"
)

func (c *conn) Get(ctx context.Context, r mvcc.Read, key []byte) (mvcc.Value, error) {
	req := &pb.GetRequest{Key: key, Version: uint64(r.TS), NeedCommitTs: r.NeedCommitTS}
	resp, err := send[pb.GetResponse](ctx, c, toKey(req.Key), tikvrpc.NewRequest(tikvrpc.CmdGet, req, wire.ReadContext(&r)))
	if err = cmp.Or(err, wire.Error(resp.Error)); err != nil || resp.NotFound {
		return mvcc.Value{}, err
	}
	return mvcc.Value{Data: wire.Present(resp.Value), CommitTS: tso.Timestamp(resp.CommitTs)}, nil
}

// inHalves reads keys, or each half of them if the reply would be too large.
func inHalves(keys [][]byte, read func([][]byte) ([]*pb.KvPair, error)) ([]*pb.KvPair, error) {
	pairs, err := read(keys)
	if !errors.Is(err, wire.ErrReplyTooLarge) || len(keys) == 1 {
		return pairs, err
	}
	if pairs, err = inHalves(keys[:len(keys)/2], read); err != nil {
		return nil, err
	}
	rest, err := inHalves(keys[len(keys)/2:], read)
	return append(pairs, rest...), err
}

func (c *conn) BatchGet(ctx context.Context, r mvcc.Read, keys [][]byte) (rows []mvcc.Row, provisional bool, err error) {
	pairs, err := inHalves(keys, func(keys [][]byte) ([]*pb.KvPair, error) {
		req := &pb.BatchGetRequest{Keys: keys, Version: uint64(r.TS), NeedCommitTs: r.NeedCommitTS}
		resp, err := send[pb.BatchGetResponse](ctx, c, toKeys(keys), tikvrpc.NewRequest(tikvrpc.CmdBatchGet, req, wire.ReadContext(&r)))
		return resp.Pairs, cmp.Or(err, wire.Error(resp.Error))
	})
	if err == nil {
		rows, err = wire.Rows(nil, pairs)
	}
	return rows, false, err
}

func (c *conn) Scan(ctx context.Context, r *mvcc.ScanRequest) (mvcc.Page, error) {
	for limit := r.Limit; ; limit /= 2 {
		req := &pb.ScanRequest{StartKey: r.Span.Start, EndKey: r.Span.End, Limit: uint32(limit), Version: uint64(r.TS), KeyOnly: r.KeysOnly}
		if req.Reverse = r.Reverse; r.Reverse {
			if req.StartKey, req.EndKey = req.EndKey, req.StartKey; len(req.StartKey) == 0 {
				req.StartKey = pastLastKey
			}
		}
		resp, err := send[pb.ScanResponse](ctx, c, toSpan(r.Span), tikvrpc.NewRequest(tikvrpc.CmdScan, req, wire.ReadContext(&r.Read)))
		if err = cmp.Or(err, wire.Error(resp.Error)); errors.Is(err, wire.ErrReplyTooLarge) && limit > 1 {
			continue
		}
		if err != nil {
			return mvcc.Page{}, err
		}
		rows, err := wire.Rows(r.Into, resp.Pairs)
		return mvcc.Page{Rows: rows, More: len(rows) == limit}, err
	}
}

func (c *conn) ScanLocks(ctx context.Context, in span.Span, maxTS tso.Timestamp, limit int) ([]mvcc.KeyLock, error) {
	req := &pb.ScanLockRequest{StartKey: in.Start, EndKey: in.End, MaxVersion: uint64(maxTS), Limit: uint32(limit)}
	resp, err := send[pb.ScanLockResponse](ctx, c, toSpan(in), tikvrpc.NewRequest(tikvrpc.CmdScanLock, req))
	return wire.KeyLocks(resp.Locks), cmp.Or(err, wire.Error(resp.Error))
}

// ReadFlushed takes keys and kinds from the locks, and then asks for the values.
func (c *conn) ReadFlushed(ctx context.Context, r *store.FlushedRequest) (mvcc.Page, error) {
	own, more, err := c.ownLocks(ctx, r)
	if err != nil || len(own) == 0 {
		return mvcc.Page{}, err
	}
	var puts [][]byte
	for _, l := range own {
		if l.Entry.Exclusive().Kind == codec.KindPut {
			puts = append(puts, l.Key)
		}
	}
	var pairs []*pb.KvPair
	if len(puts) > 0 {
		pairs, err = inHalves(puts, func(keys [][]byte) ([]*pb.KvPair, error) {
			req := &pb.BufferBatchGetRequest{Keys: keys, Version: uint64(r.StartTS)}
			resp, err := send[pb.BufferBatchGetResponse](ctx, c, toKeys(keys), tikvrpc.NewRequest(tikvrpc.CmdBufferBatchGet, req))
			return resp.Pairs, cmp.Or(err, wire.Error(resp.Error))
		})
	}
	if err == nil && len(pairs) != len(puts) {
		err = &mvcc.ConflictError{Reason: mvcc.ReasonSelfRolledBack, Key: puts[0], StartTS: r.StartTS}
	}
	if err != nil {
		return mvcc.Page{}, err
	}
	page := mvcc.Page{More: more}
	for _, l := range own {
		row := mvcc.Row{Key: l.Key}
		if l.Entry.Exclusive().Kind == codec.KindPut {
			row.Data, pairs = wire.Present(pairs[0].Value), pairs[1:]
		}
		page.Rows = append(page.Rows, row)
	}
	if r.Reverse {
		slices.Reverse(page.Rows)
	}
	return page, nil
}

// ownLocks returns a page of a transaction's flushed locks, in key order. Locks
// can be listed only forwards, so in reverse it lists the whole span and keeps the end.
func (c *conn) ownLocks(ctx context.Context, r *store.FlushedRequest) (own []mvcc.KeyLock, more bool, err error) {
	const reverseStep = 16 << 10
	step := r.Limit
	if r.Reverse {
		step = reverseStep
	}
	for in := r.Span; !in.Empty(); {
		locks, err := c.ScanLocks(ctx, in, r.StartTS, step)
		if err != nil {
			return nil, false, err
		}
		if len(locks) < step {
			in = span.None
		} else {
			_, in = in.Cut(locks[len(locks)-1].Key, false)
		}
		own = append(own, slices.DeleteFunc(locks, func(l mvcc.KeyLock) bool {
			lock := l.Entry.Exclusive()
			return lock == nil || lock.StartTS != r.StartTS || !lock.Kind.ChangesValue()
		})...)
		switch {
		case !r.Reverse && len(own) > 0:
			return own, !in.Empty(), nil
		case r.Reverse && len(own) > r.Limit:
			own, more = slices.Delete(own, 0, len(own)-r.Limit), true
		}
	}
	return own, more, nil
}
