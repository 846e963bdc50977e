package server

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pingcap/kvproto/pkg/errorpb"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/wire"
)

var errBackwards = fmt.Errorf("%w: the range ends before it starts", mvcc.ErrInvalid)

func backwards(start, end []byte) bool { return len(end) > 0 && bytes.Compare(start, end) > 0 }

func (k *kv) KvDeleteRange(ctx context.Context, req *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	resp := new(pb.DeleteRangeResponse)
	in, err := k.admitSpan(req.Context, span.Span{Start: req.StartKey, End: req.EndKey}, false)
	switch {
	case err != nil:
	case backwards(req.StartKey, req.EndKey):
		err = errBackwards
	case !in.Empty() && len(req.EndKey) > 0 && !bytes.Equal(in.End, req.EndKey):
		// To erase only this region's part would pass for having erased it all.
		err = regionError{&errorpb.Error{Message: "the range ends beyond the region",
			KeyNotInRegion: &errorpb.KeyNotInRegion{Key: req.EndKey, RegionId: req.Context.RegionId}}}
	case !req.NotifyOnly:
		err = k.store.Erase(ctx, in)
	}
	return resp, k.reportText(err, &resp.RegionError, &resp.Error)
}

func (k *kv) UnsafeDestroyRange(ctx context.Context, req *pb.UnsafeDestroyRangeRequest) (*pb.UnsafeDestroyRangeResponse, error) {
	resp := new(pb.UnsafeDestroyRangeResponse)
	var err error
	switch {
	case req.Context.GetApiVersion() != pb.APIVersion_V1:
		err = errAPIVersion
	case len(req.StartKey)+len(req.EndKey) == 0:
		// It has no region to bound it, so an empty message would erase everything.
		err = fmt.Errorf("%w: the range to destroy needs a start or an end", mvcc.ErrInvalid)
	case backwards(req.StartKey, req.EndKey):
		err = errBackwards
	default:
		err = k.store.Erase(ctx, span.Span{Start: req.StartKey, End: req.EndKey})
	}
	return resp, k.reportText(err, &resp.RegionError, &resp.Error)
}

func (k *kv) SplitRegion(_ context.Context, req *pb.SplitRegionRequest) (*pb.SplitRegionResponse, error) {
	resp, keys := new(pb.SplitRegionResponse), req.SplitKeys
	if len(req.SplitKey) > 0 { //nolint:staticcheck // old clients send it
		keys = append(keys, req.SplitKey) //nolint:staticcheck // as above
	}
	region, err := k.admit(req.Context, keys...)
	if err == nil && req.IsRawKv {
		err = errRaw
	}
	var parts []*placement.Region
	if err == nil && slices.ContainsFunc(keys, func(key []byte) bool { return !bytes.Equal(key, region.Span.Start) }) {
		parts, err = k.regions.Split(keys)
	}
	for _, part := range parts {
		resp.Regions = append(resp.Regions, part.Meta)
	}
	if len(parts) == 2 {
		resp.Left, resp.Right = resp.Regions[0], resp.Regions[1] //nolint:staticcheck // old clients read them
	}
	return resp, k.reportAll(err, &resp.RegionError, &resp.Errors)
}

func (s *Server) inspect(ctx context.Context, key []byte) (*store.Records, error) {
	records, err := s.node.Store.Inspect(ctx, key)
	return &records, err
}

func (k *kv) mvccInfo(ctx context.Context, key []byte) (info *pb.MvccInfo, err error) {
	err = k.bulk(ctx, func() error {
		records, whole, err := k.store.InspectWithin(key, maxReplyBytes)
		if err == nil && !whole {
			return errReplyTooLarge
		}
		info = wire.MvccInfo(&records)
		return err
	})
	return info, err
}

func (k *kv) MvccGetByKey(ctx context.Context, req *pb.MvccGetByKeyRequest) (*pb.MvccGetByKeyResponse, error) {
	resp := new(pb.MvccGetByKeyResponse)
	_, err := k.admit(req.Context, req.Key)
	if err == nil {
		resp.Info, err = k.mvccInfo(ctx, req.Key)
	}
	return resp, k.reportText(err, &resp.RegionError, &resp.Error)
}

func (k *kv) MvccGetByStartTs(ctx context.Context, req *pb.MvccGetByStartTsRequest) (*pb.MvccGetByStartTsResponse, error) { //nolint:revive // the protocol's name
	resp, found := new(pb.MvccGetByStartTsResponse), false
	region, err := k.region(req.Context)
	if err == nil {
		resp.Key, found, err = k.store.FindKey(ctx, region.Span, tso.Timestamp(req.StartTs))
	}
	if found {
		resp.Info, err = k.mvccInfo(ctx, resp.Key)
	}
	return resp, k.reportText(err, &resp.RegionError, &resp.Error)
}

func (k *kv) GetLockWaitInfo(context.Context, *pb.GetLockWaitInfoRequest) (*pb.GetLockWaitInfoResponse, error) {
	return &pb.GetLockWaitInfoResponse{Entries: wire.WaitEntries(k.store.Waits())}, nil
}

// safeTS returns the latest timestamp for a stale read. That is served as any
// other read, with regard for locks, so none that has been issued is too late.
func (s *Server) safeTS() uint64 {
	ts, _ := s.node.Oracle.Next() // zero promises nothing
	return uint64(ts)
}

func (k *kv) GetStoreSafeTS(context.Context, *pb.StoreSafeTSRequest) (*pb.StoreSafeTSResponse, error) {
	return &pb.StoreSafeTSResponse{SafeTs: k.safeTS()}, nil
}

// BroadcastTxnStatus feeds a cache in TiKV. Here the records themselves are asked.
func (*kv) BroadcastTxnStatus(context.Context, *pb.BroadcastTxnStatusRequest) (*pb.BroadcastTxnStatusResponse, error) {
	return new(pb.BroadcastTxnStatusResponse), nil
}

func (*kv) GetHealthFeedback(context.Context, *pb.GetHealthFeedbackRequest) (*pb.GetHealthFeedbackResponse, error) {
	return &pb.GetHealthFeedbackResponse{HealthFeedback: healthFeedback()}, nil
}

// healthFeedback says that this store is as good as any, there being no other.
func healthFeedback() *pb.HealthFeedback {
	return &pb.HealthFeedback{StoreId: placement.StoreID, FeedbackSeqNo: uint64(time.Now().UnixMicro()), SlowScore: 1}
}
