package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"google.golang.org/grpc/status"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/replica"
	"github.com/perkv/perkv/internal/span"
)

// An identity is what makes a directory a member of a cluster.
type identity struct {
	Cluster uint64
	Node    region.NodeID
	// Nodes is where the others were last known to be.
	Nodes   []placement.Node
	Removed bool `json:",omitempty"`
}

// loadIdentity returns nil for a lone node.
func loadIdentity(e *engine.Engine) (*identity, error) {
	record, err := e.MemberRecords().Record(node.MemberRecord)
	if record == nil {
		return nil, err
	}
	self := new(identity)
	if err := json.Unmarshal(record, self); err != nil {
		return nil, fmt.Errorf("%w: the node's identity: %w", errs.ErrCorrupt, err)
	}
	return self, nil
}

// adopt makes an empty directory the member's. Its own cluster ID, regions and the like go.
func (id *identity) adopt(e *engine.Engine) error {
	return e.Commit(engine.Batch{
		Lists: [][]codec.Mod{{{Family: codec.FamilyMember, Key: []byte(node.MemberRecord), Value: encode(id)}}},
		Clear: []engine.Extent{{Family: codec.FamilyLocal}},
	})
}

// A joinRequest from a node that is a member already only asks whether this is its cluster.
type joinRequest struct {
	Cluster uint64
	Address string
}

var callJoin = call[joinRequest, *identity]("Join")

func (r *joinRequest) check(cluster uint64, m *placement.Map) error {
	if r.Cluster != 0 && r.Cluster != cluster {
		return errOtherCluster(r.Cluster, cluster)
	}
	if r.Cluster == 0 {
		return m.CheckJoin(r.Address)
	}
	return nil
}

// ErrNoAnswer ends a join that could not be made in time.
var ErrNoAnswer = errors.New("the cluster does not answer")

// joinTimeout is how long a new node waits for the cluster to answer.
const joinTimeout = time.Minute

// join returns a new identity, or nil if the directory has one. It changes nothing in the directory.
func join(ctx context.Context, cfg *Config) (*identity, error) {
	if cfg.TLS != nil && !IsNodeCertificate(cfg.TLS.Certificates[0].Leaf) {
		return nil, errNotNodeCertificate
	}
	self, err := inspect(cfg.Node)
	if err != nil {
		return nil, err
	}
	req := joinRequest{Address: cfg.Address}
	if self != nil {
		// A member needs nobody's leave to start: it may be the first of its cluster to.
		req.Cluster = self.Cluster
		if _, err := ask(ctx, cfg, req, 5*cfg.Tick); errors.Is(err, placement.ErrRefused) {
			return nil, err
		}
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	for attempt := 0; ; attempt++ {
		self, err := ask(ctx, cfg, req, joinTimeout/4)
		if err == nil || !Transient(err) {
			return self, err
		}
		if sleep(ctx, cfg.Tick) != nil {
			return nil, fmt.Errorf("%w: %s", ErrNoAnswer, status.Convert(err).Message())
		}
		if attempt == 20 {
			cfg.Node.Logger.Warn("waiting for the cluster", "join", cfg.Join, "error", err)
		}
	}
}

// inspect returns a directory's identity, or nil if it has no data and so may be given one.
func inspect(cfg node.Config) (_ *identity, err error) {
	cfg.ReadOnly = true
	e, err := node.OpenEngine(cfg)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	if self, err := loadIdentity(e); self != nil || err != nil {
		return self, err
	}
	occupied, err := replica.Occupied(e, &region.Descriptor{Span: span.Span{}})
	if len(occupied) > 0 {
		err = fmt.Errorf("%w: the directory holds data of its own, which joining would hide; join with an empty one, or have the others join this one", placement.ErrRefused)
	}
	return nil, err
}

func ask(ctx context.Context, cfg *Config, req joinRequest, timeout time.Duration) (self *identity, err error) {
	err = fmt.Errorf("%w: a node cannot join itself", placement.ErrRefused)
	if req.Cluster != 0 {
		err = nil
	}
	for _, address := range cfg.Join {
		if address == cfg.Address {
			continue
		}
		conn, failure := dial(cfg, address)
		if failure != nil {
			return nil, failure
		}
		attempt, cancel := context.WithTimeout(ctx, timeout)
		self, err = callJoin.over(attempt, conn, &caller{Address: cfg.Address}, 0, req)
		cancel()
		if _ = conn.Close(); !Transient(err) {
			break
		}
	}
	return self, err
}

// admitNode answers a join, and passes it on to placement if that is elsewhere.
func (m *member) admitNode(ctx context.Context, from region.NodeID, req *joinRequest) (joined *identity, err error) {
	switch {
	case req.Cluster != 0:
		return nil, req.check(m.ClusterID(), nil)
	case from == 0:
		return callJoin.onPlacement(ctx, m, placementTicks, *req)
	}
	err = m.Placement(ctx, func(s *placement.State) error {
		n, err := s.Join(req.Address)
		joined = &identity{Cluster: m.ClusterID(), Node: n.ID, Nodes: s.Map().Nodes()}
		return err
	})
	if err == nil {
		m.log.Info("node joins", "node", joined.Node, "address", req.Address)
	}
	return joined, err
}
