// Package region describes a key range with its replicas, and the ways in which
// one can change. Every replica works a change out for itself, so each is a
// function of the descriptor alone.
//
// # Invariants
//
//   - Of two descriptors whose spans overlap, the one with the higher version is
//     the later. A split or a merge gives all that it touches a higher one.
//   - A peer's ID is the configuration that added it, so within a region IDs only rise.
package region

import (
	"bytes"
	"slices"

	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

type (
	// An ID names a region.
	ID uint64
	// A NodeID names a node. TiKV calls it a store.
	NodeID uint64
	// A PeerID names a replica within its region.
	PeerID uint64
)

const (
	// Placement is the group that replicates the cluster's own records. It holds no keys.
	Placement ID = 1
	// FirstNode is the node that a cluster grew from.
	FirstNode NodeID = 1
)

// A Peer is a replica's place in its region.
type Peer struct {
	ID   PeerID
	Node NodeID
	// A Learner gets the log, but has no vote.
	Learner bool `json:",omitempty"`
}

// A Descriptor is a region at one moment. It is replaced and never changed.
type Descriptor struct {
	ID   ID
	Span span.Span
	// Version counts changes of the span, and Config changes of the peers.
	Version, Config uint64
	// EndVersion is the version of the split that made the end of the span.
	EndVersion uint64 `json:",omitempty"`
	Peers      []Peer
	// Frozen says that the region is empty and serves nothing, for good. Its left
	// neighbour is to absorb it.
	Frozen bool `json:",omitempty"`
	// FrozenAt is the safe point at which it was empty. Older reads would have found something.
	FrozenAt tso.Timestamp `json:",omitempty"`
}

// Alone returns a new region with one replica, on the first node.
func Alone(id ID, in span.Span) *Descriptor {
	return &Descriptor{ID: id, Span: in, Version: 1, Config: 1, Peers: []Peer{{ID: 1, Node: FirstNode}}}
}

// Peer returns a peer, or the zero one.
func (d *Descriptor) Peer(id PeerID) Peer { return d.find(func(p Peer) bool { return p.ID == id }) }

// PeerOn returns the peer on a node, or the zero one.
func (d *Descriptor) PeerOn(node NodeID) Peer {
	return d.find(func(p Peer) bool { return p.Node == node })
}

func (d *Descriptor) find(match func(Peer) bool) Peer {
	if i := slices.IndexFunc(d.Peers, match); i >= 0 {
		return d.Peers[i]
	}
	return Peer{}
}

// Majority reports whether more than half of the voters match.
func (d *Descriptor) Majority(match func(Peer) bool) bool {
	return 2*d.Voters(match) > d.Voters(func(Peer) bool { return true })
}

// Voters counts the voters that match.
func (d *Descriptor) Voters(match func(Peer) bool) (n int) {
	for _, p := range d.Peers {
		if !p.Learner && match(p) {
			n++
		}
	}
	return n
}

// Cuts returns, in order and once each, those keys that divide the region.
func (d *Descriptor) Cuts(keys [][]byte) [][]byte {
	cuts := slices.DeleteFunc(slices.Clone(keys), func(key []byte) bool { return !d.Span.Contains(key) || bytes.Equal(key, d.Span.Start) })
	slices.SortFunc(cuts, bytes.Compare)
	return slices.CompactFunc(cuts, bytes.Equal)
}

// Split returns the parts that the cuts make, in order. As in TiKV, the last
// keeps the ID. The others take theirs counting up from first.
func (d *Descriptor) Split(cuts [][]byte, first ID) (parts []*Descriptor) {
	rest := *d
	rest.Version += uint64(len(cuts))
	for i, cut := range cuts {
		part := rest
		part.ID, part.Span.End, part.EndVersion = first+ID(i), bytes.Clone(cut), rest.Version
		parts, rest.Span.Start = append(parts, &part), part.Span.End
	}
	return append(parts, &rest)
}

// Absorb returns the region with a frozen right neighbour added to it, or nil.
// A neighbour older than the boundary between them was absorbed before, and the
// boundary made again.
func (d *Descriptor) Absorb(right *Descriptor) *Descriptor {
	if d.Frozen || !right.Frozen || len(d.Span.End) == 0 || !bytes.Equal(d.Span.End, right.Span.Start) || right.Version < d.EndVersion {
		return nil
	}
	merged := *d
	merged.Span.End, merged.EndVersion, merged.Version = right.Span.End, right.EndVersion, max(d.Version, right.Version)+1
	return &merged
}

// Freeze returns the region, frozen.
func (d *Descriptor) Freeze(safePoint tso.Timestamp) *Descriptor {
	frozen := *d
	frozen.Frozen, frozen.FrozenAt, frozen.Version = true, safePoint, d.Version+1
	return &frozen
}

// A Move is a step in changing where a region's replicas are.
type Move string

// The moves. A replica starts as a learner, so that a quorum never waits for its data.
const (
	AddLearner Move = "add learner"
	Promote    Move = "promote"
	Remove     Move = "remove"
)

// Move returns the region after a move on a node, and the peer that it concerns.
// It returns nil if the move cannot be made.
func (d *Descriptor) Move(move Move, node NodeID) (*Descriptor, Peer) {
	next, peer := *d, d.PeerOn(node)
	next.Config++
	next.Peers = slices.DeleteFunc(slices.Clone(d.Peers), func(p Peer) bool { return p == peer })
	switch {
	case move == AddLearner && peer.ID == 0:
		peer = Peer{ID: PeerID(next.Config), Node: node, Learner: true}
	case move == Promote && peer.Learner:
		peer.Learner = false
	case move == Remove && peer.ID != 0 && slices.ContainsFunc(next.Peers, func(p Peer) bool { return !p.Learner }):
		return &next, peer
	default:
		return nil, Peer{}
	}
	next.Peers = append(next.Peers, peer)
	return &next, peer
}

// A Status is a region as its leader sees it.
type Status struct {
	*Descriptor
	// Leader is zero while nobody is known to lead.
	Leader PeerID `json:",omitempty"`
	Term   uint64 `json:",omitempty"`
	// Behind lists the peers that have not caught up, and Lag is how many entries
	// the slowest peer lacks.
	Behind []PeerID `json:",omitempty"`
	Lag    uint64   `json:",omitempty"`
	// Empty says that the region has long held nothing, and may be merged away.
	Empty bool `json:",omitempty"`
}

// LeaderNode returns where the leader is, or zero.
func (s *Status) LeaderNode() NodeID { return s.Peer(s.Leader).Node }

// CaughtUp reports whether a peer has all that was committed a moment ago.
func (s *Status) CaughtUp(p Peer) bool { return s.Leader != 0 && !slices.Contains(s.Behind, p.ID) }
