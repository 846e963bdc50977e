// Package backend is what a perkv.DB needs besides transactions, from a node in
// this process or from a server.
package backend

import (
	"context"
	"time"

	"github.com/perkv/perkv/internal/check"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/memengine"
	"github.com/perkv/perkv/internal/metrics"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
)

// NewDB returns a *perkv.DB. Package perkv sets it, so that package remote can
// make one without a constructor that users could call.
var NewDB func(client *txn.Client, b Backend, readOnly bool) any

// OpenDB opens a *perkv.DB with a file system and a clock of the caller's choosing.
// It is set in the same way.
var OpenDB func(node.Config) (any, error)

// A Backend has the methods of perkv.DB that are not about transactions.
type Backend interface {
	// Err returns why the backend no longer serves, or nil.
	Err() error
	Inspect(ctx context.Context, key []byte) (store.Records, error)
	History(ctx context.Context, key []byte, yield func(Version) bool) error
	Collect(context.Context) error
	Hold(ctx context.Context, name string, ts tso.Timestamp, ttl time.Duration) error
	ReleaseHold(ctx context.Context, name string) error
	Status(context.Context) (Status, error)
	Check(ctx context.Context, spans []span.Span, yield func(check.Report) bool) error
	Locks(ctx context.Context, spans []span.Span, limit int) (Locks, error)
	RemoveNode(ctx context.Context, id uint64) error
	Close() error
}

// A Version is as in package perkv.
type Version struct {
	CommitTS tso.Timestamp
	Value    []byte
	Deleted  bool
}

// Status is as in package perkv.
type Status struct {
	Nodes                []Node
	Regions, MinReplicas int
	DiskBytes            int64
	Memory               memengine.Usage
	Retention            time.Duration
	SafePoint            tso.Timestamp
	GC                   gc.Stats
	Metrics              metrics.Snapshot
}

// A Node is as in package perkv.
type Node struct {
	ID                          uint64
	Address                     string
	Up, Leaving, LeadsPlacement bool
	Replicas, Leaders           int
	DiskBytes                   int64
}

// Add adds another node's figures.
func (s *Status) Add(o *Status) {
	s.DiskBytes += o.DiskBytes
	s.Memory.Points += o.Memory.Points
	s.Memory.Pages += o.Memory.Pages
	s.GC.Visited += o.GC.Visited
	s.GC.Removed += o.GC.Removed
	s.GC.Compacting = s.GC.Compacting || o.GC.Compacting
	s.SafePoint = max(s.SafePoint, o.SafePoint)
	s.Metrics.Add(&o.Metrics)
}
