package replica

import (
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/perkv/perkv/internal/region"
)

// A group is this node's replica of one region. Only the loop touches it, apart from view.
//
// Raft's own clock runs only on a leader that is awake. When a follower stands
// for election is decided here, by the clock that leases are measured on.
type group struct {
	host *Host
	id   region.ID
	identity
	position
	log  raftLog
	node *raft.RawNode // nil once destroyed
	view atomic.Pointer[view]

	leader region.PeerID
	// strangers has the nodes of peers that the descriptor does not list yet.
	strangers map[region.PeerID]region.NodeID
	// heard is when a leader last spoke, and standAt when to stand for election.
	heard, standAt time.Duration
	elections      int // stood in since then
	// mayTruncate is how much of its log the leader has let go.
	mayTruncate uint64
	fill        *fill

	asleep, touched, moved bool
	leadership
}

// A view is what requests may know of a group.
type view struct {
	region *region.Descriptor // nil if hollow
	leader region.Peer        // zero if unknown
	tenure *Tenure
	// replaced is closed when there is a newer view.
	replaced chan struct{}
}

func (h *Host) addGroup(id region.ID, who identity, at position, entries []logEntry) *group {
	g := &group{host: h, id: id, identity: who, position: at, asleep: true}
	g.log = raftLog{g, entries}
	if who.Filling != nil {
		h.filling.Add(1)
	}
	h.store.RaiseSafePoint(who.SafePoint)
	g.start()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.groups[id] = g
	return g
}

// start makes the group a follower of nobody, from what it has stored.
func (g *group) start() {
	node, err := raft.NewRawNode(&raft.Config{
		ID: uint64(g.Peer), Storage: &g.log, Applied: g.Applied, Logger: raftLogger{g.host.cfg.Logger, g.id},
		HeartbeatTick: 1, ElectionTick: quorumTicks, CheckQuorum: true, PreVote: true,
		MaxSizePerMsg: maxPacket, MaxInflightMsgs: 256, MaxInflightBytes: 8 * maxPacket, MaxCommittedSizePerReady: 16 << 20,
		MaxUncommittedEntriesSize: math.MaxUint64, // requests wait for their writes, which bounds it
		DisableProposalForwarding: true, StepDownOnRemoval: true,
	})
	if err != nil {
		panic(err) // the configuration is constant
	}
	g.node, g.leader = node, 0
	if g.wake(); !g.Hollow && g.Region.Majority(func(p region.Peer) bool { return p.ID == g.Peer }) {
		g.stand()
	}
	g.publish()
}

func (g *group) publish() {
	v := &view{tenure: g.tenure, replaced: make(chan struct{})}
	if !g.Hollow && g.node != nil {
		v.region, v.leader = g.Region, g.Region.Peer(g.leader)
	}
	if old := g.view.Swap(v); old != nil {
		close(old.replaced)
	}
}

// touch has the next turn look at the group.
func (g *group) touch() {
	if !g.touched {
		g.touched, g.host.touched = true, append(g.host.touched, g)
	}
}

func (g *group) wake() {
	if g.idle = 0; g.asleep && g.node != nil {
		g.asleep, g.host.awake[g] = false, struct{}{}
		g.expectLeader()
	}
	g.touch()
}

func (g *group) sleep() {
	g.asleep = true
	delete(g.host.awake, g)
}

func (g *group) expectLeader() { g.standAt = g.host.now + g.host.ticks(SilenceTicks) + g.jitter() }

// jitter keeps replicas from standing together. It widens with each election, so
// that a node too slow to finish one in time gets longer.
func (g *group) jitter() time.Duration { return rand.N(g.host.ticks(2 << min(g.elections, 4))) }

func (g *group) nodeOf(peer region.PeerID) region.NodeID {
	if g.Region != nil {
		if p := g.Region.Peer(peer); p.ID != 0 {
			return p.Node
		}
	}
	return g.strangers[peer]
}

func (g *group) tick() {
	switch h := g.host; {
	case g.leading:
		g.tickLeader()
	case h.now < g.standAt:
	case g.Hollow:
		g.expectLeader()
		g.askForSnapshot()
	default:
		g.stand()
	}
	g.truncate()
}

func (g *group) stand() {
	g.standAt = g.host.now + g.host.ticks(1) + g.jitter()
	g.elections++
	_ = g.node.ForgetLeader() // which neither call fails at
	_ = g.node.Campaign()
	g.touch()
}

// askForSnapshot reaches a leader that is asleep.
func (g *group) askForSnapshot() {
	if g.Region != nil {
		for _, p := range g.Region.Peers {
			if p.ID != g.Peer {
				g.sayHollow(uint64(p.ID))
			}
		}
	}
}

func (g *group) sayHollow(to uint64) {
	g.send(&raftpb.Message{Type: raftpb.MsgSnapStatus.Enum(), From: new(uint64(g.Peer)), To: &to})
}

func (g *group) receive(l *letter) {
	from, state := region.PeerID(l.GetFrom()), g.node.BasicStatus()
	if g.nodeOf(from) == 0 {
		if g.strangers == nil {
			g.strangers = map[region.PeerID]region.NodeID{}
		}
		g.strangers[from] = l.from
	}
	if g.touch(); g.leading {
		g.hearFollower(from, l)
	}
	switch l.GetType() {
	case raftpb.MsgApp, raftpb.MsgHeartbeat:
		if l.GetTerm() >= state.GetTerm() && !g.hearLeader(l) {
			return
		}
	case raftpb.MsgPreVote, raftpb.MsgVote:
		if !g.mayVote(l) {
			return
		}
	case raftpb.MsgTimeoutNow:
		if g.Hollow || g.host.retiring.Load() {
			return
		}
		g.wake()
	case raftpb.MsgAppResp, raftpb.MsgHeartbeatResp, raftpb.MsgPreVoteResp, raftpb.MsgVoteResp:
	default:
		return
	}
	_ = g.node.Step(l.Message) // it refuses answers from peers that have left
	if l.flags&flagSleep != 0 && l.GetType() == raftpb.MsgHeartbeat && l.GetTerm() >= state.GetTerm() && !g.Hollow && g.log.last() == l.GetCommit() {
		g.sleep()
	}
}

// hearLeader reports whether Raft is to see the letter.
func (g *group) hearLeader(l *letter) bool {
	g.heard, g.elections, g.mayTruncate = g.host.now, 0, l.truncated
	g.wake()
	if g.expectLeader(); !g.Hollow {
		return true
	}
	// It has nothing to apply entries to.
	if l.GetType() == raftpb.MsgApp {
		g.sayHollow(l.GetFrom())
		return false
	}
	l.Commit = nil
	return true
}

// mayVote keeps the promise that leases rest on.
func (g *group) mayVote(l *letter) bool {
	h, wasAsleep := g.host, g.asleep
	switch g.wake(); {
	case l.GetType() == raftpb.MsgVote && len(l.Context) > 0:
		// The leader has given up its lease, and asked for this.
	case g.leading:
	case h.now-g.heard < h.ticks(SilenceTicks) && g.heard != never:
		return false
	case wasAsleep && uint64(g.leader) != l.GetFrom() && h.cfg.Network.Alive(g.nodeOf(g.leader)):
		return false // if the leader is still there, this wakes it too
	default:
		_ = g.node.ForgetLeader()
	}
	if l.GetType() == raftpb.MsgVote {
		g.standAt = max(g.standAt, h.now+h.ticks(3)) // let the candidate finish
	}
	return true
}

// never is when a replica that is new, and not just loaded, last heard from a leader.
const never = time.Duration(0)

// persist stages what Raft wants stored, and sends what need not wait for it.
func (g *group) persist(rd *raft.Ready) {
	h := g.host
	if rd.HardState != nil {
		g.Term, g.Vote, g.Commit = rd.GetTerm(), rd.GetVote(), rd.GetCommit()
		g.move()
	}
	g.log.append(rd.Entries)
	h.batch.sync = h.batch.sync || rd.MustSync
	for _, read := range rd.ReadStates {
		g.extendLease(read.RequestCtx)
	}
	urgent := g.probing || g.change != nil
	g.probing = false
	for _, m := range rd.Messages {
		switch {
		case promises(m):
		case m.GetType() == raftpb.MsgSnap:
			f := g.follower(region.PeerID(m.GetTo()))
			f.needsSnapshot, f.outrun = true, true
			g.wake()
		case m.GetType() == raftpb.MsgApp && len(m.Entries) == 0 && !urgent:
			// It only tells of a commit, as the next entry or heartbeat will.
		default:
			g.send(m)
		}
	}
}

// review follows Raft's state, before anything that Raft has ready is sent or applied.
func (g *group) review() {
	state := g.node.BasicStatus()
	leads := state.RaftState == raft.StateLeader
	if g.leading && (!leads || state.GetTerm() != g.ledTerm) {
		g.stopLeading(nil)
		g.wake()
		g.expectLeader()
	}
	if leader := region.PeerID(state.Lead); leader != g.leader {
		if g.leader = leader; leader != 0 && !leads {
			g.forgetLocks()
		}
		g.publish()
	}
	if leads && !g.leading {
		g.startLeading(state.GetTerm())
	}
	if g.leading {
		g.lead()
	} else if g.asleep {
		g.truncate() // no tick will
	}
}

// restart replaces Raft's state with what is stored, after a change behind its back.
// Its term becomes at least the one given.
func (g *group) restart(term uint64) {
	state := g.node.BasicStatus()
	g.stopLeading(nil)
	g.Term, g.Vote, g.Commit = state.GetTerm(), state.GetVote(), g.Applied
	if term > g.Term {
		g.Term, g.Vote = term, raft.None
	}
	g.host.batch.sync = true
	g.saveIdentity()
	g.start()
}

// holds returns the region whose keys the replica has data for, or nil.
func (g *group) holds() *region.Descriptor {
	if g.Hollow {
		return g.Filling
	}
	return g.Region
}

// hollow drops the replica's data. The caller flushes.
func (g *group) hollow() {
	g.stopLeading(nil)
	g.forgetLocks()
	held := g.holds()
	if g.Filling != nil {
		g.host.filling.Add(-1)
	}
	g.Hollow, g.Filling, g.fill = true, nil, nil
	if g.restart(0); held != nil {
		g.host.wipe(held)
	}
}

func (g *group) destroy() {
	h := g.host
	g.hollow()
	g.log.discard(g.log.last())
	g.sleep()
	g.node = nil
	g.publish()
	h.left[g.id] = g.Peer
	g.saveLeft()
	h.mu.Lock()
	delete(h.groups, g.id)
	h.mu.Unlock()
	h.cfg.Logger.Debug("replica removed", "region", g.id)
}
