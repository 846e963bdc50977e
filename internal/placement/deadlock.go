package placement

import (
	"slices"
	"sync"
	"time"

	"github.com/perkv/perkv/internal/lockwait"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/tso"
)

// A Detector finds the deadlocks that no single node can see. Its zero value is ready.
type Detector struct {
	mu     sync.Mutex
	nodes  map[region.NodeID]nodeWaits
	serial uint64
}

type nodeWaits struct {
	at    time.Time
	byTxn map[tso.Timestamp][]edge
}

// An edge is a wait, numbered by when it was first heard of.
type edge struct {
	lockwait.Wait
	serial uint64
}

// waitsLast is how long a node's waits count if it says no more.
const waitsLast = time.Second

// Update replaces a node's waits, and returns the cycles that it must break. As
// on one node, the victim is the wait that came last.
func (d *Detector) Update(node region.NodeID, waits []lockwait.Wait) (cycles []*lockwait.DeadlockError) {
	d.mu.Lock()
	defer d.mu.Unlock()
	before, now := d.nodes[node].byTxn, nodeWaits{time.Now(), map[tso.Timestamp][]edge{}}
	for _, w := range waits {
		e := edge{Wait: w}
		if i := slices.IndexFunc(before[w.Txn], func(old edge) bool { return old.Holder == w.Holder }); i >= 0 {
			e.serial = before[w.Txn][i].serial
		} else {
			d.serial++
			e.serial = d.serial
		}
		now.byTxn[w.Txn] = append(now.byTxn[w.Txn], e)
	}
	if d.nodes == nil {
		d.nodes = map[region.NodeID]nodeWaits{}
	}
	d.nodes[node] = now
	for id, other := range d.nodes {
		if now.at.Sub(other.at) > waitsLast {
			delete(d.nodes, id)
		}
	}
	for txn, edges := range now.byTxn {
		for _, e := range edges {
			if path := d.path(e.Holder, e, map[tso.Timestamp]bool{}); path != nil {
				slices.Reverse(path)
				cycles = append(cycles, &lockwait.DeadlockError{Chain: path})
				delete(now.byTxn, txn)
				break
			}
		}
	}
	return cycles
}

// path returns, last first, the earlier waits that lead from a transaction round to closing, and closing itself.
func (d *Detector) path(from tso.Timestamp, closing edge, seen map[tso.Timestamp]bool) []lockwait.Wait {
	if from == closing.Txn {
		return []lockwait.Wait{closing.Wait}
	}
	seen[from] = true
	for _, n := range d.nodes {
		for _, e := range n.byTxn[from] {
			if e.serial < closing.serial && !seen[e.Holder] {
				if rest := d.path(e.Holder, closing, seen); rest != nil {
					return append(rest, e.Wait)
				}
			}
		}
	}
	return nil
}
