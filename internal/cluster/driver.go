package cluster

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/lockwait"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/replica"
	"github.com/perkv/perkv/internal/tso"
)

// A driver is the part of a member that works while it leads placement.
type driver struct {
	loading sync.Mutex
	current atomic.Pointer[reign]
}

// A reign is placement's state for one tenure. Nothing of it outlives that: what
// another leader has done since, only the records know.
type reign struct {
	*placement.State
	tenure *replica.Tenure
	term   uint64

	hearing sync.Mutex
	heard   map[region.NodeID]reportMark

	resolving chan struct{}
	resolved  atomic.Uint64
	// resolvedAt is guarded by resolving, and the rest is the driver's loop's.
	resolvedAt time.Time
	planned    *placement.Map
	plannedAt  time.Time
}

func (d *driver) state() *placement.State {
	if r := d.current.Load(); r != nil {
		return r.State
	}
	return nil
}

func (m *member) Placement(ctx context.Context, fn func(*placement.State) error) error {
	return m.reign(ctx, func(r *reign) error { return fn(r.State) })
}

func (m *member) reign(ctx context.Context, fn func(*reign) error) error {
	t, err := m.host.Enter(ctx, region.Placement)
	if errors.Is(err, replica.ErrNoReplica) {
		return &replica.NotLeaderError{}
	} else if err != nil {
		return err
	}
	r := m.driver.current.Load()
	if r == nil || r.tenure != t {
		r, err = m.load(t)
	}
	if err == nil {
		err = fn(r)
	}
	return Visit{tenure: t}.EndRead(ctx, err)
}

func (m *member) load(t *replica.Tenure) (*reign, error) {
	m.driver.loading.Lock()
	defer m.driver.loading.Unlock()
	if r := m.driver.current.Load(); r != nil && r.tenure == t {
		return r, nil
	}
	records := m.local.Engine.Through(t.Write)
	saved, err := records.Setting(engine.TimestampLimit)
	if err != nil {
		return nil, err
	}
	save := func(limit tso.Timestamp) error { return records.SetSetting(engine.TimestampLimit, uint64(limit)) }
	oracle := tso.NewOracle(tso.Timestamp(saved), save, m.cfg.Node.Clock)
	holds, err := gc.LoadHolds(records, 0, oracle.Next)
	if err != nil {
		return nil, err
	}
	state, err := placement.Open(records, oracle, holds)
	if err != nil {
		return nil, err
	}
	r := &reign{State: state, tenure: t, term: t.Term(), heard: map[region.NodeID]reportMark{}, resolving: make(chan struct{}, 1)}
	m.driver.current.Store(r)
	m.log.Info("leading placement", "term", r.term)
	return r, nil
}

// inReign serves a call from placement's state.
func inReign[Req, Resp any](m *member, s *service, c call[Req, Resp], fn func(*reign, region.NodeID, *Req) (Resp, error)) {
	c.serve(s, func(ctx context.Context, from region.NodeID, req *Req) (resp Resp, _ error) {
		if m.peers.isRemoved(from) {
			return resp, refusal(ErrRemoved.Error())
		}
		err := m.reign(ctx, func(r *reign) (err error) {
			resp, err = fn(r, from, req)
			return err
		})
		return resp, err
	})
}

func (m *member) serveDriver(s *service) {
	inReign(m, s, callNow, func(r *reign, _ region.NodeID, _ *struct{}) (tso.Timestamp, error) { return r.Oracle.Next() })
	inReign(m, s, callNewIDs, func(r *reign, _ region.NodeID, n *int) (region.ID, error) { return r.NewIDs(*n) })
	inReign(m, s, callMap, func(r *reign, _ region.NodeID, _ *struct{}) (placement.Listing, error) { return r.Map().Listing(), nil })
	inReign(m, s, callWaits, func(r *reign, from region.NodeID, waits *[]lockwait.Wait) ([]*lockwait.DeadlockError, error) {
		return r.Waits.Update(from, *waits), nil
	})
	inReign(m, s, callLocate, func(r *reign, _ region.NodeID, key *[]byte) (*region.Status, error) { return locate(r.Map(), *key) })
	inReign(m, s, callReport, (*reign).hear)
	callPermit.serve(s, m.permit)
}

func (r *reign) hear(from region.NodeID, req *report) (reply reportReply, err error) {
	if r.Map().Node(from).Phase == placement.Removed {
		return reply, refusal(ErrRemoved.Error())
	}
	r.hearing.Lock()
	defer r.hearing.Unlock()
	if last := r.heard[from]; last.Boot == req.Boot && last.Serial > req.Serial {
		return reply, replica.ErrStale // its sender gave up on it, and has said more since
	}
	if err = r.Greet(from, req.Address); err == nil && len(req.Regions) > 0 {
		err = r.Report(req.Regions...)
	}
	if err == nil && req.Retention != 0 {
		err = r.Holds.SetRetention(req.Retention)
	}
	if err != nil {
		return reply, err
	}
	r.heard[from] = req.reportMark
	for _, stray := range req.Strays {
		if r.HasLeft(stray.Region, stray.Peer) {
			reply.Discard = append(reply.Discard, stray)
		}
	}
	reply.Term, reply.Nodes = r.term, r.Map().Nodes()
	reply.Horizon, err = r.horizon()
	return reply, err
}

func (m *member) health(r *reign, n region.NodeID) placement.Health {
	r.hearing.Lock()
	defer r.hearing.Unlock()
	switch last, reported := r.heard[n]; {
	case m.Alive(n) && reported && !last.Retiring:
		return placement.Up
	case !m.Alive(n) && m.peers.silence(n) > m.cfg.ReplaceAfter:
		return placement.Dead
	}
	return placement.Down
}

// orderTicks is how long a round of orders is waited for.
const orderTicks = 20

// drive gives the next round of orders, if this node leads placement.
func (m *member) drive() {
	// Only once its tenure has ended: a second state in one tenure would be a second oracle.
	if r := m.driver.current.Load(); r != nil && r.tenure.Lost() {
		m.driver.current.CompareAndSwap(r, nil)
	}
	if m.host.Serving(region.Placement) == nil {
		return
	}
	var steps []placement.Step
	err := m.reign(m.stopped, func(r *reign) error {
		if r.Map() == r.planned && time.Since(r.plannedAt) < m.ticks(reportTicks) {
			return nil
		}
		r.planned, r.plannedAt = r.Map(), time.Now()
		steps = r.planned.Plan(func(n region.NodeID) placement.Health { return m.health(r, n) })
		return r.FinishRemovals()
	})
	if err != nil {
		return // another node leads now, or this one has stopped
	}
	ctx, cancel := context.WithTimeout(m.stopped, m.ticks(orderTicks))
	defer cancel()
	var ordering sync.WaitGroup
	for _, step := range steps {
		ordering.Go(func() {
			_, err := callOrder.on(ctx, m, step.Node, step.Order)
			m.log.Debug("order", "node", step.Node, "order", &step.Order, "error", err)
		})
	}
	ordering.Wait()
}
