package server

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/pingcap/kvproto/pkg/errorpb"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"

	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/wire"
)

var errBackwards = fmt.Errorf("%w: the range ends before it starts", mvcc.ErrInvalid)

func backwards(start, end []byte) bool { return len(end) > 0 && bytes.Compare(start, end) > 0 }

func (k *kv) KvDeleteRange(ctx context.Context, req *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	resp := new(pb.DeleteRangeResponse)
	err := k.writing(ctx, claim{Context: req.Context}, func(v cluster.Visit) error {
		switch in, err := clip(v.Region, span.Span{Start: req.StartKey, End: req.EndKey}, false); {
		case err != nil:
			return err
		case backwards(req.StartKey, req.EndKey):
			return errBackwards
		case !in.Empty() && len(req.EndKey) > 0 && !bytes.Equal(in.End, req.EndKey):
			return outside(v.Region, req.EndKey) // to erase only this region's part would pass for having erased it all
		case req.NotifyOnly:
			return nil
		default:
			return v.Wait(ctx, func(ctx context.Context) error { return k.store.Erase(ctx, in) })
		}
	})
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
		err = k.cluster.Erase(ctx, span.Span{Start: req.StartKey, End: req.EndKey})
	}
	return resp, k.reportText(err, &resp.RegionError, &resp.Error)
}

func (k *kv) SplitRegion(ctx context.Context, req *pb.SplitRegionRequest) (*pb.SplitRegionResponse, error) {
	resp, keys := new(pb.SplitRegionResponse), req.SplitKeys
	if len(req.SplitKey) > 0 { // from an old client
		keys = append(keys, req.SplitKey)
	}
	var whole region.Status
	err := k.reading(ctx, claim{Context: req.Context, keys: keys}, func(r *region.Descriptor) error {
		if whole = (region.Status{Descriptor: r, Leader: r.PeerOn(k.cluster.ID()).ID}); req.IsRawKv {
			return errRaw
		}
		return nil
	})
	var parts []*region.Descriptor
	// From outside the region, since a split waits for all requests to leave it.
	if err == nil && len(whole.Cuts(keys)) > 0 {
		if parts, err = k.cluster.Split(ctx, whole, whole.Cuts(keys)); err != nil && cluster.Transient(err) {
			parts, err = nil, regionError{&errorpb.Error{Message: err.Error(), EpochNotMatch: new(errorpb.EpochNotMatch)}}
		}
	}
	for _, part := range parts {
		resp.Regions = append(resp.Regions, wire.Region(part))
	}
	if len(parts) == 2 {
		resp.Left, resp.Right = resp.Regions[0], resp.Regions[1]
	}
	return resp, k.reportAll(err, &resp.RegionError, &resp.Errors)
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
	err := k.reading(ctx, claim{Context: req.Context, keys: [][]byte{req.Key}}, func(*region.Descriptor) (err error) {
		resp.Info, err = k.mvccInfo(ctx, req.Key)
		return err
	})
	return resp, k.reportText(err, &resp.RegionError, &resp.Error)
}

func (k *kv) MvccGetByStartTs(ctx context.Context, req *pb.MvccGetByStartTsRequest) (*pb.MvccGetByStartTsResponse, error) {
	resp := new(pb.MvccGetByStartTsResponse)
	err := k.reading(ctx, claim{Context: req.Context}, func(r *region.Descriptor) error {
		key, found, err := k.store.FindKey(ctx, r.Span, tso.Timestamp(req.StartTs))
		if resp.Key = key; found {
			resp.Info, err = k.mvccInfo(ctx, key)
		}
		return err
	})
	return resp, k.reportText(err, &resp.RegionError, &resp.Error)
}

func (k *kv) GetLockWaitInfo(context.Context, *pb.GetLockWaitInfoRequest) (*pb.GetLockWaitInfoResponse, error) {
	return &pb.GetLockWaitInfoResponse{Entries: wire.WaitEntries(k.store.Waits())}, nil
}

// safeTS returns the latest timestamp for a stale read. That is served as any
// other read, with regard for locks, so none that has been issued is too late.
func (s *service) safeTS(ctx context.Context) uint64 {
	ts, _ := s.node.Now(ctx) // zero promises nothing
	return uint64(ts)
}

func (k *kv) GetStoreSafeTS(ctx context.Context, _ *pb.StoreSafeTSRequest) (*pb.StoreSafeTSResponse, error) {
	return &pb.StoreSafeTSResponse{SafeTs: k.safeTS(ctx)}, nil
}

// BroadcastTxnStatus feeds a cache in TiKV. Here the records themselves are asked.
func (*kv) BroadcastTxnStatus(context.Context, *pb.BroadcastTxnStatusRequest) (*pb.BroadcastTxnStatusResponse, error) {
	return new(pb.BroadcastTxnStatusResponse), nil
}

func (k *kv) GetHealthFeedback(context.Context, *pb.GetHealthFeedbackRequest) (*pb.GetHealthFeedbackResponse, error) {
	return &pb.GetHealthFeedbackResponse{HealthFeedback: k.healthFeedback()}, nil
}

// healthFeedback says that this store is as good as any.
func (k *kv) healthFeedback() *pb.HealthFeedback {
	return &pb.HealthFeedback{StoreId: uint64(k.cluster.ID()), FeedbackSeqNo: uint64(time.Now().UnixMicro()), SlowScore: 1}
}
