// Package node puts an engine, an oracle and a store together over one
// directory, and shares a memory limit out among them.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/metrics"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
)

// Config says where and how to open a node.
type Config struct {
	Dir string
	// FS is the file system, or nil for the real one.
	FS          vfs.FS
	ReadOnly    bool
	MemoryLimit int64
	// Retention, unless zero, replaces the stored one.
	Retention time.Duration
	// UsualRetention, unless zero, is stored if the directory has no retention yet.
	UsualRetention time.Duration
	// Logger may be nil.
	Logger *slog.Logger
	// Clock, if set, replaces [time.Now].
	Clock func() time.Time
	// NewLog is as in [store.Config].
	NewLog func(*engine.Engine, store.Apply) store.Log
}

// A Node is an open directory, ready to run commands.
type Node struct {
	Engine *engine.Engine
	// Oracle is nil in a cluster. Now returns a new timestamp, there too.
	Oracle *tso.Oracle
	Now    func(context.Context) (tso.Timestamp, error)
	Store  *store.Store
	Holds  *gc.Holds
	// GC is nil until StartGC.
	GC *gc.Collector
	// LastActive is about when the directory was last open for writing, or zero.
	LastActive tso.Timestamp

	cfg Config
}

// The shares of the memory limit, in 64ths. What is on the Go heap counts twice,
// for the garbage that the collector allows beside it.
const (
	memEngineShare = 28
	lockTableShare = 1 // each of two
	txnBufferShare = 1 // each of two: one filling, one being flushed
)

// DefaultMemoryLimit and MinMemoryLimit are in bytes.
const (
	DefaultMemoryLimit = 1 << 30
	MinMemoryLimit     = 8 << 20
)

// CheckMemoryLimit returns a limit as given by a user, with zero made the default.
func CheckMemoryLimit(limit int64) (int64, error) {
	if limit != 0 && limit < MinMemoryLimit {
		return 0, fmt.Errorf("memory limit of %d bytes is below the minimum of %d", limit, MinMemoryLimit)
	}
	return cmp.Or(limit, DefaultMemoryLimit), nil
}

func share(limit, n int64) int64 { return limit / 64 * n }

// TxnLimits returns what one transaction may keep in memory under a memory limit.
func TxnLimits(limit int64) txn.Limits {
	buffer := int(min(share(limit, txnBufferShare), 64<<20))
	return txn.Limits{Buffer: buffer, Reads: buffer, Pinned: max(4*buffer, 32<<20)}
}

// OpenEngine opens or creates a node's directory.
func OpenEngine(cfg Config) (*engine.Engine, error) {
	return engine.Open(engine.Config{
		Dir: cfg.Dir, FS: cfg.FS, ReadOnly: cfg.ReadOnly, Memory: share(cfg.MemoryLimit, pebbleShare), Logger: cfg.Logger,
	})
}

// Open opens or creates the lone node in a directory.
func Open(cfg Config) (*Node, error) {
	if cfg.marked() {
		return nil, ErrMember
	}
	e, err := OpenEngine(cfg)
	if err != nil {
		return nil, err
	}
	return Start(e, cfg)
}

func newNode(e *engine.Engine, cfg Config) *Node {
	if cfg.Clock == nil {
		cfg.Clock = time.Now
	}
	return &Node{Engine: e, cfg: cfg}
}

// Start builds a lone node over an engine, which it closes if it fails.
func Start(e *engine.Engine, cfg Config) (*Node, error) {
	n := newNode(e, cfg)
	member, err := e.MemberRecords().Record(MemberRecord)
	if member != nil {
		err = ErrMember
	}
	if err == nil {
		err = n.start(&n.cfg)
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return n, nil
}

func (n *Node) start(cfg *Config) error {
	saved, err := n.Engine.Setting(engine.TimestampLimit)
	if err != nil {
		return err
	}
	save := func(limit tso.Timestamp) error { return n.Engine.SetSetting(engine.TimestampLimit, uint64(limit)) }
	if cfg.ReadOnly {
		// Nothing commits, so no later oracle needs to know of these timestamps.
		save = func(tso.Timestamp) error { return nil }
	}
	n.LastActive = tso.Timestamp(saved)
	n.Oracle = tso.NewOracle(n.LastActive, save, cfg.Clock)
	n.Now = func(context.Context) (tso.Timestamp, error) { return n.Oracle.Next() }
	now := n.Oracle.Next
	if cfg.ReadOnly {
		// History ages only while it can be added to.
		now = func() (tso.Timestamp, error) { return n.LastActive, nil }
	}
	retention, err := n.Engine.Setting(engine.Retention)
	if err != nil {
		return err
	}
	if n.Holds, err = gc.LoadHolds(n.Engine.Records, cmp.Or(cfg.Retention, time.Duration(retention), cfg.UsualRetention), now); err != nil {
		return err
	}
	return n.openStore()
}

func (n *Node) openStore() (err error) {
	cfg := &n.cfg
	n.Store, err = store.Open(store.Config{
		Engine: n.Engine, Oracle: n.Oracle, NewLog: cfg.NewLog,
		Memory: share(cfg.MemoryLimit, memEngineShare), LockMemory: share(cfg.MemoryLimit, lockTableShare),
	})
	if err == nil {
		n.Store.RaiseSafePoint(n.Holds.SafePoint())
	}
	return err
}

// StartGC starts collecting garbage on a lone node. resolve is as in [gc.Config].
func (n *Node) StartGC(resolve func(context.Context, tso.Timestamp) error) {
	n.startGC(gc.Config{Resolve: resolve})
}

func (n *Node) startGC(cfg gc.Config) {
	cfg.Engine, cfg.Store, cfg.Holds = n.Engine, n.Store, n.Holds
	cfg.Memory, cfg.Logger = int(share(n.cfg.MemoryLimit, 1)/2), cmp.Or(n.cfg.Logger, slog.New(slog.DiscardHandler))
	n.GC = gc.Start(cfg)
}

// Metrics returns the node's measurements.
func (n *Node) Metrics() metrics.Snapshot {
	m := metrics.Snapshot{Store: n.Store.Metrics(), Disk: n.Engine.Metrics()}
	if n.GC != nil {
		m.GC = n.GC.Metrics(n.cfg.Clock())
	}
	return m
}

// Close finishes the writes under way and frees the directory. It must be called once.
func (n *Node) Close() error {
	if n.GC != nil {
		n.GC.Stop()
	}
	err := n.Store.Close()
	if n.Oracle != nil {
		err = cmp.Or(err, n.Oracle.Close())
	}
	return cmp.Or(err, n.Engine.Close())
}
