package engine

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/errs"
)

var errReadOnly = fmt.Errorf("database is %w", errs.ErrReadOnly)

// Admit refuses, while refusal is still harmless, a write that could not be
// carried out. adds is how many bytes of new user data the write brings. One
// that adds none passes while the disk works at all, so that a full disk can be
// cleared and a transaction can give back its locks.
func (e *Engine) Admit(adds int) error {
	if e.readOnly {
		return errReadOnly
	}
	if err := e.Err(); err != nil || adds == 0 {
		return err
	}
	err := e.takeRoom(adds)
	if err != nil {
		e.meter.refused.Add(1)
	}
	return err
}

func (e *Engine) takeRoom(adds int) error {
	if cause := e.backlog.failure.Load(); cause != nil && e.backlogged() {
		return fmt.Errorf("writes are stopped because compactions fail: %w", e.classify(*cause))
	}
	return e.space.take(uint64(adds))
}

// A spaceGuard keeps enough of the disk free for flushes and compactions.
type spaceGuard struct {
	fs      vfs.FS
	dir     string
	reserve uint64

	mu       sync.Mutex
	measured time.Time
	credit   uint64 // bytes that may be added before the next measurement
}

const spaceCheckInterval = 100 * time.Millisecond

func (g *spaceGuard) take(n uint64) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if n <= g.credit && time.Since(g.measured) < spaceCheckInterval {
		g.credit -= n
		return nil
	}
	g.measured, g.credit = time.Now(), g.reserve/16
	// A file system that cannot say how full it is reports that by failing a write.
	if usage, err := g.fs.GetDiskUsage(g.dir); err == nil && usage.AvailBytes < g.reserve+n {
		g.credit = 0
		return fmt.Errorf("%w: %d bytes are free and %d are kept in reserve; deletes still work",
			errs.ErrDiskFull, usage.AvailBytes, g.reserve)
	}
	return nil
}

// A backlog tracks whether compactions have fallen behind. Pebble would stall
// writers by itself, but forever if compactions are failing, and could then not
// be closed. So they wait outside it.
type backlog struct {
	stale      atomic.Bool
	behind     atomic.Bool
	lastFailed atomic.Bool
	// failure is that of the last compaction, or of any that met damage: Pebble
	// then compacts around the damage, and its successes say nothing of level 0.
	failure atomic.Pointer[error]
}

// Level 0 is compacted once some key is in half of l0Threshold tables, which
// Pebble calls a fill factor of one. Writers wait at maxFill.
//
// The count of sublevels will not do. Tables that each overlap only the next
// make any number of them, and Pebble rightly sees nothing to compact.
const (
	l0Threshold = 12
	maxFill     = 4
)

func (b *backlog) compacted(err error) {
	failed := err != nil && !errors.Is(err, pebble.ErrCancelledCompaction)
	b.lastFailed.Store(failed)
	switch last := b.failure.Load(); {
	case last != nil && pebble.IsCorruptionError(*last):
	case failed:
		b.failure.Store(&err)
	case err == nil:
		b.failure.Store(nil)
	}
	b.stale.Store(true)
}

func (e *Engine) backlogged() bool {
	if e.backlog.stale.Swap(false) && e.enter() == nil {
		e.backlog.behind.Store(e.db.Metrics().Levels[0].FillFactor >= maxFill)
		e.inUse.RUnlock()
	}
	return e.backlog.behind.Load()
}

// AwaitCompactions holds a writer back while compactions are far behind.
func (e *Engine) AwaitCompactions() {
	if !e.backlogged() {
		return
	}
	e.meter.stalled.Start()
	defer e.meter.stalled.Stop()
	for e.backlogged() && e.backlog.failure.Load() == nil && e.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
}
