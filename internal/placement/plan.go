package placement

import (
	"cmp"
	"slices"

	"github.com/perkv/perkv/internal/region"
)

// A Health is how a node is doing.
type Health uint8

const (
	// Dead has been silent for so long that its replicas are replaced.
	Dead Health = iota
	// Down is silent, or about to stop, and expected back.
	Down
	// Up may be given work.
	Up
)

const (
	// maxOrders is how many regions are changed at once.
	maxOrders = 128
	// maxLearners is how many replicas are being copied at once. Half are kept for repairs.
	maxLearners = 64
)

// A Step is an order, and the node that is to carry it out.
type Step struct {
	Node region.NodeID
	region.Order
}

// Plan returns what should happen next, at most one step to a region. It keeps no
// memory: each step is worked out from the map alone, so a new leader of placement
// finishes what the last began.
func (m *Map) Plan(health func(region.NodeID) Health) (steps []Step) {
	p := planner{Map: m, health: map[region.NodeID]Health{}, parting: map[region.ID]region.Peer{}, loads: m.Loads(), want: m.wanted(), calm: true}
	for _, n := range m.nodes {
		p.health[n.ID] = health(n.ID)
	}
	for r := range m.Groups() {
		p.learners += len(r.Peers) - r.Voters(anyPeer)
		p.calm = p.calm && p.up(r.LeaderNode())
		if len(r.Peers) > p.want {
			p.parting[r.ID] = p.surplus(r)
			p.shift(r, p.parting[r.ID].Node, Load{Replicas: -1})
		}
	}
	ordered := map[region.ID]bool{}
	for _, rule := range []func(*region.Status) (*region.Status, region.Order){p.merge, p.repair, p.spreadReplicas, p.spreadLeaders} {
		for r := range m.Groups() {
			if ordered[r.ID] || len(steps) == maxOrders || !r.Frozen && !p.up(r.LeaderNode()) {
				continue
			}
			if target, o := rule(r); target != nil && !ordered[target.ID] {
				ordered[r.ID], ordered[target.ID], steps = true, true, append(steps, Step{target.LeaderNode(), o})
			}
		}
	}
	if len(steps) == 0 {
		if target, o := p.relayLeaders(); target != nil {
			return []Step{{target.LeaderNode(), o}}
		}
	}
	return steps
}

func anyPeer(region.Peer) bool { return true }

// A planner's rules each return the region to change and how, or nil.
type planner struct {
	*Map
	health map[region.NodeID]Health
	// loads are as they will be once the changes under way are done.
	loads map[region.NodeID]Load
	// parting has, for each region with a replica too many, the one that is to go.
	parting  map[region.ID]region.Peer
	want     int
	learners int
	// calm says that every region has a leader, so that the loads can be trusted.
	calm bool
}

func (p *planner) up(n region.NodeID) bool { return p.health[n] == Up }

// stays reports whether replicas on a node count.
func (p *planner) stays(peer region.Peer) bool {
	return p.Node(peer.Node).Phase == Active && p.health[peer.Node] != Dead
}

// sound reports whether a peer can be relied on now.
func (p *planner) sound(r *region.Status, peer region.Peer) bool {
	return p.stays(peer) && p.up(peer.Node) && r.CaughtUp(peer)
}

func (p *planner) steady(r *region.Status) bool {
	return !r.Frozen && len(r.Peers) == p.want && r.Voters(func(peer region.Peer) bool { return p.sound(r, peer) }) == p.want
}

func (p *planner) shift(r *region.Status, n region.NodeID, by Load) {
	if l := p.loads[n]; r.ID != region.Placement {
		p.loads[n] = Load{l.Replicas + by.Replicas, l.Leaders + by.Leaders}
	}
}

func move(r *region.Status, m region.Move, n region.NodeID) (*region.Status, region.Order) {
	o := r.Order()
	o.Move, o.Node = m, n
	return r, o
}

func nothing() (*region.Status, region.Order) { return nil, region.Order{} }

// merge freezes an empty region, and then has its left neighbour absorb it.
func (p *planner) merge(r *region.Status) (*region.Status, region.Order) {
	if !r.Frozen && !r.Empty {
		return nothing()
	}
	switch left := p.Before(r.Descriptor); {
	case left == nil || left.Frozen || !p.up(left.LeaderNode()):
	case r.Frozen:
		o := left.Order()
		o.Absorb = r.Descriptor
		return left, o
	case p.steady(r) && p.steady(left) && (!left.Empty || len(left.Span.Start) == 0):
		// A run of empty regions goes one by one, or each would be out of service until its turn.
		o := r.Order()
		o.Freeze = true
		return r, o
	}
	return nothing()
}

// repair brings a region to the wanted number of voters on nodes that stay. It
// adds before it removes, so a region is never weaker for being moved.
func (p *planner) repair(r *region.Status) (*region.Status, region.Order) {
	if r.Frozen {
		return nothing()
	}
	if i := slices.IndexFunc(r.Peers, func(peer region.Peer) bool { return peer.Learner }); i >= 0 {
		switch learner := r.Peers[i]; {
		case !p.stays(learner) || !p.up(learner.Node):
			return move(r, region.Remove, learner.Node)
		case r.CaughtUp(learner):
			return move(r, region.Promote, learner.Node)
		}
		return nothing()
	}
	switch to := p.emptiest(r); {
	case r.Voters(p.stays) < p.want && to != 0 && p.learners < maxLearners:
		return p.add(r, to)
	case r.Voters(p.stays) < p.want || len(r.Peers) == p.want:
		return nothing()
	}
	surplus := p.parting[r.ID]
	if surplus.ID == r.Leader {
		return p.handOver(r, p.heir(r))
	}
	return move(r, region.Remove, surplus.Node)
}

func (p *planner) add(r *region.Status, to region.NodeID) (*region.Status, region.Order) {
	p.learners++
	p.shift(r, to, Load{Replicas: 1})
	return move(r, region.AddLearner, to)
}

// emptiest returns the best node for a new replica, or zero.
func (p *planner) emptiest(r *region.Status) (best region.NodeID) {
	for _, n := range p.nodes {
		if n.Phase == Active && p.up(n.ID) && r.PeerOn(n.ID).ID == 0 && (best == 0 || p.loads[n.ID].Replicas < p.loads[best].Replicas) {
			best = n.ID
		}
	}
	return best
}

// surplus returns the voter that a region can best do without.
func (p *planner) surplus(r *region.Status) region.Peer {
	rank := func(peer region.Peer) int {
		switch {
		case peer.Learner:
			return 0
		case !p.stays(peer):
			return 3
		case !p.up(peer.Node):
			return 2
		}
		return 1
	}
	return slices.MaxFunc(r.Peers, func(a, b region.Peer) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(p.loads[a.Node].Replicas, p.loads[b.Node].Replicas), cmp.Compare(b.ID, a.ID))
	})
}

// heir returns the follower that should lead next, or the zero peer.
func (p *planner) heir(r *region.Status) (best region.Peer) {
	for _, peer := range r.Peers {
		if peer.ID != r.Leader && !peer.Learner && p.sound(r, peer) && (best.ID == 0 || p.loads[peer.Node].Leaders < p.loads[best.Node].Leaders) {
			best = peer
		}
	}
	return best
}

func (p *planner) handOver(r *region.Status, heir region.Peer) (*region.Status, region.Order) {
	if heir.ID == 0 {
		return nothing()
	}
	p.shift(r, r.LeaderNode(), Load{Leaders: -1})
	p.shift(r, heir.Node, Load{Leaders: 1})
	o := r.Order()
	o.Successor = heir.ID
	return r, o
}

// spreadReplicas only adds one. Repair then removes the replica on the fullest node.
func (p *planner) spreadReplicas(r *region.Status) (*region.Status, region.Order) {
	if r.ID == region.Placement || p.learners >= maxLearners/2 || !p.steady(r) {
		return nothing()
	}
	from, to := p.surplus(r).Node, p.emptiest(r)
	if to == 0 || p.loads[from].Replicas-p.loads[to].Replicas < 2 {
		return nothing()
	}
	p.shift(r, from, Load{Replicas: -1})
	return p.add(r, to)
}

func (p *planner) mayChangeLeader(r *region.Status) bool {
	return r.ID != region.Placement && p.calm && !r.Frozen && len(r.Peers) == p.want
}

func (p *planner) leadsMore(a, b region.NodeID) bool {
	return p.loads[a].Leaders-p.loads[b].Leaders >= 2
}

func (p *planner) spreadLeaders(r *region.Status) (*region.Status, region.Order) {
	if heir := p.heir(r); p.mayChangeLeader(r) && p.leadsMore(r.LeaderNode(), heir.Node) {
		return p.handOver(r, heir)
	}
	return nothing()
}

// relayLeaders evens out two nodes of which the busier leads no region that the other
// has. It finds the shortest chain of handovers between them and orders the last,
// which leaves a shorter chain.
func (p *planner) relayLeaders() (*region.Status, region.Order) {
	led := map[region.NodeID][]*region.Status{}
	for r := range p.Groups() {
		if p.mayChangeLeader(r) && p.steady(r) {
			led[r.LeaderNode()] = append(led[r.LeaderNode()], r)
		}
	}
	for _, busy := range p.nodes {
		if !slices.ContainsFunc(p.nodes, func(n Node) bool { return n.Phase == Active && p.up(n.ID) && p.leadsMore(busy.ID, n.ID) }) {
			continue
		}
		reached := []region.NodeID{busy.ID}
		for i := 0; i < len(reached); i++ {
			for _, r := range led[reached[i]] {
				for _, peer := range r.Peers {
					if p.leadsMore(busy.ID, peer.Node) {
						return p.handOver(r, peer)
					}
					if !slices.Contains(reached, peer.Node) {
						reached = append(reached, peer.Node)
					}
				}
			}
		}
	}
	return nothing()
}
