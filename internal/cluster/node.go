// Package cluster makes a directory a node: alone, or one of several.
//
// A lone node writes straight to its disk, keeps no Raft log, and is its own
// placement. When a second node joins, it becomes a cluster of one, with the same
// data where it lies, and grows from there.
//
// A member of a cluster talks to the others over the port that it serves clients
// on. It reports the regions that it leads to whichever node leads placement, and
// carries out that node's orders.
package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/replica"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// Config says which node to open.
type Config struct {
	Node node.Config
	// Address is how clients and other nodes reach this one.
	Address string
	// Ephemeral says that the system picked the port, so that its last user was no relation.
	Ephemeral bool
	// Join lists nodes of the cluster that a new directory is to join.
	Join []string
	// TLS is this node's certificate and the CA, or nil.
	TLS *tls.Config
	Tuning
}

// Tuning has what only tests and unusual networks change. Zero is the default of each.
type Tuning struct {
	// Tick is the unit of heartbeats, leases and elections, and must be the same on all nodes.
	Tick time.Duration
	// RegionSize is the size at which regions split.
	RegionSize int64
	// MergeAfter is how long a region stays empty before it is merged away.
	MergeAfter time.Duration
	// ReplaceAfter is how long a node stays silent before its replicas are made anew.
	ReplaceAfter time.Duration
	// MaxLog is as in [replica.Config].
	MaxLog int
	// Dial adds to the options of connections to other nodes.
	Dial []grpc.DialOption
}

// A cluster's regions are smaller, because there they are what is copied and balanced.
const (
	loneRegionSize    = 256 << 20
	clusterRegionSize = 64 << 20
)

func (c *Config) setDefaults() {
	c.Node.Logger = cmp.Or(c.Node.Logger, slog.New(slog.DiscardHandler))
	if c.Node.Clock == nil {
		c.Node.Clock = time.Now
	}
	c.Tick, c.MaxLog = cmp.Or(c.Tick, 100*time.Millisecond), cmp.Or(c.MaxLog, 32<<20)
	c.MergeAfter, c.ReplaceAfter = cmp.Or(c.MergeAfter, time.Hour), cmp.Or(c.ReplaceAfter, 10*time.Minute)
}

// A Node is what a server serves. It is safe for concurrent use.
type Node interface {
	Local() *node.Node
	ID() region.NodeID
	ClusterID() uint64
	// Members returns the nodes, and the one that leads placement, or zero.
	Members() (nodes []placement.Node, leader region.NodeID)
	// Alive reports whether a node has been heard from lately.
	Alive(region.NodeID) bool
	// Conn returns the connection to another node.
	Conn(region.NodeID) (*grpc.ClientConn, error)

	// Enter lets a request into a region that this node leads.
	Enter(context.Context, region.ID) (Visit, error)
	// Prompt reports whether a read at a timestamp is unlikely to wait for another node.
	Prompt(region.ID, tso.Timestamp) bool
	// Held returns the regions that this node has the data of, and Led those that it serves.
	Held() []*region.Descriptor
	Led() []*region.Descriptor
	// Reached reports whether the oracle is known, without asking, to have got to a timestamp.
	Reached(tso.Timestamp) bool

	// Placement runs fn if this node leads placement. If it fails with a
	// [replica.NotLeaderError], what fn has found is void.
	Placement(ctx context.Context, fn func(*placement.State) error) error
	// Map returns placement's map, from whichever node has it.
	Map(context.Context) (*placement.Map, error)
	// Locate returns, from the map, the region that holds a key.
	Locate(ctx context.Context, key []byte) (*region.Status, error)
	// Split divides a region, wherever it is led. It returns the parts in order.
	Split(ctx context.Context, r region.Status, cuts [][]byte) ([]*region.Descriptor, error)
	// Erase is [store.Store.Erase] on all nodes.
	Erase(context.Context, span.Span) error

	// Register adds the service that other nodes call.
	Register(*grpc.Server)
	// Healthy returns a context that ends when the node can serve no more. If the
	// cause is ErrGrowing, it is to be closed and opened again.
	Healthy() context.Context
	// Retire hands the node's work to others, ahead of Close.
	Retire(context.Context)
	Close() error
}

var (
	// ErrGrowing says that another node wants to join a lone one.
	ErrGrowing = errors.New("the node is becoming the first of a cluster")
	// ErrRemoved says that the node is no longer part of its cluster.
	ErrRemoved = errors.New("this node has been removed from its cluster; to use the machine again, join with an empty directory")
)

// Open opens the node in a directory. ctx bounds the joining.
func Open(ctx context.Context, cfg Config) (Node, error) {
	cfg.setDefaults()
	var joined *identity
	if len(cfg.Join) > 0 {
		var err error
		if joined, err = join(ctx, &cfg); err != nil {
			return nil, fmt.Errorf("join %s: %w", cfg.Join[0], err)
		}
	}
	e, err := node.OpenEngine(cfg.Node)
	if err != nil {
		return nil, err
	}
	if joined != nil {
		err = joined.adopt(e)
	}
	self, errIdentity := loadIdentity(e)
	switch err = cmp.Or(err, errIdentity); {
	case err == nil && self == nil:
		return openLone(e, &cfg)
	case err == nil && self.Removed:
		err = ErrRemoved
	case err == nil:
		return openMember(e, &cfg, self)
	}
	return nil, errors.Join(err, e.Close())
}

// A Visit is one request's stay in a region. It must end with one of its End methods.
type Visit struct {
	Region *region.Descriptor
	tenure *replica.Tenure // nil on a lone node
}

// Confirm returns nil if this node has led the region from the visit's start until
// now. It must come before a command that may write. Afterwards would be too late:
// it may have written by then, and cannot be told that nothing happened.
func (v Visit) Confirm(ctx context.Context) error {
	if v.tenure == nil {
		return nil
	}
	return v.tenure.Confirm(ctx)
}

// errInterrupted is for a command that was told to leave, and changed nothing.
var errInterrupted = &replica.NotLeaderError{}

// Wait runs a command that may wait long, and ends its context when the region
// is about to change.
func (v Visit) Wait(ctx context.Context, command func(context.Context) error) error {
	if v.tenure == nil {
		return command(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(v.tenure.Open(), func() { cancel(errInterrupted) })()
	err := command(ctx)
	if errors.Is(err, context.Canceled) {
		return cmp.Or(context.Cause(ctx), err)
	}
	return err
}

var errDeposed = fmt.Errorf("%w: leadership was lost", errs.ErrUndetermined)

// EndWrite returns what a command's outcome is worth.
func (v Visit) EndWrite(err error) error {
	if v.tenure == nil {
		return err
	}
	defer v.tenure.Leave()
	switch {
	case !v.tenure.Lost() || errors.Is(err, errs.ErrUndetermined):
		return err
	case err == nil:
		return errDeposed // it may have written, or may have read what another leader was changing
	}
	return &replica.NotLeaderError{}
}

// EndRead returns err, if this node has led the region throughout.
func (v Visit) EndRead(ctx context.Context, err error) error {
	if v.tenure == nil {
		return err
	}
	defer v.tenure.Leave()
	return cmp.Or(v.tenure.Confirm(ctx), err)
}

// A background runs a node's loops until it stops.
type background struct {
	stopped context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
}

// every calls fn after each interval, until the node stops.
func (b *background) every(interval time.Duration, fn func()) {
	b.running.Go(func() {
		for sleep(b.stopped, interval) == nil {
			fn()
		}
	})
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
