package target

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/tikv/client-go/v2/txnkv"

	"github.com/perkv/perkv/campaign/internal/client"
)

func (t *Target) clientGo() *txnkv.Client {
	c, _ := t.Seats[1].current.Load().Client.(client.TiKV)
	return c.Client
}

// Split starts a region at each key.
func (t *Target) Split(ctx context.Context, keys ...string) error {
	cuts := make([][]byte, len(keys))
	for i, key := range keys {
		cuts[i] = []byte(key)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err := t.clientGo().GetPDClient().SplitRegions(ctx, cuts)
	return err
}

// splitOffEmpty makes a region just after a key that no workload writes in. The
// cluster will merge it into the key's region.
func (t *Target) splitOffEmpty(ctx context.Context, key string) error {
	err := t.Split(ctx, key+"!a", key+"!b")
	if err == nil && !slices.Contains(t.cuts, key+"!a") {
		t.cuts = append(t.cuts, key+"!a")
	}
	return err
}

// Merges returns how many of the regions that were made to be merged have been, since the last call.
func (t *Target) Merges(ctx context.Context) int {
	before := len(t.cuts)
	t.cuts = slices.DeleteFunc(t.cuts, func(cut string) bool {
		r, err := t.clientGo().GetPDClient().GetRegion(ctx, []byte(cut))
		return err == nil && r != nil && r.Meta != nil && string(r.Meta.StartKey) != cut
	})
	return before - len(t.cuts)
}

// Leader returns where the leader of a key's region listens, and how to name the region to it.
func (t *Target) Leader(ctx context.Context, key string) (address string, route *pb.Context, err error) {
	err = Insist(ctx, "find a leader", func() error {
		r, err := t.clientGo().GetPDClient().GetRegion(ctx, []byte(key))
		if err != nil || r == nil {
			return errors.Join(err, errNoLeader)
		}
		store, err := t.clientGo().GetPDClient().GetStore(ctx, r.Leader.GetStoreId())
		for _, m := range t.machines {
			if backend := m.proxy.backend.Load(); backend != nil && m.proxy.address() == store.GetAddress() {
				address, route = *backend, &pb.Context{RegionId: r.Meta.Id, RegionEpoch: r.Meta.RegionEpoch, Peer: r.Leader}
				return nil
			}
		}
		return errors.Join(err, errNoLeader)
	})
	return address, route, err
}

var errNoLeader = errors.New("the region has no leader")
