package placement

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/perkv/perkv/internal/region"
)

// A Node is a member of a cluster, or one that was.
type Node struct {
	ID      region.NodeID
	Address string
	Phase   Phase
}

// A Phase is how far a node is in its life. It only moves on.
type Phase string

const (
	// Joining has an ID, but is not known to have stored it. It gets no replicas.
	Joining Phase = "joining"
	// Active has replicas, or may be given some.
	Active Phase = "active"
	// Leaving is having its replicas moved away.
	Leaving Phase = "leaving"
	// Removed is refused by the cluster.
	Removed Phase = "removed"
)

// Replicas is how many a region has, once there are that many nodes.
const Replicas = 3

// ErrRefused is the cause of every refusal to change the membership.
var ErrRefused = errors.New("refused")

func (m *Map) storeNode(n Node, records map[string][]byte) {
	m.setNode(n)
	records[recordName(nodePrefix, n.ID)] = encode(n)
}

// At returns the node that has an address, or the zero one.
func (m *Map) At(address string) Node {
	if i := slices.IndexFunc(m.nodes, func(n Node) bool { return n.Address == address && n.Phase != Removed }); i >= 0 {
		return m.nodes[i]
	}
	return Node{}
}

// CheckJoin refuses an empty directory the address of a node that has data. It
// would vote without remembering what it has promised.
func (m *Map) CheckJoin(address string) error {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	if old := m.At(address); old.Phase == Active || old.Phase == Leaving {
		return fmt.Errorf("%w: %s is node %d, but this directory is empty; if that node's data is lost, run 'perkv node remove %[3]d' and then join again",
			ErrRefused, address, old.ID)
	}
	return nil
}

// Join gives an ID to a node with an empty directory.
func (s *State) Join(address string) (joined Node, err error) {
	err = s.change(func(m *Map, records map[string][]byte) error {
		if err := m.CheckJoin(address); err != nil {
			return err
		}
		if old := m.At(address); old.Phase == Joining {
			old.Phase = Removed
			m.storeNode(old, records)
		}
		joined = Node{ID: region.FirstNode + region.NodeID(len(m.nodes)), Address: address, Phase: Joining}
		m.storeNode(joined, records)
		return nil
	})
	return joined, err
}

// Greet notes that a node runs at an address. The first node is new to the map the first time.
func (s *State) Greet(id region.NodeID, address string) error {
	if n := s.Map().Node(id); n.Phase == Removed || n.Address == address && n.Phase != Joining {
		return nil
	}
	return s.change(func(m *Map, records map[string][]byte) error {
		n := m.Node(id)
		switch other := m.At(address); {
		case n.ID == 0 && id != region.FirstNode:
			return fmt.Errorf("%w: this cluster has no node %d", ErrRefused, id)
		case other.ID != 0 && other.ID != id:
			return fmt.Errorf("%w: %s is the address of node %d", ErrRefused, address, other.ID)
		case n.ID == 0 || n.Phase == Joining:
			n.Phase = Active
		}
		n.ID, n.Address = id, address
		m.storeNode(n, records)
		return nil
	})
}

// Drain starts the removal of a node, unless the others cannot take its place.
func (s *State) Drain(id region.NodeID, alive func(region.NodeID) bool) error {
	return s.change(func(m *Map, records map[string][]byte) error {
		n := m.Node(id)
		switch n.Phase {
		case "":
			return fmt.Errorf("%w: this cluster has no node %d", ErrRefused, id)
		case Leaving, Removed:
			return nil
		}
		n.Phase = Leaving
		m.storeNode(n, records)
		// Asked once: the checks below cover each other only if they agree on who is up.
		up := map[region.NodeID]bool{}
		for _, n := range m.nodes {
			up[n.ID] = alive(n.ID)
		}
		live := m.count(func(n Node) bool { return n.Phase == Active && up[n.ID] })
		if want := m.wanted(); want == 0 {
			return fmt.Errorf("%w: node %d is the last one", ErrRefused, id)
		} else if live < want && up[id] {
			return fmt.Errorf("%w: each region needs %d nodes, and only %d that are up would stay; start or remove those that are down first", ErrRefused, want, live)
		}
		for r := range m.Groups() {
			if r.PeerOn(id).ID != 0 && !r.Majority(func(p region.Peer) bool { return up[p.Node] }) {
				return fmt.Errorf("%w: region %d has lost its quorum, and its replica on node %d may be needed to regain it", ErrRefused, r.ID, id)
			}
		}
		return nil
	})
}

func (m *Map) count(match func(Node) bool) (n int) {
	for _, node := range m.nodes {
		if match(node) {
			n++
		}
	}
	return n
}

// wanted returns how many replicas each region should have.
func (m *Map) wanted() int {
	return min(Replicas, m.count(func(n Node) bool { return n.Phase == Active }))
}

// FinishRemovals removes the leaving nodes that have no replica left.
func (s *State) FinishRemovals() error {
	if s.Map().count(func(n Node) bool { return n.Phase == Leaving }) == 0 {
		return nil
	}
	return s.change(func(m *Map, records map[string][]byte) error {
		holding := map[region.NodeID]bool{}
		for r := range m.Groups() {
			if r.Leader == 0 {
				return nil // its peers may have changed since it last reported
			}
			for _, p := range r.Peers {
				holding[p.Node] = true
			}
		}
		for _, n := range m.nodes {
			if n.Phase == Leaving && !holding[n.ID] && m.Whole() {
				n.Phase = Removed
				m.storeNode(n, records)
			}
		}
		return nil
	})
}
