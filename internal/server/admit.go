package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/pingcap/kvproto/pkg/errorpb"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
	"golang.org/x/sync/semaphore"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

// kv is the store's service.
type kv struct {
	tikvpb.UnimplementedTikvServer
	*Server
	store     *store.Store
	bulkReads chan struct{}
	workers   chan func()
	// largeRequests and unsent count bytes over all batch streams.
	largeRequests *semaphore.Weighted
	unsent        atomic.Int64
}

func newKV(s *Server) *kv {
	return &kv{
		Server: s, store: s.node.Store, bulkReads: make(chan struct{}, maxBulkReads), workers: make(chan func()),
		largeRequests: semaphore.NewWeighted(maxLargeRequests),
	}
}

var errAPIVersion = fmt.Errorf("%w: perkv serves API V1 only, without keyspaces", errors.ErrUnsupported)

// A regionError tells a client to look the region up again.
type regionError struct{ detail *errorpb.Error }

func (e regionError) Error() string { return e.detail.Message }

// region returns the region that a request is for, if the client is up to date.
func (k *kv) region(c *pb.Context) (*placement.Region, error) {
	r := k.regions.ByID(c.GetRegionId())
	switch peer := c.GetPeer(); {
	case k.stopping.Err() != nil:
		return nil, errs.ErrClosed
	case c.GetApiVersion() != pb.APIVersion_V1:
		return nil, errAPIVersion
	case c.GetClusterId() != 0 && c.GetClusterId() != k.clusterID:
		return nil, fmt.Errorf("%w: this is cluster %d, not %d", mvcc.ErrInvalid, k.clusterID, c.GetClusterId())
	case peer.GetStoreId() != placement.StoreID:
		return nil, regionError{&errorpb.Error{Message: "store does not match",
			StoreNotMatch: &errorpb.StoreNotMatch{RequestStoreId: peer.GetStoreId(), ActualStoreId: placement.StoreID}}}
	case r == nil:
		return nil, regionError{&errorpb.Error{Message: "region not found", RegionNotFound: &errorpb.RegionNotFound{RegionId: c.GetRegionId()}}}
	case peer.GetId() != r.Leader().Id:
		return nil, regionError{&errorpb.Error{Message: "peer does not match",
			MismatchPeerId: &errorpb.MismatchPeerId{RequestPeerId: peer.GetId(), StorePeerId: r.Leader().Id}}}
	case c.GetRegionEpoch().GetVersion() != r.Meta.RegionEpoch.Version:
		// What was split off lies just before it.
		all := k.regions.All()
		stale := new(errorpb.EpochNotMatch)
		for i := placement.Locate(all, r.Meta.StartKey); i >= 0 && len(stale.CurrentRegions) < 2; i-- {
			stale.CurrentRegions = append(stale.CurrentRegions, all[i].Meta)
		}
		return nil, regionError{&errorpb.Error{Message: "epoch does not match", EpochNotMatch: stale}}
	}
	return r, nil
}

func outside(r *placement.Region, key []byte) error {
	return regionError{&errorpb.Error{Message: "key is not in the region",
		KeyNotInRegion: &errorpb.KeyNotInRegion{Key: key, RegionId: r.Meta.Id, StartKey: r.Meta.StartKey, EndKey: r.Meta.EndKey}}}
}

// admit checks that keys are in the request's region, and within the limits.
func (k *kv) admit(c *pb.Context, keys ...[]byte) (*placement.Region, error) {
	r, err := k.region(c)
	size := 0
	for i := 0; i < len(keys) && err == nil; i++ {
		if err = mvcc.CheckSize(keys[i], nil); err == nil && !r.Span.Contains(keys[i]) {
			err = outside(r, keys[i])
		}
		size += codec.KeySize(keys[i])
	}
	if err == nil {
		err = checkWrite(r, size)
	}
	return r, err
}

func checkWrite(r *placement.Region, size int) error {
	if size <= maxWrite {
		return nil
	}
	return regionError{&errorpb.Error{Message: fmt.Sprintf("a request of %d bytes is past the limit of %d", size, maxWrite),
		RaftEntryTooLarge: &errorpb.RaftEntryTooLarge{RegionId: r.Meta.Id, EntrySize: uint64(size)}}}
}

// admitTxn is admit for a command of the transaction that started at startTS.
func (k *kv) admitTxn(ctx context.Context, c *pb.Context, startTS uint64, keys ...[]byte) (*placement.Region, error) {
	r, err := k.admit(c, keys...)
	if err == nil && startTS == 0 {
		err = fmt.Errorf("%w: no start timestamp", mvcc.ErrInvalid)
	}
	if err == nil {
		err = k.issued(ctx, startTS)
	}
	return r, err
}

// admitLocks is admitTxn for a command that locks keys, and stores size more bytes with them.
func (k *kv) admitLocks(ctx context.Context, c *pb.Context, startTS uint64, primary []byte, keys [][]byte, size int) error {
	r, err := k.admitTxn(ctx, c, startTS, keys...)
	if err != nil {
		return err
	}
	for _, key := range keys {
		if len(key) == 0 || len(primary) == 0 {
			return fmt.Errorf("%w: %w", mvcc.ErrInvalid, errs.ErrEmptyKey)
		}
		// Each lock repeats the primary. Clients leave that out when they size a batch, so it counts only in part.
		size += len(key) + len(primary)/8
	}
	return cmp.Or(mvcc.CheckSize(primary, nil), checkWrite(r, size))
}

// admitSpan returns the part of a span in the request's region, which must be
// where a scan of it starts. An empty bound is the region's.
func (k *kv) admitSpan(c *pb.Context, in span.Span, reverse bool) (span.Span, error) {
	r, err := k.region(c)
	switch {
	case err != nil:
		return in, err
	case in.Empty():
		return span.None, nil
	case !reverse && len(in.Start) > 0 && !r.Span.Contains(in.Start):
		return in, outside(r, in.Start)
	case reverse && !r.Span.Overlaps(in):
		return in, outside(r, in.End)
	}
	return in.Intersect(r.Span), nil
}

// issued checks that the oracle has reached some timestamps. One that it has not
// would poison max_ts: commits worked out above it would be invisible.
func (s *Server) issued(ctx context.Context, stamps ...uint64) error {
	var latest tso.Timestamp
	for _, ts := range stamps {
		latest = max(latest, tso.Timestamp(ts))
	}
	for latest > s.node.Oracle.Last() {
		now, err := s.node.Oracle.Next()
		switch {
		case err != nil || latest <= now:
			return err
		case latest > now.Add(maxEarly):
			return fmt.Errorf("%w: timestamp %d is in the future", mvcc.ErrInvalid, latest)
		}
		select {
		case <-time.After(latest.Time().Sub(now.Time()) + time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// exceptLatest is for a timestamp that may be the maximum, which fixes no time.
func exceptLatest(ts uint64) uint64 {
	if tso.Timestamp(ts) == tso.Max {
		return 0
	}
	return ts
}
