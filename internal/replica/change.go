package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/region"
)

// A change is an order that a leader is carrying out.
type change struct {
	region.Order
	proposed bool
	// results are the regions that it left.
	results []*region.Descriptor
	done    chan error
}

// ErrStale refuses an order that does not fit the region as it is now.
var ErrStale = errors.New("the region has changed, or is changing")

// Change carries out an order, and returns the regions that result. After an
// error it may still take effect.
func (h *Host) Change(ctx context.Context, o region.Order) ([]*region.Descriptor, error) {
	c := &change{Order: o, done: make(chan error, 1)}
	if err := h.doIn(o.Region, func(g *group) error { return g.beginChange(c) }); err != nil {
		return nil, err
	}
	select {
	case err := <-c.done:
		return c.results, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (g *group) beginChange(c *change) error {
	switch {
	case !g.leading || g.tenure == nil && !g.Region.Frozen:
		return &NotLeaderError{}
	case g.change != nil || !c.Fits(g.Region):
		return ErrStale
	}
	// What placement knew when it gave the order may no longer hold.
	status := g.status()
	sound := func(p region.Peer) bool {
		return p.ID == g.Peer || status.CaughtUp(p) && g.host.cfg.Network.Alive(p.Node)
	}
	if successor := g.Region.Peer(c.Successor); c.Successor != 0 && (successor.ID == 0 || successor.ID == g.Peer || successor.Learner || !sound(successor)) {
		return fmt.Errorf("%w: peer %d cannot lead", ErrStale, c.Successor)
	}
	if c.Move != "" {
		if next, peer := g.Region.Move(c.Move, c.Node); next == nil || peer.ID == g.Peer || !next.Majority(sound) {
			return fmt.Errorf("%w: cannot %s on node %d", ErrStale, c.Move, c.Node)
		}
	} else if g.tenure != nil {
		g.tenure.close()
	}
	g.change = c
	g.wake()
	return nil
}

func (g *group) proposeChange() {
	c := g.change
	if c.proposed || g.tenure != nil && c.Move == "" {
		return
	}
	var err error
	if c.Successor != 0 || c.Absorb != nil {
		err = g.storeLocks()
	}
	switch c.proposed = true; {
	case err != nil:
	case c.Successor != 0:
		g.yieldAt = g.host.now + g.host.ticks(patienceTicks)
		g.node.TransferLeader(uint64(c.Successor))
	case c.Move != "":
		err = g.node.ProposeConfChange(g.confChange(&c.Order))
	default:
		if c.Freeze {
			err = g.checkEmpty()
		}
		if err == nil {
			err = g.node.Propose(append([]byte{entryOrder}, encodeJSON(c.Order)...))
		}
	}
	if err != nil {
		g.finishChange(err)
	}
}

// storeLocks replicates the locks that are in memory alone, ahead of a change that would lose them.
func (g *group) storeLocks() error {
	locks := g.host.store.LocksToStore(g.Region.Span)
	if len(locks) == 0 {
		return nil
	}
	g.host.store.Forget(g.Region.Span)
	return g.node.Propose(codec.AppendMods([]byte{entryWrite}, locks...))
}

func (g *group) checkEmpty() error {
	occupied, err := Occupied(g.host.cfg.Engine, g.Region)
	if err == nil && (len(occupied)+len(g.host.store.LocksToStore(g.Region.Span)) > 0 || len(g.Region.Span.Start) == 0) {
		return fmt.Errorf("%w: it is not empty, or has no left neighbour", ErrStale)
	}
	g.change.SafePoint = g.host.store.SafePoint()
	return err
}

func (g *group) confChange(o *region.Order) *raftpb.ConfChange {
	_, peer := g.Region.Move(o.Move, o.Node)
	kind := map[region.Move]raftpb.ConfChangeType{
		region.AddLearner: raftpb.ConfChangeAddLearnerNode, region.Promote: raftpb.ConfChangeAddNode, region.Remove: raftpb.ConfChangeRemoveNode,
	}[o.Move]
	return &raftpb.ConfChange{Type: &kind, NodeId: new(uint64(peer.ID)), Context: encodeJSON(o)}
}

func (g *group) finishChange(err error) {
	if c := g.change; c != nil {
		g.change = nil
		c.done <- err
		g.touch()
	}
}

// Retire hands over every group that this node leads and another could, and takes
// on no more. It returns when that is done, or the context ends.
func (h *Host) Retire(ctx context.Context) {
	h.retiring.Store(true)
	// Placement last: new leaders need its timestamps.
	for _, placement := range []bool{false, true} {
		for round := 0; ctx.Err() == nil; round++ {
			var waiting []*change
			leading := 0
			_ = h.do(func() error { // a host that has stopped leads nothing
				for id, g := range h.groups {
					if c := g.handover(round); c != nil && (id == region.Placement) == placement {
						if leading++; g.beginChange(c) == nil {
							waiting = append(waiting, c)
						}
					}
				}
				return nil
			})
			if leading == 0 {
				break
			}
			h.awaitAll(ctx, waiting)
		}
	}
}

func (h *Host) awaitAll(ctx context.Context, changes []*change) {
	for _, c := range changes {
		select {
		case <-c.done: //nolint:errcheck // a handover that failed is tried again
		case <-ctx.Done():
		}
	}
	sleep(ctx, h.cfg.Tick/4)
}

// handover returns the change that gives a group to a live voter, or nil.
func (g *group) handover(attempt int) *change {
	if !g.leading {
		return nil
	}
	heirs := slices.DeleteFunc(slices.Clone(g.Region.Peers), func(p region.Peer) bool {
		return p.ID == g.Peer || p.Learner || !g.host.cfg.Network.Alive(p.Node)
	})
	if len(heirs) == 0 {
		return nil
	}
	c := &change{Order: g.Region.Order(), done: make(chan error, 1)}
	c.Successor = heirs[(int(g.id)+attempt)%len(heirs)].ID
	return c
}
