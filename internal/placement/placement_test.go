package placement

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/lockwait"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

func noErr(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A world carries out plans at once, and checks each step.
type world struct {
	*testing.T
	*State
	dead map[region.NodeID]bool
}

func newWorld(t *testing.T, regions int) *world {
	e, err := engine.Open(engine.Config{Dir: "db", FS: vfs.NewMem(), Memory: 4 << 20})
	noErr(t, err)
	t.Cleanup(func() { noErr(t, e.Close()) })
	s, err := Open(e.Records, nil, nil)
	noErr(t, err)
	w := &world{t, s, map[region.NodeID]bool{}}
	noErr(t, w.Greet(region.FirstNode, "node:1"))
	var cuts [][]byte
	for i := 1; i < regions; i++ {
		cuts = append(cuts, fmt.Appendf(nil, "%05d", i))
	}
	w.report(1, append(region.Alone(FirstRegion, span.Span{}).Split(cuts, 100), region.Alone(region.Placement, span.None))...)
	return w
}

func (w *world) report(leader region.PeerID, regions ...*region.Descriptor) {
	var statuses []region.Status
	for _, d := range regions {
		statuses = append(statuses, region.Status{Descriptor: d, Leader: leader})
	}
	noErr(w.T, w.Report(statuses...))
}

func (w *world) join() {
	n, err := w.Join(fmt.Sprint("node:", len(w.Map().Nodes())+1))
	noErr(w.T, err)
	noErr(w.T, w.Greet(n.ID, n.Address))
}

func (w *world) alive(n region.NodeID) bool { return n != 0 && !w.dead[n] }

func (w *world) kill(n region.NodeID) {
	w.dead[n] = true
	for r := range w.Map().Groups() {
		if r.LeaderNode() == n {
			w.report(r.Peers[slices.IndexFunc(r.Peers, func(p region.Peer) bool { return p.Node != n })].ID, r.Descriptor)
		}
	}
}

// settle follows plans until there are none, and returns how many replicas were copied.
func (w *world) settle() (copies int) {
	for range 1000 {
		steps := w.Map().Plan(func(n region.NodeID) Health { return map[bool]Health{true: Up, false: Dead}[w.alive(n)] })
		if noErr(w.T, w.FinishRemovals()); len(steps) == 0 {
			return copies
		}
		for _, step := range steps {
			r := w.Map().Region(step.Region)
			switch next, peer := r.Move(step.Move, step.Order.Node); {
			case !step.Fits(r.Descriptor) || step.Node != r.LeaderNode():
				w.Fatalf("%v does not fit", &step.Order)
			case step.Successor != 0:
				w.report(step.Successor, r.Descriptor)
			case step.Freeze:
				w.report(r.Leader, r.Freeze(0))
			case step.Absorb != nil:
				noErr(w.T, w.Report(region.Status{Descriptor: r.Absorb(step.Absorb), Leader: r.Leader, Empty: r.Empty}))
			case next == nil || peer.ID == r.Leader || next.Voters(anyPeer) < min(r.Voters(anyPeer), w.Map().wanted()):
				w.Fatalf("%v, of %+v", &step.Order, r.Descriptor)
			default:
				if w.report(r.Leader, next); step.Move == region.AddLearner {
					copies++
				}
			}
		}
	}
	w.Fatal("the plans never end")
	return 0
}

func TestPlansEndInBalance(t *testing.T) {
	for seed := range uint64(12) {
		rng := rand.New(rand.NewPCG(seed, 0))
		regions := 8 + rng.IntN(60)
		w := newWorld(t, regions)
		for range 10 {
			var active []region.NodeID
			for _, n := range w.Map().Nodes() {
				if n.Phase == Active && w.alive(n.ID) {
					active = append(active, n.ID)
				}
			}
			before, nodes := w.Map().Loads(), len(active)-1
			switch victim := active[rng.IntN(len(active))]; {
			case len(active) <= 3 || len(active) < 7 && rng.IntN(2) == 0:
				w.join()
				nodes, before = len(active)+1, nil
			case rng.IntN(2) == 0:
				noErr(t, w.Drain(victim, w.alive))
			default:
				w.kill(victim)
			}
			copies, want := w.settle(), min(nodes, Replicas)
			if loads := w.Map().Loads(); len(loads) != nodes || w.Map().MinReplicas(w.alive) != want || before == nil && copies > regions*want/nodes*5/4+2 {
				t.Fatalf("seed %d: %d nodes have %v after %d copies", seed, nodes, loads, copies)
			}
			for n, load := range w.Map().Loads() {
				if off := load.Leaders*nodes - regions; max(off, -off) >= nodes || load.Replicas > regions*want/nodes+2 {
					t.Fatalf("seed %d: node %d of %d has %+v of %d regions", seed, n, nodes, load, regions)
				}
			}
			if leaving := w.Map().count(func(n Node) bool { return n.Phase == Leaving }); leaving > 0 {
				t.Fatalf("seed %d: a removal did not finish", seed)
			}
		}
	}
}

func TestEmptyRegionsMergeAndStayGone(t *testing.T) {
	w := newWorld(t, 6)
	all := slices.Collect(w.Map().From(nil))
	for _, i := range []int{0, 1, 2, 4} {
		empty := *all[i]
		empty.Empty = true
		noErr(t, w.Report(empty))
	}
	w.settle()
	w.report(1, all[2].Descriptor) // late
	reloaded, err := Open(w.Records, nil, nil)
	noErr(t, err)
	for _, s := range []*State{w.State, reloaded} {
		if m := s.Map(); m.Len() != 3 || !m.Whole() || !s.HasLeft(all[2].ID, 1) || s.HasLeft(all[3].ID, 1) {
			t.Fatalf("%d regions are left", m.Len())
		}
	}
}

func TestLateReportsDoNotUndoASplit(t *testing.T) {
	w := newWorld(t, 1)
	whole := w.Map().Region(FirstRegion).Descriptor
	parts := whole.Split([][]byte{[]byte("m")}, 7)
	w.report(1, parts[0])
	w.report(1, whole)
	if m := w.Map(); m.Whole() || m.Locate(region.EncodeBound([]byte("z"))) != nil || m.MinReplicas(w.alive) != 0 || w.HasLeft(whole.ID, 1) {
		t.Fatal("the old region is back, or is taken for removed")
	}
	w.report(1, parts[1], whole)
	if m := w.Map(); !m.Whole() || m.Before(parts[1]).ID != 7 || m.Before(parts[0]) != nil {
		t.Fatal("the parts do not make a whole")
	}
}

func TestLastWaitOfACycleIsItsVictim(t *testing.T) {
	wait := func(txn, holder tso.Timestamp) []lockwait.Wait {
		return []lockwait.Wait{{Txn: txn, Holder: holder, Key: fmt.Append(nil, holder)}}
	}
	var d Detector
	if d.Update(1, wait(10, 20)) != nil || d.Update(2, wait(20, 30)) != nil || d.Update(3, wait(40, 10)) != nil {
		t.Fatal("found a cycle in a chain")
	}
	got, want := fmt.Sprint(d.Update(3, wait(30, 10))), `[deadlock: 10 waits for 20 on key "20", 20 waits for 30 on key "30", 30 waits for 10 on key "10"]`
	if got != want || d.Update(1, wait(10, 20)) != nil {
		t.Fatalf("got %s, or a second victim", got)
	}
	if d.Update(2, nil); d.Update(3, wait(30, 10)) != nil {
		t.Fatal("a wait that has ended still counts")
	}
}

func TestTwoDeadNodesDoNotBlockEachOthersRemoval(t *testing.T) {
	w := newWorld(t, 8)
	for range 3 {
		w.join()
	}
	for _, n := range []region.NodeID{4, 3} {
		w.settle()
		w.kill(n)
	}
	noErr(t, w.Drain(3, w.alive))
	noErr(t, w.Drain(4, w.alive))
	if w.settle(); w.Map().Node(3).Phase != Removed || w.Map().Node(4).Phase != Removed {
		t.Fatalf("the nodes are %v", w.Map().Nodes())
	}
}

// Taken for down, a node need not be replaced first. Taken for up, it makes a quorum.
func TestNodeThatFlickersIsNotRemovedOnBothGrounds(t *testing.T) {
	w := newWorld(t, 1)
	w.join()
	w.join()
	w.settle()
	w.kill(3)
	for misses := range 4 {
		err := w.Drain(2, func(n region.NodeID) bool {
			if n == 2 {
				misses--
			}
			return w.alive(n) && (n != 2 || misses < 0)
		})
		if !errors.Is(err, ErrRefused) {
			t.Fatalf("got %v, want a refusal", err)
		}
	}
}
