// Package replica runs a node's Raft groups, one for each region that it has a
// replica of. It replicates lists of modifications, and knows nothing of what
// they mean.
//
// One goroutine drives all groups. Each turn it writes what they all have ready
// as one batch with one sync, and sends each other node one packet. A group with
// nothing to do sleeps, and costs nothing until it is used or a node fails.
//
// Requests run within a [Tenure]: a stretch in which this node leads a region,
// has applied all that came before, and does not change the region's span.
//
// # Invariants
//
//   - A write is proposed only in the tenure whose data it was worked out from.
//   - No other node can lead while a tenure's lease lasts, because a replica that
//     has heard from a leader neither votes nor stands for longer than a lease.
//   - No two replicas on a node hold data for the same key.
//   - A replica forgets its log and its vote only once it has left its group. One
//     that has lost its data is hollow: it still votes, but cannot lead.
package replica

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

// All times, in ticks. A leader that is awake sends a heartbeat each tick.
const (
	// SilenceTicks is how long a leader, or a node, may go unheard before it is given up on.
	SilenceTicks = 7
	// leaseTicks is shorter, by far more than clocks differ in speed.
	leaseTicks = 5
	// quorumTicks is how long a leader goes on without hearing from a majority.
	quorumTicks = 10
	// idleTicks is how long a group stays awake with nothing to do.
	idleTicks = 10
	// patienceTicks is how long a request waits for a leader to emerge, or a transfer to finish.
	patienceTicks = 8
)

// A Network carries a host's words to the hosts of other nodes.
type Network interface {
	// Send delivers a packet to [Host.Receive], or loses it. It must not block.
	Send(to region.NodeID, packet []byte)
	// SendChunk calls [Host.ReceiveChunk].
	SendChunk(ctx context.Context, to region.NodeID, chunk []byte) (done bool, err error)
	// Alive reports whether a node has been heard from lately.
	Alive(region.NodeID) bool
}

// Config is what a host is built from.
type Config struct {
	Node    region.NodeID
	Engine  *engine.Engine
	Network Network
	Tick    time.Duration
	// MaxLog is how many bytes of log a group keeps for a peer that is away.
	MaxLog int
	// Now returns a new timestamp from the cluster's oracle.
	Now func(context.Context) (tso.Timestamp, error)
	// Report is told of each change to a region that this node leads, and with no
	// leader when it stops leading. It must not block.
	Report func(...region.Status)
	Logger *slog.Logger
}

// A Host is the replicas of one node, and the [store.Log] of its store. It is
// safe for concurrent use.
type Host struct {
	cfg     Config
	store   *store.Store
	apply   store.Apply
	started time.Time
	stopped context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup

	inbox inbox

	// The loop changes these under mu, and reads them without.
	mu      sync.RWMutex
	groups  map[region.ID]*group
	tenures btree.Map[string, *Tenure] // of regions with keys, by start

	// applying is held from when the engine shows a batch until the store has applied it.
	applying sync.RWMutex
	// collecting is held by a step of garbage collection, and keeps snapshots from starting.
	collecting sync.RWMutex
	filling    atomic.Int32 // replicas whose data is incomplete
	lastTick   atomic.Int64
	retiring   atomic.Bool

	loop
}

// New returns a host that does nothing until Start.
func New(cfg Config, apply store.Apply) *Host {
	h := &Host{cfg: cfg, apply: apply, started: time.Now(), groups: map[region.ID]*group{}}
	h.stopped, h.stop = context.WithCancelCause(cfg.Engine.Healthy())
	h.inbox.arrived = make(chan struct{}, 1)
	h.awake, h.prompt, h.unhurried = map[*group]struct{}{}, outbox{}, outbox{}
	h.mailman = time.AfterFunc(cfg.Tick, func() { h.inbox.put(event{call: func() { h.post(h.unhurried) }}) })
	return h
}

// Start loads the replicas, and runs them until Close.
func (h *Host) Start(s *store.Store) error {
	h.store = s
	if err := h.load(); err != nil {
		h.stop(err)
		return err
	}
	h.running.Go(h.run)
	return nil
}

// Close implements [store.Log]. Writes that are not committed yet are abandoned.
func (h *Host) Close() {
	h.stop(errs.ErrClosed)
	h.running.Wait()
}

// Healthy returns a context that ends when the host stops, with the reason as its cause.
func (h *Host) Healthy() context.Context { return h.stopped }

// Stalled reports whether the loop is stuck, as on a disk that does not answer.
func (h *Host) Stalled() bool {
	return h.clock()-time.Duration(h.lastTick.Load()) > h.ticks(3*SilenceTicks)
}

// clock is monotonic, and goes on while the process is paused.
func (h *Host) clock() time.Duration { return time.Since(h.started) }

func (h *Host) ticks(n int) time.Duration { return time.Duration(n) * h.cfg.Tick }

func (h *Host) fail(err error) {
	if err != nil && h.stopped.Err() == nil {
		h.cfg.Logger.Error("replication has stopped", "error", err)
		h.stop(err)
	}
}

// ErrNoReplica says that this node has no replica of a region.
var ErrNoReplica = errors.New("the region has no replica on this node")

// do runs fn in the loop, and waits for it.
func (h *Host) do(fn func() error) error {
	done := make(chan error, 1)
	h.inbox.put(event{call: func() { done <- fn() }})
	select {
	case err := <-done:
		return err
	case <-h.stopped.Done():
		h.running.Wait() // fn may be under way
		return context.Cause(h.stopped)
	}
}

// doIn is do for one group.
func (h *Host) doIn(id region.ID, fn func(*group) error) error {
	return h.do(func() error {
		g := h.groups[id]
		if g == nil {
			return ErrNoReplica
		}
		g.touch()
		return fn(g)
	})
}

// NodeChanged wakes the groups that a node's failure, return or restart concerns.
func (h *Host) NodeChanged(node region.NodeID) {
	h.inbox.put(event{call: func() {
		alive := h.cfg.Network.Alive(node)
		for _, g := range h.groups {
			switch {
			case g.leading && alive && g.Region.PeerOn(node).ID != 0:
				g.wake()
			case !g.leading && g.asleep && g.nodeOf(g.leader) == node:
				if g.wake(); !alive {
					g.standAt = max(h.now, g.heard+h.ticks(SilenceTicks)) + g.jitter()
				}
			}
		}
	}})
}

// A Stray is a replica that may have been left out of its group without being told.
type Stray struct {
	Region region.ID
	Peer   region.PeerID
}

// Strays returns the replicas that are frozen or have long been without a leader.
// Given all, it adds every one that does not lead.
func (h *Host) Strays(all bool) (strays []Stray) {
	_ = h.do(func() error { // a host that has stopped has none
		for id, g := range h.groups {
			if !g.leading && (all || !g.asleep && h.now-g.heard > h.ticks(2*SilenceTicks)) || g.Region != nil && g.Region.Frozen {
				strays = append(strays, Stray{id, g.Peer})
			}
		}
		return nil
	})
	return strays
}

// Discard removes a replica that has left its group, with its data.
func (h *Host) Discard(s Stray) error {
	return h.do(func() error {
		if g := h.groups[s.Region]; g != nil && g.Peer == s.Peer {
			g.destroy()
		}
		return nil
	})
}

// Held returns the regions whose data this node has.
func (h *Host) Held() (held []*region.Descriptor) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	for _, g := range h.groups {
		if d := g.view.Load().region; d != nil && d.ID != region.Placement {
			held = append(held, d)
		}
	}
	return held
}

// Settled runs fn while no replica is being filled. Collection must run so: in
// half of a key's history, it could remove the Delete that covers the other half.
func (h *Host) Settled(ctx context.Context, fn func() error) error {
	for {
		h.collecting.RLock()
		if h.filling.Load() == 0 {
			defer h.collecting.RUnlock()
			return fn()
		}
		h.collecting.RUnlock()
		select {
		case <-time.After(h.cfg.Tick):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
