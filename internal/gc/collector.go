// Package gc removes the versions that nobody can read any more, and gives their
// space back.
//
// A round raises the safe point and stores it, resolves the locks below it, and
// then collects the keys that the engine's journal lists up to it. So the work
// follows the writes, and an idle store is left alone. When the journal is long
// beside the data, one sweep of the data is cheaper than a seek for each key.
//
// # Invariants
//
//   - The safe point never falls, and never passes a [Pin] or a named hold.
//   - Nothing is collected above the safe point that is on disk.
//   - A journal entry is removed only after its keys are collected, so a round
//     can stop anywhere.
package gc

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv/internal/arena"
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/metrics"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

// Config is what a collector works with.
type Config struct {
	Engine *engine.Engine
	Store  *store.Store
	Holds  *Holds
	// Resolve, on a lone node, settles every lock that started at or below a timestamp.
	Resolve func(context.Context, tso.Timestamp) error
	// Cluster is nil on a lone node.
	Cluster Cluster
	// Memory bounds the keys that are sorted at once, in bytes.
	Memory int
	Logger *slog.Logger
}

// A Cluster is what collection needs from the other nodes. Each collects its own
// replicas, so garbage costs no replication, and none is missed when a leader changes.
type Cluster interface {
	// Permit has the holds follow a horizon that is resolved up to atLeast, if one can be had.
	Permit(ctx context.Context, atLeast tso.Timestamp) error
	// Settled runs a step while the node has no half of a key's history.
	Settled(ctx context.Context, step func() error) error
}

// A Collector is safe for concurrent use.
type Collector struct {
	Config
	stopped context.Context
	stop    context.CancelCauseFunc
	loop    sync.WaitGroup

	// turn is held for a round, and guards what follows it.
	turn chan struct{}
	// unreclaimed counts the records removed since the files were last looked at.
	unreclaimed int64
	looked      time.Time

	hurried          atomic.Int32 // callers waiting in Collect
	visited, removed atomic.Int64
	compacting       atomic.Bool
}

// Start returns a collector that runs by itself until it is stopped.
func Start(cfg Config) *Collector {
	c := &Collector{Config: cfg, turn: make(chan struct{}, 1)}
	c.stopped, c.stop = context.WithCancelCause(context.Background())
	c.loop.Go(c.run)
	return c
}

// Stop ends any round, and waits for it.
func (c *Collector) Stop() {
	c.stop(errs.ErrClosed)
	c.loop.Wait()
	c.turn <- struct{}{} // for good
}

// Stats count a collector's work since it started.
type Stats struct {
	store.Harvest
	Compacting bool
}

// Stats may be called during a round, to follow it.
func (c *Collector) Stats() Stats {
	return Stats{store.Harvest{Visited: c.visited.Load(), Removed: c.removed.Load()}, c.compacting.Load()}
}

// Metrics returns how far collection is behind at a time. A journal that cannot
// be read shows no lag; the rounds report that.
func (c *Collector) Metrics(now time.Time) metrics.GC {
	oldest, err := c.oldestWrite()
	if err != nil || oldest == 0 {
		return metrics.GC{}
	}
	lag := c.Holds.overdue(oldest, tso.At(now))
	return metrics.GC{Lag: lag, Held: min(lag, time.Duration(c.Holds.held.Load()))}
}

// oldestWrite returns the stamp of the journal's first entry, or zero.
func (c *Collector) oldestWrite() (oldest tso.Timestamp, err error) {
	err = c.Engine.ReadJournal(0, tso.Max, func(stamp tso.Timestamp, _ [][]byte) bool {
		oldest = stamp
		return false
	})
	return oldest, err
}

// Interval is often enough that garbage outlives the retention by only a fraction of it.
func Interval(retention time.Duration) time.Duration {
	return min(max(retention/4, time.Second), time.Minute)
}

func (c *Collector) run() {
	// The first round comes soon, for a program that is never open for long.
	for wait := time.Second; sleep(c.stopped, wait) == nil; wait = Interval(c.Holds.Retention()) {
		if err := c.inTurn(c.stopped, c.background); err != nil && c.stopped.Err() == nil {
			c.Logger.Error("garbage collection failed", "error", err)
		}
	}
}

func (c *Collector) inTurn(ctx context.Context, round func(context.Context) error) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
		return round(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Collector) background(ctx context.Context) error {
	commands, before := c.Store.Commands(), c.unreclaimed
	if err := c.collect(ctx, false); err != nil || c.unreclaimed == 0 || c.Store.Commands() != commands {
		return err // under writes, Pebble's own compactions get to the garbage
	}
	// Looking takes a flush, so while garbage trickles in, look only now and then.
	if c.unreclaimed > before && time.Since(c.looked) < time.Minute {
		return nil
	}
	worthIt, err := c.Engine.WorthCompacting(ctx)
	if c.looked, c.unreclaimed = time.Now(), 0; err != nil || !worthIt {
		return err
	}
	return c.compact(ctx)
}

// Collect does all the collection that is possible now, and compacts.
func (c *Collector) Collect(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.stopped, func() { cancel(errs.ErrClosed) })()
	c.hurried.Add(1)
	defer c.hurried.Add(-1)
	err := c.inTurn(ctx, func(ctx context.Context) error {
		if err := c.collect(ctx, true); err != nil {
			return err
		}
		return c.compact(ctx)
	})
	if errors.Is(err, context.Canceled) && c.stopped.Err() != nil {
		return errs.ErrClosed
	}
	return err
}

func (c *Collector) compact(ctx context.Context) error {
	c.compacting.Store(true)
	defer c.compacting.Store(false)
	return c.Engine.Compact(ctx)
}

// collect is one round. Unless forced, it moves the safe point only if that
// lets something go.
func (c *Collector) collect(ctx context.Context, force bool) error {
	oldest, err := c.oldestWrite()
	if err = cmp.Or(err, ctx.Err()); err != nil || oldest == 0 && !force {
		return err
	}
	atLeast := oldest + 1
	if force {
		atLeast = 0
	}
	if c.Cluster != nil {
		if err := c.Cluster.Permit(ctx, atLeast); err != nil {
			return err
		}
	}
	safePoint, err := c.Holds.Advance(atLeast)
	if err != nil || safePoint < max(atLeast, 1) {
		return err
	}
	c.Store.RaiseSafePoint(safePoint)
	// A transaction that started at the safe point may still write, and its
	// Rollback record, which lies there too, must stay to refuse it.
	upTo := safePoint - 1
	if c.Cluster == nil {
		if err := c.Resolve(ctx, upTo); err != nil {
			return err
		}
	}
	r := round{Collector: c, ctx: ctx, safePoint: upTo, pacer: pacer{began: time.Now(), behind: upTo.Time().Sub(cmp.Or(oldest, upTo).Time())}}
	return r.run()
}

// A round collects at one safe point.
type round struct {
	*Collector
	ctx       context.Context
	safePoint tso.Timestamp
	pacer     pacer
}

// sweepBytes is about how much of the write family can be swept in the time that
// one key takes to seek.
const sweepBytes = 2 << 10

func (r *round) run() error {
	size, err := r.Engine.FamilyUsage(codec.FamilyWrite, span.Span{})
	if err != nil {
		return err
	}
	// Only what is journalled by now is sure to be seen by the sweep.
	var last tso.Timestamp
	var keys int64
	err = r.Engine.ReadJournal(0, r.safePoint, func(stamp tso.Timestamp, listed [][]byte) bool {
		last, keys = stamp, keys+int64(len(listed))
		return r.ctx.Err() == nil
	})
	switch {
	case err != nil || last == 0:
		return err
	case keys > max(size/sweepBytes, 1024):
		return r.sweep(last)
	}
	for done := tso.Timestamp(0); done < last && err == nil; {
		done, err = r.visitListed(done, last)
	}
	return err
}

func (r *round) sweep(upTo tso.Timestamp) error {
	for rest := (span.Span{}); !rest.Empty(); {
		err := r.step(func() (h store.Harvest, err error) {
			rest, h, err = r.Store.CollectSpan(rest, r.safePoint)
			return h, err
		})
		if err != nil {
			return err
		}
	}
	return r.Engine.TrimJournal(upTo)
}

// visitListed collects the keys of as many entries as fit in memory, and returns
// the last one's stamp.
func (r *round) visitListed(after, upTo tso.Timestamp) (done tso.Timestamp, err error) {
	const keyOverhead = 48
	var keys [][]byte
	var copies arena.Arena
	err = r.Engine.ReadJournal(after, upTo, func(stamp tso.Timestamp, listed [][]byte) bool {
		for _, key := range listed {
			keys = append(keys, copies.Clone(key))
		}
		done = stamp
		return copies.Used()+keyOverhead*len(keys) < r.Memory
	})
	slices.SortFunc(keys, bytes.Compare)
	for keys = slices.CompactFunc(keys, bytes.Equal); len(keys) > 0 && err == nil; {
		err = r.step(func() (h store.Harvest, err error) {
			keys, h, err = r.Store.CollectKeys(keys, r.safePoint)
			return h, err
		})
	}
	if err != nil {
		return done, err
	}
	return done, r.Engine.TrimJournal(done)
}

func (r *round) step(work func() (store.Harvest, error)) error {
	commands, start := r.Store.Commands(), time.Now()
	var h store.Harvest
	run := func() (err error) {
		h, err = work()
		return err
	}
	var err error
	if r.Cluster != nil {
		err = r.Cluster.Settled(r.ctx, run)
	} else {
		err = run()
	}
	r.visited.Add(h.Visited)
	r.removed.Add(h.Removed)
	if r.unreclaimed += h.Removed; err != nil {
		return err
	}
	return sleep(r.ctx, r.pacer.rest(time.Since(start), r.Store.Commands() != commands, r.hurried.Load() > 0))
}
