package server

import (
	"context"

	"github.com/perkv/perkv/internal/monitor"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/wire"
)

func (s *service) newMonitor() *monitor.Monitor {
	return monitor.New(monitor.Source{Node: s.node, Address: s.address, Cluster: s.topology, Explore: s.explore})
}

// topology describes the cluster as placement knows it.
func (s *service) topology(ctx context.Context) monitor.Cluster {
	m := s.layout(ctx)
	c := monitor.Cluster{Regions: make([]monitor.Region, 0, m.Len())}
	for _, n := range s.describeNodes(m) {
		state := monitor.NodeUp
		if !n.Up {
			state = "down"
		} else if n.Leaving {
			state = "leaving"
		}
		c.Nodes = append(c.Nodes, monitor.Node{ID: n.ID, Address: n.Address, State: state, Regions: n.Replicas, Leaders: n.Leaders})
	}
	for r := range m.From(nil) {
		c.Regions = append(c.Regions, s.describeReplicas(r))
	}
	return c
}

func (s *service) describeReplicas(r *region.Status) monitor.Region {
	shown := monitor.Region{ID: uint64(r.ID), Span: r.Span}
	if r.Leader != 0 && s.cluster.Alive(r.LeaderNode()) {
		shown.Leader = uint64(r.LeaderNode())
	}
	for _, p := range r.Peers {
		replica := monitor.Replica{Node: uint64(p.Node)}
		if !r.CaughtUp(p) {
			replica.Lag = r.Lag // a leader reports only its slowest peer's
		}
		shown.Replicas = append(shown.Replicas, replica)
	}
	return shown
}

// explore asks the leader of the key's region.
func (s *service) explore(ctx context.Context, req store.ExploreRequest) (found store.Exploration, err error) {
	call := wire.AdminRequest{Key: req.Key, TS: req.ReadTS, From: req.From}
	err = s.route(ctx, wire.AdminExplore, call, func(r *wire.AdminReply) bool {
		found = *r.Explored
		return true
	})
	return found, err
}

func (s *service) exploreHere(ctx context.Context, req wire.AdminRequest, reply replier) error {
	if err := s.issued(ctx, uint64(max(req.TS, req.From))); err != nil {
		return err
	}
	found, err := s.node.Store.Explore(ctx, store.ExploreRequest{Key: req.Key, From: req.From, ReadTS: req.TS})
	if err == nil {
		reply(&wire.AdminReply{Explored: &found})
	}
	return err
}
