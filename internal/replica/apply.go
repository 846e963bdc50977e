package replica

import (
	"encoding/json"
	"fmt"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/region"
)

// An entry's first byte says what the rest is.
const (
	entryWrite = 'w' // modifications
	entryOrder = 'o' // an Order, as JSON
)

// applyAll stops if an entry, of this group or another, replaces the node that they came from.
func (g *group) applyAll(node *raft.RawNode, entries []*raftpb.Entry) {
	for _, e := range entries {
		if g.node != node || g.host.stopped.Err() != nil {
			return
		}
		if err := g.apply(e); err != nil {
			g.host.fail(fmt.Errorf("%w: region %d, entry %d: %w", errs.ErrCorrupt, g.id, e.GetIndex(), err))
		}
	}
}

func (g *group) apply(e *raftpb.Entry) error {
	b, own := &g.host.batch, g.leading && e.GetTerm() == g.ledTerm
	switch {
	case e.GetType() != raftpb.EntryNormal || len(e.Data) > 0 && e.Data[0] != entryWrite:
		return g.applyOrder(e, own)
	case len(e.Data) == 0:
		if own && g.change != nil && g.change.proposed && g.change.Move != "" {
			g.finishChange(ErrStale) // Raft put this in the place of a move that came too soon
		}
	case own && g.tenure != nil:
		t := g.tenure
		for _, p := range t.proposed[0] {
			b.data, b.done = append(b.data, p.Mods), append(b.done, p)
		}
		t.proposed[0], t.proposed = nil, t.proposed[1:]
	default:
		mods, err := codec.DecodeMods(e.Data[1:])
		if err != nil {
			return err
		}
		b.data = append(b.data, mods)
	}
	g.reach(e)
	return nil
}

// reach notes that an entry is applied. It must be in the same batch as the entry's effects.
func (g *group) reach(e *raftpb.Entry) {
	g.Applied = e.GetIndex()
	g.move()
}

func decodeOrder(e *raftpb.Entry) (o region.Order, err error) {
	if e.GetType() == raftpb.EntryNormal {
		return o, json.Unmarshal(e.Data[1:], &o)
	}
	var change raftpb.ConfChange
	if err := proto.Unmarshal(e.Data, &change); err != nil {
		return o, err
	}
	return o, json.Unmarshal(change.Context, &o)
}

func (g *group) applyOrder(e *raftpb.Entry, own bool) error {
	o, err := decodeOrder(e)
	if err != nil {
		return err
	}
	var results []*region.Descriptor
	switch {
	case !o.Fits(g.Region):
		g.reach(e)
	case o.Move != "":
		results = g.applyMove(e, &o)
	case o.Freeze:
		results = append(results, g.Region.Freeze(o.SafePoint))
		g.become(e, results[0])
	case o.Absorb != nil:
		results = g.applyAbsorb(e, o.Absorb)
	default:
		results = g.applySplit(e, &o)
	}
	if c := g.change; own && c != nil && c.proposed {
		if c.results = results; results == nil {
			err = ErrStale
		}
		g.finishChange(err)
	}
	g.probing = true // so that the followers hear of it at once
	return nil
}

func (g *group) become(e *raftpb.Entry, d *region.Descriptor) {
	if g.Region, g.strangers = d, nil; g.tenure != nil {
		g.tenure.region.Store(d)
	}
	g.reach(e)
	g.saveIdentity()
	g.publish()
}

func (g *group) applyMove(e *raftpb.Entry, o *region.Order) []*region.Descriptor {
	next, peer := g.Region.Move(o.Move, o.Node)
	if next == nil {
		g.reach(e)
		return nil
	}
	if o.Move == region.Remove && peer.ID == g.Peer {
		g.hollow() // it may be needed for a vote until placement knows that the others have applied this
		return nil
	}
	change := g.confChange(o)
	if o.Move == region.Remove && g.leading {
		// The last that it will hear from the group, so that it need not find out for itself.
		g.eachFollower(func(p region.Peer, has uint64) {
			if p == peer {
				g.send(&raftpb.Message{
					Type: raftpb.MsgHeartbeat.Enum(), From: new(uint64(g.Peer)), To: change.NodeId, Term: new(g.ledTerm), Commit: new(min(has, e.GetIndex())),
				})
			}
		})
		delete(g.followers, peer.ID)
	}
	g.become(e, next)
	g.host.batch.sync = true
	if g.node.ApplyConfChange(change); g.tenure != nil {
		// The majority behind the lease may not overlap the majorities to come.
		g.leaseFrom = g.host.now
		g.tenure.grant(0)
	}
	return []*region.Descriptor{next}
}

func (g *group) applySplit(e *raftpb.Entry, o *region.Order) []*region.Descriptor {
	h, parts := g.host, g.Region.Split(o.Cuts, o.FirstID)
	g.become(e, parts[len(parts)-1])
	var unwanted []*region.Descriptor
	for _, part := range parts[:len(parts)-1] {
		// The part may have asked this node for a vote already, or even have moved on from it.
		child := h.replica(part.ID, g.Peer)
		if child == nil || child.Region != nil || child.Filling != nil {
			unwanted = append(unwanted, part)
			continue
		}
		child.identity = identity{Peer: g.Peer, Region: part, SafePoint: g.SafePoint}
		child.position = origin
		child.restart(origin.Term)
		if g.leading {
			child.ledTerm, child.current = origin.Term, g.current // it keeps the locks in memory if it wins the next
			child.stand()
		} else {
			h.store.Forget(part.Span)
		}
	}
	for _, part := range unwanted {
		h.wipe(part)
	}
	if g.leading {
		// All at once, so that placement's map has no gap. The parts' elections will correct the leader.
		statuses := []region.Status{g.status()}
		for _, part := range parts[:len(parts)-1] {
			statuses = append(statuses, region.Status{Descriptor: part, Leader: g.Peer, Term: origin.Term})
		}
		h.cfg.Report(statuses...)
	}
	return parts
}

// applyAbsorb takes over a span that was empty on its leader. Whatever this node
// has there is garbage, or belongs to a replica that is out of date; unless it is
// this replica that is out of date.
func (g *group) applyAbsorb(e *raftpb.Entry, right *region.Descriptor) []*region.Descriptor {
	h, merged := g.host, g.Region.Absorb(right)
	if merged == nil {
		g.reach(e)
		return nil
	}
	others := h.holders(right.Span, g)
	for _, other := range others {
		if other.holds().Version > merged.Version {
			g.hollow()
			return nil
		}
	}
	for _, other := range others {
		other.hollow()
	}
	if gone := h.groups[right.ID]; gone != nil {
		gone.destroy()
	}
	h.wipe(right)
	g.current = false
	g.SafePoint = max(g.SafePoint, right.FrozenAt)
	h.store.RaiseSafePoint(g.SafePoint)
	g.become(e, merged)
	return []*region.Descriptor{merged}
}
