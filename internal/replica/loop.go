package replica

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/store"
)

// An event is one of these.
type event struct {
	letter *letter
	group  *group // has something new to look at
	call   func()
}

type inbox struct {
	mu      sync.Mutex
	events  []event
	arrived chan struct{}
}

func (in *inbox) put(events ...event) {
	in.mu.Lock()
	in.events = append(in.events, events...)
	in.mu.Unlock()
	select {
	case in.arrived <- struct{}{}:
	default:
	}
}

func (in *inbox) swap(spent []event) []event {
	clear(spent)
	in.mu.Lock()
	defer in.mu.Unlock()
	taken := in.events
	in.events = spent[:0]
	return taken
}

// loop is the state that only the host's goroutine touches.
type loop struct {
	// now is read after the inbox is taken, so it is later than the sending of every message in it.
	now     time.Duration
	awake   map[*group]struct{}
	touched []*group
	// prompt is posted within the turn, and unhurried when mailman fires.
	prompt, unhurried outbox
	mailman           *time.Timer
	// crowded says that the last entry had several writes.
	crowded bool
	batch   batch
	// left has, for each group that this node has left, its last peer ID there.
	left map[region.ID]region.PeerID
	// lingering are tenures that have ended with requests still running.
	lingering []*Tenure
	// unsynced are leaders waiting for a timestamp, and syncing says that one is being fetched.
	unsynced []*group
	syncing  bool
	sending  int // snapshots
}

// A batch is what the loop has yet to write.
type batch struct {
	clear []engine.Extent
	data  [][]codec.Mod
	own   []codec.Mod // of the member family
	moved []*group    // whose positions have changed
	sync  bool
	done  []*store.Proposal
}

func (h *Host) run() {
	ticker := time.NewTicker(h.cfg.Tick)
	defer ticker.Stop()
	defer h.mailman.Stop()
	var events []event
	var turn []ready
	for h.stopped.Err() == nil {
		if len(h.touched) == 0 {
			select {
			case <-h.inbox.arrived:
			case <-ticker.C:
			case <-h.stopped.Done():
			}
		}
		if h.crowded {
			runtime.Gosched() // the writers that are ready to run may as well share the entry
		}
		events = h.inbox.swap(events)
		h.now = h.clock()
		for _, e := range events {
			switch {
			case e.letter != nil:
				h.deliver(e.letter)
			case e.group != nil:
				e.group.touch()
			default:
				e.call()
			}
		}
		// After the messages, so that a loop that was held up does not blame others for the silence.
		if h.now-time.Duration(h.lastTick.Load()) >= h.cfg.Tick*3/4 {
			h.lastTick.Store(int64(h.now))
			for g := range h.awake {
				g.tick()
			}
		}
		turn = h.turn(turn)
	}
	for _, g := range h.groups {
		g.stopLeading(context.Cause(h.stopped))
	}
}

type ready struct {
	group *group
	node  *raft.RawNode // which the group may replace meanwhile
	raft.Ready
}

// turn carries out all that the groups have ready.
func (h *Host) turn(all []ready) []ready {
	touched := h.touched
	h.touched = nil
	for _, g := range touched {
		if g.touched = false; g.node == nil {
			continue
		}
		if g.review(); g.node.HasReady() {
			all = append(all, ready{g, g.node, g.node.Ready()})
			g.persist(&all[len(all)-1].Ready)
		}
	}
	h.syncLeaders()
	h.post(h.prompt) // followers write while the leader does
	for i := range all {
		all[i].group.applyAll(all[i].node, all[i].CommittedEntries)
	}
	if h.flush() == nil {
		for i := range all {
			r := &all[i]
			if r.group.node != r.node {
				continue
			}
			for _, m := range r.Messages {
				if promises(m) {
					r.group.send(m)
				}
			}
			r.node.Advance(r.Ready)
			r.group.log.evict(r.group.Applied)
			r.group.touch()
		}
		h.post(h.prompt)
	}
	clear(all)
	return all[:0]
}

// promises reports whether a message vouches for what the sender has on disk.
func promises(m *raftpb.Message) bool {
	t := m.GetType()
	return t == raftpb.MsgAppResp || t == raftpb.MsgVoteResp || t == raftpb.MsgPreVoteResp
}

// flush writes the batch. What it applies is durable in a majority's logs, so only
// the log and the votes need a sync.
func (h *Host) flush() error {
	b := &h.batch
	for _, g := range b.moved {
		if g.moved = false; g.node != nil {
			b.own = append(b.own, g.positionMod())
		}
	}
	err := context.Cause(h.stopped)
	if err == nil && len(b.own)+len(b.data)+len(b.clear) > 0 {
		h.applying.Lock()
		if err = h.cfg.Engine.Commit(engine.Batch{Clear: b.clear, Lists: append(b.data, b.own), Lazy: !b.sync}); err == nil && len(b.data) > 0 {
			h.apply(b.data)
		}
		h.applying.Unlock()
		h.fail(err)
	}
	for _, p := range b.done {
		p.Done(abandoned(err))
	}
	*b = batch{data: emptied(b.data), own: emptied(b.own), moved: emptied(b.moved), done: emptied(b.done)}
	return err
}

func emptied[T any](s []T) []T {
	clear(s[:min(len(s)+1, cap(s))])
	return s[:0]
}

// syncLeaders fetches one timestamp for all the groups that are about to serve.
// Another node may have served reads up to now, and commits must come above them.
func (h *Host) syncLeaders() {
	if h.syncing || len(h.unsynced) == 0 {
		return
	}
	groups := h.unsynced
	h.unsynced, h.syncing = nil, true
	asked := make([]era, len(groups))
	for i, g := range groups {
		asked[i] = g.era()
	}
	h.running.Go(func() {
		now, err := h.cfg.Now(h.stopped)
		if err == nil {
			h.store.Advance(now)
		}
		h.inbox.put(event{call: func() {
			h.syncing = false
			for i, g := range groups {
				if g.awaitsSync = false; err == nil {
					g.synced = asked[i]
					g.touch()
				}
			}
		}})
	})
}

// lingers reports whether a request of an ended tenure may still be running in a region.
func (h *Host) lingers(d *region.Descriptor) bool {
	h.lingering = slices.DeleteFunc(h.lingering, func(t *Tenure) bool { return t.visitors.Load() == 0 })
	return slices.ContainsFunc(h.lingering, func(t *Tenure) bool { return t.Region().ID == d.ID || t.Region().Span.Overlaps(d.Span) })
}
