package placement

import (
	"cmp"
	"iter"
	"slices"

	"github.com/tidwall/btree"

	"github.com/perkv/perkv/internal/region"
)

// A Map is the nodes and regions at one moment. It never changes once it shows.
//
// Clients name keys in the form of a bound, which sorts as the keys do.
type Map struct {
	nodes   []Node // by ID
	byID    btree.Map[region.ID, *region.Status]
	byStart btree.Map[string, *region.Status] // without placement's own group
}

func (m *Map) clone() *Map { return &Map{m.nodes, *m.byID.Copy(), *m.byStart.Copy()} }

func startOf(d *region.Descriptor) string { return string(region.EncodeBound(d.Span.Start)) }

func (m *Map) set(s *region.Status) {
	if m.byID.Set(s.ID, s); s.ID != region.Placement {
		m.byStart.Set(startOf(s.Descriptor), s)
	}
}

func (m *Map) remove(s *region.Status) {
	if _, found := m.byID.Delete(s.ID); found && s.ID != region.Placement {
		m.byStart.Delete(startOf(s.Descriptor))
	}
}

func (m *Map) overlapping(d *region.Descriptor) (all []*region.Status) {
	if d.ID == region.Placement {
		return nil
	}
	for s := range m.From([]byte(startOf(d))) {
		if !d.Span.EndsAfter(s.Span.Start) {
			break
		}
		all = append(all, s)
	}
	return all
}

// Len returns how many regions hold keys.
func (m *Map) Len() int { return m.byStart.Len() }

// Region returns a region, or nil.
func (m *Map) Region(id region.ID) *region.Status {
	s, _ := m.byID.Get(id)
	return s
}

// Groups yields every region, and placement's own group.
func (m *Map) Groups() iter.Seq[*region.Status] {
	return func(yield func(*region.Status) bool) {
		m.byID.Scan(func(_ region.ID, s *region.Status) bool { return yield(s) })
	}
}

// Locate returns the region that holds a bound's key, or nil in a gap.
func (m *Map) Locate(bound []byte) (found *region.Status) {
	m.byStart.Descend(string(bound), func(_ string, s *region.Status) bool {
		if len(s.Span.End) == 0 || string(bound) < string(region.EncodeBound(s.Span.End)) {
			found = s
		}
		return false
	})
	return found
}

// Before returns the region that ends where another starts, or nil.
func (m *Map) Before(d *region.Descriptor) (found *region.Status) {
	m.byStart.Descend(startOf(d), func(_ string, s *region.Status) bool {
		if len(s.Span.End) > 0 && string(s.Span.End) == string(d.Span.Start) {
			found = s
		}
		return s.ID == d.ID
	})
	return found
}

// From yields the regions in key order, from the one that holds a bound's key.
func (m *Map) From(bound []byte) iter.Seq[*region.Status] {
	start := string(bound)
	if first := m.Locate(bound); first != nil {
		start = startOf(first.Descriptor)
	}
	return func(yield func(*region.Status) bool) {
		m.byStart.Ascend(start, func(_ string, s *region.Status) bool { return yield(s) })
	}
}

// Whole reports whether the regions cover every key.
func (m *Map) Whole() bool {
	var next []byte
	for s := range m.From(nil) {
		if string(s.Span.Start) != string(next) {
			return false
		}
		next = s.Span.End
	}
	return m.Len() > 0 && len(next) == 0
}

// Nodes returns every node that has ever joined, by ID. The slice must not be changed.
func (m *Map) Nodes() []Node { return m.nodes }

// Node returns a node, or the zero one.
func (m *Map) Node(id region.NodeID) Node {
	if i, found := m.searchNode(id); found {
		return m.nodes[i]
	}
	return Node{}
}

func (m *Map) searchNode(id region.NodeID) (int, bool) {
	return slices.BinarySearchFunc(m.nodes, id, func(n Node, id region.NodeID) int { return cmp.Compare(n.ID, id) })
}

func (m *Map) setNode(n Node) {
	m.nodes = slices.Clone(m.nodes)
	if i, found := m.searchNode(n.ID); found {
		m.nodes[i] = n
	} else {
		m.nodes = slices.Insert(m.nodes, i, n)
	}
}

// A Load is how many replicas and leaders of regions a node has.
type Load struct{ Replicas, Leaders int }

// Loads returns the load of each node that has any.
func (m *Map) Loads() map[region.NodeID]Load {
	loads := map[region.NodeID]Load{}
	for s := range m.From(nil) {
		for _, p := range s.Peers {
			l := loads[p.Node]
			if l.Replicas++; p.ID == s.Leader {
				l.Leaders++
			}
			loads[p.Node] = l
		}
	}
	return loads
}

// SoundVoters returns how many of a region's voters are alive and caught up.
// Without a leader that is alive, none is known to be.
func SoundVoters(s *region.Status, alive func(region.NodeID) bool) int {
	if !alive(s.LeaderNode()) {
		return 0
	}
	return s.Voters(func(p region.Peer) bool { return alive(p.Node) && s.CaughtUp(p) })
}

// MinReplicas returns the fewest sound voters of any region, or of placement.
func (m *Map) MinReplicas(alive func(region.NodeID) bool) int {
	if !m.Whole() {
		return 0
	}
	fewest := len(m.nodes)
	for s := range m.Groups() {
		fewest = min(fewest, SoundVoters(s, alive))
	}
	return fewest
}

// A Listing is a map in a form that can be sent.
type Listing struct {
	Nodes  []Node
	Groups []*region.Status
}

// Listing returns the map's contents.
func (m *Map) Listing() Listing { return Listing{m.nodes, slices.Collect(m.Groups())} }

// Map is the inverse of [Map.Listing].
func (l Listing) Map() *Map {
	m := &Map{nodes: l.Nodes}
	for _, s := range l.Groups {
		m.set(s)
	}
	return m
}
