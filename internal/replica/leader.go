package replica

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/perkv/perkv/internal/region"
)

// leadership is what a group keeps while it leads.
type leadership struct {
	leading bool
	// current says that what the store remembers of the region has been right since
	// this node last served it: no other has led, and the span has not grown.
	current bool
	// ledTerm is the last term that it led, unless another node is known to have led since.
	ledTerm   uint64
	tenure    *Tenure
	change    *change
	followers map[region.PeerID]*follower
	// spare followers are not needed for a majority. They get their entries a moment
	// later and many at a time, which saves most of their messages and syncs.
	spare []region.PeerID

	// synced is the era for which the store has been given a fresh timestamp.
	synced     era
	awaitsSync bool
	// yieldAt, once the lease is given up for a transfer, is when to stop waiting for it.
	yieldAt time.Duration
	// leaseFrom disowns renewals that were asked for under other peers.
	leaseFrom time.Duration
	// probing says that a follower may need an empty append to find its place.
	probing bool
	idle    int
	// settled is what was committed at the last tick, and reported what placement was last told.
	settled  uint64
	reported region.Status
}

// An era is a term and a span.
type era struct{ term, version uint64 }

func (g *group) era() era { return era{g.ledTerm, g.Region.Version} }

type follower struct {
	// outrun says that the log no longer has what Raft wants to send. Otherwise the
	// follower needs a snapshot only if it is still hollow.
	needsSnapshot, outrun bool
	// sending is the index of the snapshot under way, and retryAt when the next may start.
	sending uint64
	retryAt time.Duration
}

func (g *group) follower(peer region.PeerID) *follower {
	if g.followers[peer] == nil {
		g.followers[peer] = new(follower)
	}
	return g.followers[peer]
}

func (g *group) startLeading(term uint64) {
	if term != g.ledTerm+1 {
		g.forgetLocks()
	}
	g.leadership = leadership{leading: true, current: g.current, ledTerm: term, followers: map[region.PeerID]*follower{}, awaitsSync: g.awaitsSync, probing: true}
	g.elections = 0
	g.wake()
}

// forgetLocks drops the locks that were kept in memory alone. Another leader may
// have let a writer past them, and a prewrite that found one would not notice.
func (g *group) forgetLocks() {
	if g.ledTerm != 0 {
		g.ledTerm, g.current = 0, false
		g.host.store.Forget(g.Region.Span)
		g.host.cfg.Report(region.Status{Descriptor: g.Region}) // for the part of a split that it meant to lead
	}
}

func (g *group) stopLeading(cause error) {
	if !g.leading {
		return
	}
	g.leading = false
	g.endTenure()
	if c := g.change; c != nil && c.Successor != 0 && c.proposed {
		g.finishChange(cause)
	} else {
		g.finishChange(cmp.Or[error](cause, &NotLeaderError{}))
	}
	g.host.cfg.Report(region.Status{Descriptor: g.Region, Term: g.ledTerm})
}

// lead does what a leader has to do next.
func (g *group) lead() {
	if t := g.tenure; t != nil {
		g.proposeWrites(t)
		if t.wantsLease.Swap(false) {
			g.wake()
			g.node.ReadIndex(binary.BigEndian.AppendUint64(nil, uint64(g.host.now)))
		}
		if t.closing.Load() && t.visitors.Load() == 0 && len(t.proposed) == 0 {
			g.endTenure()
		}
	}
	switch {
	case g.change != nil:
		g.proposeChange()
	case g.tenure == nil:
		g.beginTenure()
	}
	for peer, f := range g.followers {
		if f.needsSnapshot && f.sending == 0 && g.host.now >= f.retryAt {
			g.sendSnapshot(g.Region.Peer(peer), f)
		}
	}
}

// caughtUp reports whether the leader has applied all that earlier leaders committed.
func (g *group) caughtUp() bool {
	term, _ := g.log.Term(g.Applied)
	return term == g.ledTerm
}

func (g *group) beginTenure() {
	switch h := g.host; {
	case !g.caughtUp() || g.yieldAt != 0:
	case g.Region.Frozen:
		g.report()
	case g.id != region.Placement && g.synced != g.era():
		if !g.awaitsSync {
			g.awaitsSync, h.unsynced = true, append(h.unsynced, g)
		}
	case !h.lingers(g.Region):
		if !g.current { // only now, since a request that lingered may have taken a lock
			h.store.Forget(g.Region.Span)
			g.current = true
		}
		g.tenure = newTenure(g)
		g.publish()
		g.report()
	}
}

func (g *group) extendLease(asked []byte) {
	if at := time.Duration(binary.BigEndian.Uint64(asked)); g.tenure != nil && at >= g.leaseFrom {
		g.tenure.grant(at + g.host.ticks(leaseTicks))
	}
}

func (g *group) hearFollower(peer region.PeerID, l *letter) {
	if l.GetType() == raftpb.MsgHeartbeatResp || l.GetReject() {
		g.probing = true
	}
	if l.flags&flagHollow != 0 && g.Region.Peer(peer).ID != 0 {
		g.follower(peer).needsSnapshot = true
		g.wake()
	}
}

func (g *group) tickLeader() {
	h := g.host
	if g.yieldAt != 0 && h.now >= g.yieldAt {
		// The successor may yet be told to stand, so this term can never have a lease again.
		_ = g.node.Step(&raftpb.Message{Type: raftpb.MsgAppResp.Enum(), From: new(uint64(g.Peer)), Term: new(g.ledTerm + 1)})
		g.review()
		g.stand()
		return
	}
	if g.caughtUp() {
		g.report()
	}
	g.pickSpares()
	g.settled = g.Commit
	if g.idle++; g.idle >= idleTicks && g.quiet() {
		g.sleep()
	}
	g.node.Tick()
	g.touch()
}

// pickSpares keeps the voters that follow this node in the ring of IDs, so that
// the work is spread.
func (g *group) pickSpares() {
	var sound []region.Peer
	g.eachFollower(func(p region.Peer, has uint64) {
		if !p.Learner && has > 0 && has >= g.settled && g.host.cfg.Network.Alive(p.Node) {
			sound = append(sound, p)
		}
	})
	here := g.host.cfg.Node
	slices.SortFunc(sound, func(a, b region.Peer) int { return cmp.Compare(a.Node-here, b.Node-here) })
	needed := g.Region.Voters(func(region.Peer) bool { return true }) / 2
	g.spare = g.spare[:0]
	for _, p := range sound[min(needed, len(sound)):] {
		g.spare = append(g.spare, p.ID)
	}
}

// eachFollower visits the other peers, with how much of the log each is known to have.
func (g *group) eachFollower(visit func(p region.Peer, has uint64)) {
	g.node.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		p := g.Region.Peer(region.PeerID(id))
		if f := g.followers[p.ID]; f != nil && f.needsSnapshot {
			progress.Match = 0
		}
		if p.ID != g.Peer {
			visit(p, progress.Match)
		}
	})
}

// quiet reports whether the group can sleep: a majority is there, and has everything.
func (g *group) quiet() bool {
	alive := func(p region.Peer) bool { return p.ID == g.Peer || g.host.cfg.Network.Alive(p.Node) }
	quiet := g.tenure != nil && !g.tenure.busy() && g.change == nil && g.Applied == g.log.last() && g.Region.Majority(alive)
	g.eachFollower(func(p region.Peer, has uint64) { quiet = quiet && (has == g.Applied || !alive(p)) })
	return quiet
}

func (g *group) status() region.Status {
	s := region.Status{Descriptor: g.Region, Leader: g.Peer, Term: g.ledTerm}
	g.eachFollower(func(p region.Peer, has uint64) {
		if has == 0 || has < g.settled {
			s.Behind, s.Lag = append(s.Behind, p.ID), max(s.Lag, g.Commit-has)
		}
	})
	return s
}

func (g *group) report() {
	s, old := g.status(), &g.reported
	// A lag that keeps growing is worth a report only now and then.
	if s.Descriptor != old.Descriptor || !slices.Equal(s.Behind, old.Behind) || s.Lag > old.Lag+old.Lag/8 || s.Lag < old.Lag/2 {
		g.reported = s
		g.host.cfg.Report(s)
	}
}
