package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/check"
	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/wire"
)

// route answers an admin call for the whole cluster, from the nodes that it concerns.
func (s *service) route(ctx context.Context, call string, req wire.AdminRequest, reply replier) error {
	switch call {
	case wire.AdminStatus:
		status, err := s.status(ctx)
		if err == nil {
			reply(&wire.AdminReply{Status: &status})
		}
		return err
	case wire.AdminHold, wire.AdminReleaseHold, wire.AdminRemoveNode:
		return persist(ctx, reply, func(reply replier) error {
			_, leader := s.cluster.Members()
			return s.ask(ctx, leader, call, req, reply)
		})
	case wire.AdminInspect, wire.AdminHistory, wire.AdminExplore:
		return persist(ctx, reply, func(reply replier) error {
			r, err := s.cluster.Locate(ctx, req.Key)
			if err != nil {
				return err
			}
			req.Region = uint64(r.ID)
			return s.ask(ctx, r.LeaderNode(), call, req, reply)
		})
	case wire.AdminLocks:
		return s.locks(ctx, req, reply)
	case wire.AdminCollect, wire.AdminCheck:
		return s.askAll(ctx, call, req, reply)
	}
	return errNoSuchCall
}

// elsewhere marks the errors after which another node, or a later try, may answer.
func elsewhere(err error) error {
	if _, unreachable := errors.AsType[*net.OpError](err); (unreachable || cluster.Transient(err)) && !errors.Is(err, wire.ErrElsewhere) {
		return fmt.Errorf("%w: %s", wire.ErrElsewhere, err.Error())
	}
	return err
}

// persist repeats a call through a change of leader, unless part of it has been answered.
func persist(ctx context.Context, reply replier, call func(replier) error) error {
	const patience, pause = 10 * time.Second, 50 * time.Millisecond
	for giveUp, replied := time.Now().Add(patience), false; ; time.Sleep(pause) {
		err := call(func(r *wire.AdminReply) bool {
			replied = true
			return reply(r)
		})
		if !errors.Is(elsewhere(err), wire.ErrElsewhere) || replied || ctx.Err() != nil || time.Now().After(giveUp) {
			return err
		}
	}
}

// ask has one node do its part of a call.
func (s *service) ask(ctx context.Context, id region.NodeID, call string, req wire.AdminRequest, reply replier) error {
	if id == s.cluster.ID() {
		return s.answerHere(ctx, call, req, reply)
	}
	nodes, _ := s.cluster.Members()
	i := slices.IndexFunc(nodes, func(n placement.Node) bool { return n.ID == id })
	if i < 0 || !s.cluster.Alive(id) {
		return wire.ErrElsewhere
	}
	req.Here = true
	body, err := json.Marshal(req)
	if err != nil {
		return err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url(nodes[i])+wire.AdminPath+call, bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := s.others.RoundTrip(post)
	if err != nil {
		return fmt.Errorf("%w: %s", wire.ErrElsewhere, err.Error())
	}
	defer resp.Body.Close()
	return wire.ReadAdminReplies(ctx, call, resp, func(r *wire.AdminReply) bool { return r.Done || reply(r) })
}

// members returns the nodes that have not been removed.
func (s *service) members() []placement.Node {
	nodes, _ := s.cluster.Members()
	return slices.DeleteFunc(slices.Clone(nodes), func(n placement.Node) bool { return n.Phase == placement.Removed })
}

// askAll has every node do its part at once. One that is down collects when it
// returns, but a check must not pass without it.
func (s *service) askAll(ctx context.Context, call string, req wire.AdminRequest, reply replier) error {
	var mu sync.Mutex
	inTurn := func(r *wire.AdminReply) bool {
		mu.Lock()
		defer mu.Unlock()
		return reply(r)
	}
	var asking errgroup.Group
	for _, n := range s.members() {
		switch {
		case s.cluster.Alive(n.ID):
			asking.Go(func() error { return s.ask(ctx, n.ID, call, req, inTurn) })
		case call == wire.AdminCheck && n.Phase != placement.Joining:
			inTurn(&wire.AdminReply{Check: &check.Report{Problems: []check.Problem{{Node: n.Address, What: "the node is down, and was not checked"}}}})
		}
	}
	return asking.Wait()
}

// locks asks each region's leader, since a lock may be in its memory alone.
func (s *service) locks(ctx context.Context, req wire.AdminRequest, reply replier) error {
	var all backend.Locks
	err := persist(ctx, nil, func(replier) error {
		regions, err := s.cluster.Map(ctx)
		if err != nil || !regions.Whole() {
			return cmp.Or(err, wire.ErrElsewhere)
		}
		leaders := map[region.NodeID]bool{}
		for r := range regions.From(nil) {
			leaders[r.LeaderNode()] = true
		}
		all = backend.Locks{}
		for id := range leaders {
			if err := s.ask(ctx, id, wire.AdminLocks, req, func(r *wire.AdminReply) bool { all.Add(r.Locks, req.Limit); return true }); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		reply(&wire.AdminReply{Locks: &all})
	}
	return err
}

// statusTimeout is how long a status waits for placement, and then for the nodes.
// It is most wanted when they do not answer.
const statusTimeout = 2 * time.Second

// layout returns placement's map or, if that cannot be had, the nodes alone.
func (s *service) layout(ctx context.Context) *placement.Map {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	if m, err := s.cluster.Map(ctx); err == nil {
		return m
	}
	nodes, _ := s.cluster.Members()
	return placement.Listing{Nodes: nodes}.Map()
}

func (s *service) describeNodes(m *placement.Map) (nodes []backend.Node) {
	_, leader := s.cluster.Members()
	loads := m.Loads()
	for _, n := range m.Nodes() {
		if n.Phase != placement.Removed {
			nodes = append(nodes, backend.Node{
				ID: uint64(n.ID), Address: n.Address, Up: s.cluster.Alive(n.ID), Leaving: n.Phase == placement.Leaving,
				Replicas: loads[n.ID].Replicas, Leaders: loads[n.ID].Leaders, LeadsPlacement: n.ID == leader,
			})
		}
	}
	return nodes
}

// status adds up the nodes that answer.
func (s *service) status(ctx context.Context) (backend.Status, error) {
	total, err := backend.Local{Node: s.node}.Status(ctx)
	if err != nil {
		return total, err
	}
	m := s.layout(ctx)
	total.Nodes, total.Regions, total.MinReplicas = s.describeNodes(m), m.Len(), m.MinReplicas(s.cluster.Alive)
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	parts := make([]*backend.Status, len(total.Nodes))
	var asking sync.WaitGroup
	for i := range total.Nodes {
		if n := &total.Nodes[i]; region.NodeID(n.ID) == s.cluster.ID() {
			n.DiskBytes = total.DiskBytes
		} else {
			asking.Go(func() {
				n.Up = s.ask(ctx, region.NodeID(n.ID), wire.AdminStatus, wire.AdminRequest{}, func(r *wire.AdminReply) bool {
					parts[i], n.DiskBytes = r.Status, r.Status.DiskBytes
					return true
				}) == nil
			})
		}
	}
	asking.Wait()
	for _, part := range parts {
		if part != nil {
			total.Add(part)
		}
	}
	return total, nil
}
