package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/store"
)

// A NotLeaderError says that this node cannot serve a region now. Nothing was done.
type NotLeaderError struct {
	// Leader is zero if it is not known.
	Leader region.Peer
}

func (e *NotLeaderError) Error() string { return "this node is not the region's leader" }

// A Tenure is a stretch in which this node serves a region. Before a split, a merge
// or a handover it lets no more requests in, and ends when the last has left. If
// leadership is lost it ends at once, and what its requests have found is void.
type Tenure struct {
	group  *group
	term   uint64
	region atomic.Pointer[region.Descriptor]
	open   context.Context
	shut   context.CancelFunc

	visitors       atomic.Int64
	closing, ended atomic.Bool
	writes         atomic.Uint64

	leaseEnd   atomic.Int64 // on the host's clock
	wantsLease atomic.Bool

	mu sync.Mutex
	// granted, while a lease is being renewed, is closed when that is done.
	granted chan struct{}
	queue   []*store.Proposal

	// proposed has the writes of each entry that is not applied yet. It is the loop's.
	proposed [][]*store.Proposal
}

func newTenure(g *group) *Tenure {
	t, h := &Tenure{group: g, term: g.ledTerm}, g.host
	t.region.Store(g.Region)
	if t.open, t.shut = context.WithCancel(context.Background()); g.id != region.Placement {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.tenures.Set(string(g.Region.Span.Start), t)
	}
	return t
}

func (t *Tenure) close() {
	t.closing.Store(true)
	t.shut()
}

func (g *group) endTenure() {
	t, h := g.tenure, g.host
	if t == nil {
		return
	}
	if t.close(); g.id != region.Placement {
		h.mu.Lock()
		h.tenures.Delete(string(t.Region().Span.Start))
		h.mu.Unlock()
	}
	t.mu.Lock()
	t.ended.Store(true)
	rejected := t.queue
	t.mu.Unlock()
	t.grant(0)
	for _, p := range rejected {
		p.Done(&NotLeaderError{})
	}
	for _, entry := range t.proposed {
		for _, p := range entry {
			p.Done(abandoned(errors.New("leadership was lost")))
		}
	}
	if t.visitors.Load() > 0 {
		h.lingering = append(h.lingering, t)
	}
	g.tenure = nil
	g.publish()
}

func abandoned(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", store.ErrAbandoned, cause)
}

func (h *Host) viewOf(id region.ID) *view {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if g := h.groups[id]; g != nil {
		return g.view.Load()
	}
	return nil
}

// Enter lets a request into a region, which it must Leave. While the region is
// between leaders or tenures it waits a little, which costs less than a client's backoff.
func (h *Host) Enter(ctx context.Context, id region.ID) (*Tenure, error) {
	var patience <-chan time.Time
	for {
		v := h.viewOf(id)
		switch {
		case v == nil || v.region != nil && v.region.Frozen:
			return nil, ErrNoReplica
		case v.region == nil:
			return nil, &NotLeaderError{}
		case v.tenure != nil && v.tenure.Enter():
			return v.tenure, nil
		case v.leader.ID != 0 && v.leader.Node != h.cfg.Node && h.cfg.Network.Alive(v.leader.Node):
			return nil, &NotLeaderError{v.leader}
		case patience == nil:
			patience = time.After(h.ticks(patienceTicks))
		}
		select {
		case <-v.replaced:
		case <-patience:
			return nil, &NotLeaderError{}
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-h.stopped.Done():
			return nil, context.Cause(h.stopped)
		}
	}
}

// Serving returns a region's tenure, without entering it, or nil.
func (h *Host) Serving(id region.ID) *Tenure {
	if v := h.viewOf(id); v != nil && v.tenure != nil && !v.tenure.closing.Load() {
		return v.tenure
	}
	return nil
}

// Enter is [Host.Enter] for this tenure only.
func (t *Tenure) Enter() bool {
	if t.visitors.Add(1); t.closing.Load() {
		t.Leave()
		return false
	}
	return true
}

// Leave ends a request.
func (t *Tenure) Leave() {
	if t.visitors.Add(-1) == 0 && t.closing.Load() {
		t.poke()
	}
}

func (t *Tenure) poke() { t.group.host.inbox.put(event{group: t.group}) }

// Region returns the region. Its span is the same throughout the tenure.
func (t *Tenure) Region() *region.Descriptor { return t.region.Load() }

// Open returns a context that ends when the tenure wants its requests to leave.
func (t *Tenure) Open() context.Context { return t.open }

// Lost reports, to a request that has not left, whether leadership was lost under it.
func (t *Tenure) Lost() bool { return t.ended.Load() }

// Term returns the Raft term.
func (t *Tenure) Term() uint64 { return t.term }

// Writes returns how many entries the tenure has written.
func (t *Tenure) Writes() uint64 { return t.writes.Load() }

// Leased reports whether Confirm would not have to wait.
func (t *Tenure) Leased() bool { return int64(t.group.host.clock()) < t.leaseEnd.Load() }

// Confirm returns nil if no other node had led the region by the time of the call.
func (t *Tenure) Confirm(ctx context.Context) error {
	h := t.group.host
	for now := h.clock(); !t.ended.Load(); {
		left := time.Duration(t.leaseEnd.Load()) - now
		if left > h.ticks(leaseTicks)/2 {
			return nil
		}
		granted := t.renew()
		if left > 0 {
			return nil
		}
		select {
		case <-granted:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return &NotLeaderError{}
}

func (t *Tenure) renew() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended.Load() {
		return t.open.Done()
	}
	if t.granted == nil {
		t.granted = make(chan struct{})
		t.wantsLease.Store(true)
		t.poke()
	}
	return t.granted
}

// grant sets the end of the lease, and has whoever waits look again.
func (t *Tenure) grant(end time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.leaseEnd.Store(int64(end)); t.granted != nil {
		close(t.granted)
		t.granted = nil
	}
}

func (t *Tenure) busy() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.granted != nil || len(t.queue) > 0
}

// Submit implements [store.Log]. The caller must have entered the proposal's region.
func (h *Host) Submit(p *store.Proposal) error {
	if len(p.Mods) == 0 {
		// Whatever the engine shows is committed. It may only be missing from memory.
		h.applying.RLock()
		defer h.applying.RUnlock()
		p.Done(nil)
		return nil
	}
	if err := h.cfg.Engine.Admit(p.Adds); err != nil {
		return err
	}
	if h.cfg.Engine.AwaitCompactions(); p.Local {
		return h.writeLocal(p)
	}
	var t *Tenure
	h.mu.RLock()
	h.tenures.Descend(string(p.Span.Start), func(_ string, found *Tenure) bool {
		t = found
		return false
	})
	h.mu.RUnlock()
	if t == nil || !t.Region().Span.Covers(p.Span) {
		return &NotLeaderError{}
	}
	return t.submit(p)
}

func (h *Host) writeLocal(p *store.Proposal) error {
	h.applying.Lock()
	defer h.applying.Unlock()
	lists := [][]codec.Mod{p.Mods}
	if err := cmp.Or(context.Cause(h.stopped), h.cfg.Engine.Commit(engine.Batch{Lists: lists, Lazy: true})); err != nil {
		return err
	}
	h.apply(lists)
	p.Done(nil)
	return nil
}

func (t *Tenure) submit(p *store.Proposal) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended.Load() {
		return &NotLeaderError{}
	}
	if t.queue = append(t.queue, p); len(t.queue) == 1 {
		t.poke()
	}
	return nil
}

// Write replicates modifications, and returns once they are applied here.
func (t *Tenure) Write(mods []codec.Mod) error {
	done := make(chan error, 1)
	if err := t.submit(&store.Proposal{Mods: mods, Done: func(err error) { done <- err }}); err != nil {
		return err
	}
	return <-done
}

// maxProposed is how many entries may be under way. Writes that come meanwhile
// share the next, and so its messages and syncs.
const maxProposed = 1

// proposeWrites makes one entry of the writes that have gathered.
func (g *group) proposeWrites(t *Tenure) {
	if len(t.proposed) >= maxProposed {
		return
	}
	t.mu.Lock()
	queue := t.queue
	t.mu.Unlock()
	if len(queue) == 0 {
		return
	}
	data, n := append(make([]byte, 0, 512*len(queue)), entryWrite), 0
	for ; n < len(queue) && len(data) < 4*maxPacket; n++ {
		data = codec.AppendMods(data, queue[n].Mods...)
	}
	if g.wake(); g.node.Propose(data) != nil {
		return // it no longer leads, and will find out
	}
	t.proposed = append(t.proposed, queue[:n:n])
	t.writes.Add(1)
	g.host.crowded = n > 1
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queue = append([]*store.Proposal(nil), t.queue[n:]...)
}
