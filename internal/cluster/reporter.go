package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/replica"
)

// A reporter keeps placement told of the regions that this node leads: of each
// change at once, and of all of them when placement has a new leader.
type reporter struct {
	m    *member
	wake chan struct{}

	mu     sync.Mutex
	led    map[region.ID]*region.Status
	unsent map[region.ID]region.Status
	// waiting is closed when what has been noted so far is delivered.
	waiting chan struct{}
}

// A report is also a node's sign that it is ready for work.
type report struct {
	reportMark
	Address string
	// Term is that of the placement leader that has had all earlier reports.
	Term    uint64
	Regions []region.Status `json:",omitempty"`
	Strays  []replica.Stray `json:",omitempty"`
	// Retention, unless zero, is what this node was told to store.
	Retention time.Duration `json:",omitempty"`
}

// A reportMark is what placement remembers of a node's latest report.
type reportMark struct {
	Boot, Serial uint64
	Retiring     bool `json:",omitempty"`
}

type reportReply struct {
	Term    uint64
	Nodes   []placement.Node
	Discard []replica.Stray `json:",omitempty"`
	Horizon gc.Horizon
}

var callReport = call[report, reportReply]("Report")

const (
	reportTicks = 10
	// auditReports is how many reports there are to each that asks about every
	// replica. One that was removed while it slept has no other way to find out.
	auditReports = 60
)

func (r *reporter) init(m *member) {
	r.m, r.wake, r.led, r.unsent = m, make(chan struct{}, 1), map[region.ID]*region.Status{}, map[region.ID]region.Status{}
}

func (r *reporter) poke() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *reporter) note(statuses ...region.Status) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range statuses {
		if s.Leader == 0 && r.led[s.ID] == nil {
			continue
		}
		if r.unsent[s.ID] = s; s.Leader != 0 {
			r.led[s.ID] = &s
		} else {
			delete(r.led, s.ID)
		}
		if s.ID == region.Placement {
			if s.Leader == 0 {
				s.Term = 0
			}
			if r.m.placementTerm.Swap(s.Term) != s.Term {
				r.m.peers.announce()
			}
		}
	}
	r.poke()
}

// setEmpty amends a status, unless it has been replaced.
func (r *reporter) setEmpty(old *region.Status, empty bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := *old; r.led[s.ID] == old && s.Empty != empty {
		s.Empty = empty
		r.led[s.ID], r.unsent[s.ID] = &s, s
	}
}

// leading returns the regions with keys that this node serves.
func (r *reporter) leading() []*region.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(r.led)), func(s *region.Status) bool {
		return s.ID == region.Placement || r.m.host.Serving(s.ID) == nil
	})
}

// await waits, briefly, until placement has had a report made after the call.
func (r *reporter) await(ctx context.Context) {
	r.mu.Lock()
	if r.waiting == nil {
		r.waiting = make(chan struct{})
	}
	delivered := r.waiting
	r.mu.Unlock()
	r.poke()
	select {
	case <-delivered:
	case <-ctx.Done():
	case <-time.After(r.m.ticks(reportTicks)):
	}
}

func (r *reporter) run() {
	m := r.m
	req := report{Address: m.cfg.Address, Retention: m.cfg.Node.Retention}
	var leader region.NodeID
	var lastAudit, lastStrays, lastSent time.Duration
	for ticker := time.Tick(m.cfg.Tick); ; {
		select {
		case <-m.stopped.Done():
			return
		case <-r.wake:
		case <-ticker:
			if m.placementLeader() == leader && m.clock()-lastSent < m.ticks(reportTicks) {
				continue
			}
		}
		now := m.clock()
		if req.Strays = nil; now-lastStrays >= m.ticks(reportTicks) {
			audit := now-lastAudit >= m.ticks(auditReports*reportTicks)
			if req.Strays, lastStrays = m.host.Strays(audit), now; audit {
				lastAudit = now
			}
		}
		to := m.placementLeader()
		if to == 0 && now > m.ticks(placementTicks/5) {
			to = m.anyOther()
		}
		if leader, lastSent = to, now; !r.send(to, &req) {
			leader = ^region.NodeID(0) // none, so that the next tick tries again
		}
	}
}

// anyOther is for a node that hears from nobody. If it was removed while it was
// away, any other node will tell it so.
func (m *member) anyOther() region.NodeID {
	nodes := m.self.Load().Nodes
	return nodes[int(m.clock()/m.cfg.Tick)%len(nodes)].ID
}

func (r *reporter) send(to region.NodeID, req *report) (delivered bool) {
	m := r.m
	r.mu.Lock()
	sent, waiting := r.unsent, r.waiting
	r.unsent, r.waiting = map[region.ID]region.Status{}, nil
	r.mu.Unlock()
	req.Regions, req.reportMark = slices.Collect(maps.Values(sent)), reportMark{m.peers.self.Boot, req.Serial + 1, m.retiring.Load()}
	ctx, cancel := context.WithTimeout(m.stopped, m.ticks(reportTicks)+time.Duration(len(sent))*time.Millisecond)
	defer cancel()
	reply, err := callReport.on(ctx, m, to, *req)
	if waiting != nil {
		close(waiting)
	}
	r.mu.Lock()
	if err == nil && reply.Term != req.Term {
		sent = map[region.ID]region.Status{}
		for id, s := range r.led {
			sent[id] = *s
		}
		r.poke()
	}
	if err != nil || reply.Term != req.Term {
		maps.Copy(sent, r.unsent)
		r.unsent = sent
	}
	r.mu.Unlock()
	if err == nil {
		req.Term, req.Retention = reply.Term, 0
		err = m.heed(&reply)
	}
	if errors.Is(err, placement.ErrRefused) && err.Error() == ErrRemoved.Error() {
		err = m.saveIdentity(m.self.Load().Nodes, true)
	}
	if err != nil && !Transient(err) && m.stopped.Err() == nil {
		m.log.Error("cannot report to placement", "error", err)
		_ = sleep(m.stopped, m.ticks(reportTicks)) // the caller sees the end
	}
	return err == nil
}

func (m *member) heed(reply *reportReply) error {
	m.follow(reply.Horizon)
	if !slices.Equal(reply.Nodes, m.self.Load().Nodes) {
		for _, n := range reply.Nodes {
			m.peers.learn(n, false)
		}
		if err := m.saveIdentity(reply.Nodes, false); err != nil {
			return err
		}
	}
	for _, stray := range reply.Discard {
		if err := m.host.Discard(stray); err != nil {
			return err
		}
	}
	return nil
}

func (m *member) saveIdentity(nodes []placement.Node, removed bool) error {
	self := *m.self.Load()
	self.Nodes, self.Removed = nodes, removed
	m.self.Store(&self)
	err := m.local.Engine.MemberRecords().SetLocal(node.MemberRecord, encode(self))
	if removed {
		m.stop(ErrRemoved)
	}
	return err
}
