// Package store runs the commands of package mvcc concurrently, on one node.
//
// A write command takes the latches of its keys, decides from a view of the
// data, and submits its modifications to a [Log]. Between being ordered and
// being applied they are a flight, which later commands can see. Applying feeds
// the two things that keep reads off the disk: the mirror of the lock family,
// and the in-memory engine.
//
// # Invariants
//
//   - A commit timestamp that the store works out exceeds the timestamp of every
//     read that did not wait for the commit. See [flights].
//   - No answer rests on a write that a power cut could undo, unless the caller
//     asked for a provisional one.
//   - Data moves from flight to disk to memory, and leaves the flight last; a
//     lookup tries the flight first, so it cannot miss a write on the move.
package store

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/latch"
	"github.com/perkv/perkv/internal/lockwait"
	"github.com/perkv/perkv/internal/memengine"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// Config is what a store is built from. It closes neither engine nor oracle.
type Config struct {
	Engine *engine.Engine
	// Oracle is nil in a cluster. There, [Store.Advance] must come before any command.
	Oracle *tso.Oracle
	// Memory is the budget of the in-memory engine, and LockMemory that of each
	// of the two lock tables, in bytes.
	Memory, LockMemory int64
	// NewLog, if set, replaces [NewLocalLog].
	NewLog func(*engine.Engine, Apply) Log
}

// A Store is safe for concurrent use.
type Store struct {
	engine *engine.Engine
	oracle *tso.Oracle
	log    Log

	latches   latch.Table
	flights   flights
	mem       *memengine.Engine
	mirror    mirror
	reserved  reservations
	waits     *lockwait.Table[*lockWait]
	overtaken overtaken
	gate      atomic.Pointer[gate]
	gating    sync.Mutex

	// applied counts calls to apply, so that a view knows when its disk snapshot is behind.
	applied  atomic.Uint64
	applying sync.Mutex
	views    sync.Pool

	safePoint atomic.Uint64
	// collecting is the safe point of the latest step of collection.
	collecting atomic.Uint64
	commands   atomic.Uint64
	meter      meter

	stopped context.Context
	stop    context.CancelCauseFunc
}

// Open builds a store over an engine.
func Open(cfg Config) (*Store, error) {
	s := &Store{engine: cfg.Engine, oracle: cfg.Oracle, mem: memengine.New(cfg.Memory)}
	s.stopped, s.stop = context.WithCancelCause(cfg.Engine.Healthy())
	s.waits = lockwait.New(func(w *waiter, err error) {
		s.meter.deadlocks.Add(1)
		w.Request.answer <- lockAnswer{err: err}
	})
	s.reserved.budget = cfg.LockMemory
	s.mirror.init(cfg.Engine, cfg.LockMemory)
	if cfg.Oracle != nil {
		now, err := cfg.Oracle.Next()
		if err != nil {
			return nil, err
		}
		s.Advance(now)
	}
	if err := s.mirror.reload(span.Span{}); err != nil {
		return nil, err
	}
	if cfg.NewLog == nil {
		cfg.NewLog = NewLocalLog
	}
	s.log = cfg.NewLog(cfg.Engine, s.apply)
	return s, nil
}

// Err returns why the store no longer serves, or nil.
func (s *Store) Err() error {
	if s.stopped.Err() != nil {
		return context.Cause(s.stopped)
	}
	return s.engine.Err()
}

// Close waits for the writes already ordered. Everything else fails.
func (s *Store) Close() error {
	s.stop(errs.ErrClosed)
	s.log.Close()
	return s.mem.Close()
}

// Timestamp returns a new timestamp from the oracle.
func (s *Store) Timestamp(context.Context) (tso.Timestamp, error) { return s.oracle.Next() }

// Commands returns how many commands have written so far.
func (s *Store) Commands() uint64 { return s.commands.Load() }

// Memory returns how the in-memory engine's share is spent.
func (s *Store) Memory() memengine.Usage { return s.mem.Usage() }

func (s *Store) apply(lists [][]codec.Mod) {
	s.applying.Lock()
	defer s.applying.Unlock()
	s.applied.Add(1)
	// Versions first: whoever finds a lock gone must find what replaced it.
	for _, mods := range lists {
		s.mem.Apply(mods)
	}
	if err := s.mirror.apply(lists); err != nil {
		s.stop(err)
	}
}

// Advance gives the store a new timestamp, after reads and writes that it knows
// nothing of: from before a restart, or on another node. All were below it.
func (s *Store) Advance(now tso.Timestamp) {
	s.applying.Lock()
	defer s.applying.Unlock()
	s.flights.observe(now)
	s.mem.Advance(now)
}

// Reload drops what the store remembers of a span, after its data has changed on
// disk by another way than the log. New records need an Advance too.
func (s *Store) Reload(in span.Span) error {
	s.Forget(in)
	s.applying.Lock()
	defer s.applying.Unlock()
	s.applied.Add(1)
	s.mem.Invalidate(in)
	err := s.mirror.reload(in)
	if err != nil {
		s.stop(err)
	}
	return err
}

// Sync returns once every write ordered so far is durable.
func (s *Store) Sync() error {
	f := newFlight()
	if err := s.submit(f, Proposal{}); err != nil {
		return err
	}
	return f.wait()
}

// submit hands a flight's modifications to the log, which decides the flight.
func (s *Store) submit(f *flight, p Proposal) error {
	f.load(p.Mods)
	f.proposal = p
	f.proposal.Done = func(err error) {
		if isUndetermined(err) {
			// Nobody may act on these keys again, whichever way the write went.
			s.stop(errs.Determined(err))
		}
		s.flights.land(f, err)
	}
	if err := s.log.Submit(&f.proposal); err != nil {
		s.flights.abort(f)
		return err
	}
	f.order()
	return nil
}

// isUndetermined reports whether the store itself is left in doubt.
func isUndetermined(err error) bool {
	return errors.Is(err, errs.ErrUndetermined) && !errors.Is(err, ErrAbandoned)
}
