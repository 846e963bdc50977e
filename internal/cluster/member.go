package cluster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/replica"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

// A member is a node of a cluster.
type member struct {
	background
	cfg     *Config
	log     *slog.Logger
	started time.Time
	local   *node.Node
	host    *replica.Host
	peers   peers
	self    atomic.Pointer[identity]

	oracle   oracleSample
	reporter reporter
	driver   driver
	// placementTerm is the term in which this node leads placement, or zero.
	placementTerm atomic.Uint64
	retiring      atomic.Bool
	following     sync.Mutex
	horizon       gc.Horizon
}

func openMember(e *engine.Engine, cfg *Config, self *identity) (Node, error) {
	if cfg.TLS != nil && !IsNodeCertificate(cfg.TLS.Certificates[0].Leaf) {
		return nil, errors.Join(errNotNodeCertificate, e.Close())
	}
	m := &member{cfg: cfg, log: cfg.Node.Logger, started: time.Now()}
	m.self.Store(self)
	m.peers = peers{
		m: m, self: caller{Cluster: self.Cluster, Node: self.Node, Address: cfg.Address, Boot: rand.Uint64()},
		links: map[region.NodeID]*link{}, removed: map[region.NodeID]bool{},
	}
	m.reporter.init(m)
	m.oracle.aging = make(chan struct{})
	local := cfg.Node
	local.NewLog = func(e *engine.Engine, apply store.Apply) store.Log {
		m.host = replica.New(replica.Config{
			Node: self.Node, Engine: e, Network: &m.peers, Tick: cfg.Tick, MaxLog: cfg.MaxLog, Now: m.now, Report: m.reporter.note, Logger: m.log,
		}, apply)
		return m.host
	}
	var err error
	if m.local, err = node.StartMember(e, local, m.now); err != nil {
		return nil, err
	}
	m.stopped, m.stop = context.WithCancelCause(m.host.Healthy())
	m.peers.learn(placement.Node{ID: self.Node, Address: cfg.Address}, true)
	for _, n := range self.Nodes {
		m.peers.learn(n, false)
	}
	if err := m.host.Start(m.local.Store); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	m.local.StartMemberGC(m)
	m.every(cfg.Tick, func() {
		m.peers.announce()
		m.peers.watch()
	})
	m.running.Go(m.reporter.run)
	m.running.Go(m.watchWaits)
	m.running.Go(m.refreshSamples)
	m.every(cfg.Tick, m.drive)
	sizes := sizer{node: m, limit: cmp.Or(cfg.RegionSize, clusterRegionSize), log: m.log}
	m.every(m.ticks(sizeTicks), func() {
		sizes.look(m.stopped, m.reporter.leading(), m.writes)
		m.markEmpty(sizes.seen)
	})
	return m, nil
}

func (m *member) clock() time.Duration      { return time.Since(m.started) }
func (m *member) ticks(n int) time.Duration { return time.Duration(n) * m.cfg.Tick }

func (m *member) Local() *node.Node              { return m.local }
func (m *member) ID() region.NodeID              { return m.peers.self.Node }
func (m *member) ClusterID() uint64              { return m.peers.self.Cluster }
func (m *member) Alive(n region.NodeID) bool     { return m.peers.Alive(n) }
func (m *member) Held() []*region.Descriptor     { return m.host.Held() }
func (m *member) Healthy() context.Context       { return m.stopped }
func (m *member) placementLeader() region.NodeID { return m.peers.placementLeader() }

func (m *member) Members() ([]placement.Node, region.NodeID) {
	return m.self.Load().Nodes, m.placementLeader()
}

func (m *member) Conn(n region.NodeID) (*grpc.ClientConn, error) {
	if l := m.peers.link(n); l != nil {
		return l.conn, nil
	}
	return nil, errNoNode(n)
}

func (m *member) Led() (led []*region.Descriptor) {
	for _, r := range m.reporter.leading() {
		led = append(led, r.Descriptor)
	}
	return led
}

func (m *member) Enter(ctx context.Context, id region.ID) (Visit, error) {
	if id == region.Placement {
		return Visit{}, replica.ErrNoReplica
	}
	t, err := m.host.Enter(ctx, id)
	if err != nil {
		return Visit{}, err
	}
	return Visit{t.Region(), t}, nil
}

func (m *member) Prompt(id region.ID, ts tso.Timestamp) bool {
	t := m.host.Serving(id)
	return t != nil && t.Leased() && m.Reached(ts)
}

func (m *member) writes(r *region.Status) uint64 {
	if t := m.host.Serving(r.ID); t != nil {
		return t.Writes()
	}
	return 0
}

// markEmpty offers for merging the regions that hold nothing and have long been left alone.
func (m *member) markEmpty(seen map[region.ID]sighting) {
	// Collection empties a region without writing to it, so look again now and then.
	looks := max(int(m.cfg.MergeAfter/m.ticks(sizeTicks)), 1)
	for _, r := range m.reporter.leading() {
		quiet := seen[r.ID].quiet
		if quiet < looks && !r.Empty || quiet >= looks && (quiet-looks)%min(looks, 30) != 0 {
			continue
		}
		occupied, err := replica.Occupied(m.local.Engine, r.Descriptor)
		m.reporter.setEmpty(r, err == nil && len(occupied) == 0 && quiet >= looks)
	}
}

var (
	callOrder  = call[region.Order, []*region.Descriptor]("Order")
	callNewIDs = call[int, region.ID]("NewIDs")
	callMap    = call[struct{}, placement.Listing]("Map")
)

func (m *member) Register(server *grpc.Server) {
	s := newService(m.cfg, m)
	s.handle(callChunk, m.peers.receiveChunk)
	callJoin.serve(s, m.admitNode)
	callOrder.serve(s, m.obey)
	m.serveCommands(s)
	m.serveDriver(s)
	s.register(server, m.peers.receive)
}

// obey carries out an order, and gives placement a moment to hear of the result.
func (m *member) obey(ctx context.Context, _ region.NodeID, o *region.Order) ([]*region.Descriptor, error) {
	results, err := m.host.Change(ctx, *o)
	if err == nil {
		m.reporter.await(ctx)
	}
	return results, err
}

func (m *member) Split(ctx context.Context, r region.Status, cuts [][]byte) ([]*region.Descriptor, error) {
	o := r.Order()
	var err error
	if o.FirstID, err = callNewIDs.onPlacement(ctx, m, 10, len(cuts)); err != nil {
		return nil, err
	}
	o.Cuts = cuts
	return callOrder.on(ctx, m, r.LeaderNode(), o)
}

func (m *member) Map(ctx context.Context) (found *placement.Map, _ error) {
	if m.placementLeader() == m.ID() {
		if err := m.Placement(ctx, func(s *placement.State) error { found = s.Map(); return nil }); err == nil {
			return found, nil
		}
	}
	listing, err := callMap.onPlacement(ctx, m, 30, struct{}{})
	return listing.Map(), err
}

var callLocate = call[[]byte, *region.Status]("Locate")

func (m *member) Locate(ctx context.Context, key []byte) (*region.Status, error) {
	return callLocate.onPlacement(ctx, m, 10, key)
}

// retireTicks bounds the handover at a stop.
const retireTicks = 50

func (m *member) Retire(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, m.ticks(retireTicks))
	defer cancel()
	m.retiring.Store(true)
	m.reporter.await(ctx)
	m.host.Retire(ctx)
}

func (m *member) Close() error {
	m.stop(errs.ErrClosed)
	m.peers.mu.Lock()   // after which no link is made
	m.peers.mu.Unlock() //nolint:staticcheck // as above
	m.running.Wait()
	return m.local.Close()
}
