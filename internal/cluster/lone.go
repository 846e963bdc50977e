package cluster

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"google.golang.org/grpc"

	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/replica"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
)

// A lone node's regions decide nothing about where data lies. Clients use them
// to cut their requests to size.
type lone struct {
	background
	cfg       *Config
	local     *node.Node
	clusterID uint64
	state     *placement.State
	splitting sync.Mutex
}

func openLone(e *engine.Engine, cfg *Config) (Node, error) {
	local, err := node.Start(e, cfg.Node)
	if err != nil {
		return nil, err
	}
	l := &lone{cfg: cfg, local: local}
	if err := l.load(); err != nil {
		return nil, errors.Join(err, local.Close())
	}
	l.stopped, l.stop = context.WithCancelCause(e.Healthy())
	local.StartGC(txn.NewClient(wholeStore{local.Store}, node.TxnLimits(cfg.Node.MemoryLimit)).Recover)
	sizes := sizer{node: l, limit: cmp.Or(cfg.RegionSize, loneRegionSize), log: cfg.Node.Logger}
	l.every(sizeTicks*cfg.Tick, func() {
		writes := local.Store.Commands()
		sizes.look(l.stopped, slices.Collect(l.state.Map().From(nil)), func(*region.Status) uint64 { return writes })
	})
	return l, nil
}

// wholeStore is the store as one region, for resolving locks from within.
type wholeStore struct{ *store.Store }

func (wholeStore) Region(context.Context, []byte, bool) (span.Span, error) { return span.Span{}, nil }

func newClusterID() uint64 { return rand.Uint64()>>1 | 1 } // some clients take it as signed

func (l *lone) load() (err error) {
	records := l.local.Engine.Records
	if l.clusterID, err = records.Setting(engine.ClusterID); err == nil && l.clusterID == 0 {
		l.clusterID = newClusterID()
		err = records.SetSetting(engine.ClusterID, l.clusterID)
	}
	if err != nil {
		return err
	}
	if l.state, err = placement.Open(records, l.local.Oracle, l.local.Holds); err != nil {
		return err
	}
	var regions []*region.Descriptor
	for r := range l.state.Map().From(nil) {
		regions = append(regions, r.Descriptor)
	}
	if regions == nil {
		regions = append(regions, region.Alone(placement.FirstRegion, span.Span{}))
	}
	if err := cmp.Or(l.state.Greet(region.FirstNode, l.cfg.Address), l.lead(regions)); err != nil || l.state.Map().Whole() {
		return err
	}
	return fmt.Errorf("%w: the map of regions has a gap", errs.ErrCorrupt)
}

func (l *lone) lead(regions []*region.Descriptor) error {
	statuses := make([]region.Status, len(regions))
	for i, d := range regions {
		statuses[i] = region.Status{Descriptor: d, Leader: d.Peers[0].ID}
	}
	return l.state.Report(statuses...)
}

func (l *lone) Local() *node.Node                           { return l.local }
func (*lone) ID() region.NodeID                             { return region.FirstNode }
func (l *lone) ClusterID() uint64                           { return l.clusterID }
func (*lone) Alive(n region.NodeID) bool                    { return n == region.FirstNode }
func (*lone) Prompt(region.ID, tso.Timestamp) bool          { return true }
func (l *lone) Reached(ts tso.Timestamp) bool               { return ts <= l.local.Oracle.Last() }
func (l *lone) Healthy() context.Context                    { return l.stopped }
func (*lone) Retire(context.Context)                        {}
func (l *lone) Map(context.Context) (*placement.Map, error) { return l.state.Map(), nil }

func (l *lone) Members() ([]placement.Node, region.NodeID) {
	return l.state.Map().Nodes(), region.FirstNode
}

func (*lone) Conn(n region.NodeID) (*grpc.ClientConn, error) { return nil, errNoNode(n) }

func (l *lone) Held() (held []*region.Descriptor) {
	for r := range l.state.Map().From(nil) {
		held = append(held, r.Descriptor)
	}
	return held
}

func (l *lone) Led() []*region.Descriptor { return l.Held() }

func (l *lone) Enter(_ context.Context, id region.ID) (Visit, error) {
	if r := l.state.Map().Region(id); r != nil {
		return Visit{Region: r.Descriptor}, nil
	}
	return Visit{}, replica.ErrNoReplica
}

func (l *lone) Placement(_ context.Context, fn func(*placement.State) error) error {
	return fn(l.state)
}

func (l *lone) Locate(_ context.Context, key []byte) (*region.Status, error) {
	return locate(l.state.Map(), key)
}

func (l *lone) Erase(ctx context.Context, in span.Span) error { return l.local.Store.Erase(ctx, in) }

func (l *lone) Split(_ context.Context, r region.Status, cuts [][]byte) ([]*region.Descriptor, error) {
	l.splitting.Lock()
	defer l.splitting.Unlock()
	if l.state.Map().Region(r.ID).Version != r.Version {
		return nil, replica.ErrStale
	}
	first, err := l.state.NewIDs(len(cuts))
	if err != nil {
		return nil, err
	}
	parts := r.Split(cuts, first)
	return parts, l.lead(parts)
}

// Register answers only a node that wants to join, and only with "not yet".
func (l *lone) Register(server *grpc.Server) {
	s := newService(l.cfg, l)
	s.mistaken = l.checkWiped
	callJoin.serve(s, func(_ context.Context, _ region.NodeID, req *joinRequest) (*identity, error) {
		if err := req.check(l.clusterID, l.state.Map()); err != nil || req.Cluster != 0 {
			return nil, err
		}
		l.stop(ErrGrowing)
		return nil, ErrGrowing
	})
	s.register(server, nil)
}

// checkWiped stops a node that a cluster looks for here, if it has nothing. Its
// directory was lost, and clients would take an empty database for theirs.
func (l *lone) checkWiped(from caller) {
	if occupied, err := replica.Occupied(l.local.Engine, new(region.Descriptor)); err == nil && len(occupied) == 0 && !l.cfg.Ephemeral {
		l.stop(fmt.Errorf("%w: the cluster of %s has node %d at this address, but this directory is empty; if that node's data is lost, "+
			"run 'perkv node remove %[3]d' and start again with --join", placement.ErrRefused, from.Address, from.To))
	}
}

func (l *lone) Close() error {
	l.stop(errs.ErrClosed)
	l.running.Wait()
	if !errors.Is(context.Cause(l.stopped), ErrGrowing) {
		return l.local.Close()
	}
	// Each region, and the node's own records, become a group with one member.
	records := replica.Founding(append(l.Held(), region.Alone(region.Placement, span.None)))
	records[node.MemberRecord] = encode(identity{Cluster: l.clusterID, Node: region.FirstNode, Nodes: l.state.Map().Nodes()})
	l.local.GC.Stop() // so that the safe point stays where it is
	l.local.GC = nil
	records[string(engine.SafePoint)] = binary.BigEndian.AppendUint64(nil, uint64(l.local.Holds.SafePoint()))
	return errors.Join(l.local.Engine.MemberRecords().SetLocals(records), l.local.Close())
}
