package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/pingcap/kvproto/pkg/errorpb"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/metapb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
	"golang.org/x/sync/semaphore"

	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/replica"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/wire"
)

// kv is the store's service.
type kv struct {
	tikvpb.UnimplementedTikvServer
	*service
	store     *store.Store
	bulkReads chan struct{}
	workers   chan func()
	// sharedTurns has an entry for each request of a batch stream that has taken one.
	sharedTurns chan struct{}
	// largeRequests and unsent count bytes over all batch streams.
	largeRequests *semaphore.Weighted
	unsent        atomic.Int64
}

func newKV(s *service) *kv {
	return &kv{
		service: s, store: s.node.Store, bulkReads: make(chan struct{}, maxBulkReads), workers: make(chan func()),
		largeRequests: semaphore.NewWeighted(maxLargeRequests), sharedTurns: make(chan struct{}, sharedTurns),
	}
}

var errAPIVersion = fmt.Errorf("%w: perkv serves API V1 only, without keyspaces", errors.ErrUnsupported)

// A regionError tells a client to look the region up again.
type regionError struct{ detail *errorpb.Error }

func (e regionError) Error() string { return e.detail.Message }

// enter lets a request into its region, if the client is up to date.
func (k *kv) enter(ctx context.Context, c *pb.Context) (cluster.Visit, error) {
	peer, here := c.GetPeer(), k.cluster.ID()
	switch {
	case k.stopping.Err() != nil:
		return cluster.Visit{}, errs.ErrClosed
	case c.GetApiVersion() != pb.APIVersion_V1:
		return cluster.Visit{}, errAPIVersion
	case c.GetClusterId() != 0 && c.GetClusterId() != k.clusterID:
		return cluster.Visit{}, fmt.Errorf("%w: this is cluster %d, not %d", mvcc.ErrInvalid, k.clusterID, c.GetClusterId())
	case peer.GetStoreId() != uint64(here):
		return cluster.Visit{}, regionError{&errorpb.Error{Message: "store does not match",
			StoreNotMatch: &errorpb.StoreNotMatch{RequestStoreId: peer.GetStoreId(), ActualStoreId: uint64(here)}}}
	}
	v, err := k.cluster.Enter(ctx, region.ID(c.RegionId))
	if err != nil {
		return v, err
	}
	switch own := uint64(v.Region.PeerOn(here).ID); {
	case peer.Id != own:
		err = regionError{&errorpb.Error{Message: "peer does not match", MismatchPeerId: &errorpb.MismatchPeerId{RequestPeerId: peer.Id, StorePeerId: own}}}
	case c.GetRegionEpoch().GetVersion() != v.Region.Version:
		err = k.staleEpoch(v.Region)
	default:
		return v, nil
	}
	return v, v.EndWrite(err)
}

// staleEpoch names the region as it is, and what lies just before it, which is what was split off.
func (k *kv) staleEpoch(r *region.Descriptor) error {
	current := []*metapb.Region{wire.Region(r)}
	for _, left := range k.cluster.Held() {
		if len(left.Span.End) > 0 && bytes.Equal(left.Span.End, r.Span.Start) && left.Version >= r.Version {
			current = append(current, wire.Region(left))
		}
	}
	return regionError{&errorpb.Error{Message: "epoch does not match", EpochNotMatch: &errorpb.EpochNotMatch{CurrentRegions: current}}}
}

// A claim is what a request says of itself, which is checked before it runs.
type claim struct {
	*pb.Context
	keys [][]byte
	// latest is the highest of its timestamps.
	latest uint64
}

func (k *kv) admit(ctx context.Context, c *claim, r *region.Descriptor) error {
	size := 0
	for _, key := range c.keys {
		if err := mvcc.CheckSize(key, nil); err != nil {
			return err
		}
		if size += codec.KeySize(key); !r.Span.Contains(key) {
			return outside(r, key)
		}
	}
	return cmp.Or(checkWrite(r, size), k.issued(ctx, c.latest))
}

// reading runs a command that changes nothing. If it fails, what it found must not be used.
func (k *kv) reading(ctx context.Context, c claim, read func(*region.Descriptor) error) error {
	v, err := k.enter(ctx, c.Context)
	if err != nil {
		return misrouted(c.Context, err)
	}
	if err = k.admit(ctx, &c, v.Region); err == nil {
		err = read(v.Region)
	}
	return misrouted(c.Context, v.EndRead(ctx, err))
}

// writing runs a command that may write.
func (k *kv) writing(ctx context.Context, c claim, write func(cluster.Visit) error) error {
	v, err := k.enter(ctx, c.Context)
	if err != nil {
		return misrouted(c.Context, err)
	}
	// In this order, so that whoever leads next takes a timestamp above the request's.
	if err = k.admit(ctx, &c, v.Region); err == nil {
		err = v.Confirm(ctx)
	}
	if err == nil {
		err = write(v)
	}
	return misrouted(c.Context, v.EndWrite(err))
}

// inTxn is writing, for a command of the transaction that started at startTS.
func (k *kv) inTxn(ctx context.Context, startTS uint64, c claim, write func(cluster.Visit) error) error {
	c.latest = max(c.latest, startTS)
	return k.writing(ctx, c, func(v cluster.Visit) error {
		if startTS == 0 {
			return errNoStart
		}
		return write(v)
	})
}

var errNoStart = fmt.Errorf("%w: no start timestamp", mvcc.ErrInvalid)

// misrouted turns the cluster's reasons for not running a request into the protocol's.
func misrouted(c *pb.Context, err error) error {
	if err == nil || errors.Is(err, errs.ErrUndetermined) {
		return err
	}
	notLeader, ok := errors.AsType[*replica.NotLeaderError](err)
	switch {
	case ok:
		return regionError{&errorpb.Error{Message: "not leader", NotLeader: &errorpb.NotLeader{RegionId: c.GetRegionId(), Leader: wire.Peer(notLeader.Leader)}}}
	case errors.Is(err, replica.ErrNoReplica):
		return regionError{&errorpb.Error{Message: "region not found", RegionNotFound: &errorpb.RegionNotFound{RegionId: c.GetRegionId()}}}
	}
	return err
}

func outside(r *region.Descriptor, key []byte) error {
	meta := wire.Region(r)
	return regionError{&errorpb.Error{Message: "key is not in the region",
		KeyNotInRegion: &errorpb.KeyNotInRegion{Key: key, RegionId: meta.Id, StartKey: meta.StartKey, EndKey: meta.EndKey}}}
}

func checkWrite(r *region.Descriptor, size int) error {
	if size <= maxWrite {
		return nil
	}
	return regionError{&errorpb.Error{Message: fmt.Sprintf("a request of %d bytes is past the limit of %d", size, maxWrite),
		RaftEntryTooLarge: &errorpb.RaftEntryTooLarge{RegionId: uint64(r.ID), EntrySize: uint64(size)}}}
}

// checkLocks is for a command that locks keys, and stores size more bytes with them.
func checkLocks(r *region.Descriptor, primary []byte, keys [][]byte, size int) error {
	for _, key := range keys {
		if len(key) == 0 || len(primary) == 0 {
			return fmt.Errorf("%w: %w", mvcc.ErrInvalid, errs.ErrEmptyKey)
		}
		// Each lock repeats the primary. Clients leave that out when they size a batch, so it counts only in part.
		size += len(key) + len(primary)/8
	}
	return cmp.Or(mvcc.CheckSize(primary, nil), checkWrite(r, size))
}

// clip returns the part of a span in a region, which must be where a scan of it
// starts. An empty bound is the region's.
func clip(r *region.Descriptor, in span.Span, reverse bool) (span.Span, error) {
	switch {
	case in.Empty():
		return span.None, nil
	case !reverse && len(in.Start) > 0 && !r.Span.Contains(in.Start):
		return in, outside(r, in.Start)
	case reverse && !r.Span.Overlaps(in):
		return in, outside(r, in.End)
	}
	return in.Intersect(r.Span), nil
}

// issued checks that the oracle has reached a timestamp. One that it has not
// would poison max_ts: commits worked out above it would be invisible.
func (s *service) issued(ctx context.Context, ts uint64) error {
	for latest := tso.Timestamp(ts); latest != 0 && !s.cluster.Reached(latest); {
		now, err := s.node.Now(ctx)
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
