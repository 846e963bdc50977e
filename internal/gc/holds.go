package gc

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

// Holds works out the safe point: now, less the retention, or the oldest
// timestamp that someone still needs. It is safe for concurrent use.
type Holds struct {
	Pins

	records   engine.Records
	retention atomic.Int64
	// now is the time that history ages by.
	now func() (tso.Timestamp, error)

	// These change under mu. They can be read without, since mu is held across writes.
	safePoint atomic.Uint64
	// held is how far beyond the retention history was kept, when that was last worked out.
	held atomic.Int64

	mu sync.Mutex
	// requested is how far a client that runs its own GC has asked for.
	requested tso.Timestamp
	named     map[string]namedHold
	// horizon, on a node of a cluster, takes the place of the retention and the named holds.
	horizon *Horizon

	storing sync.Mutex
	stored  atomic.Uint64 // the safe point on disk
}

// A Horizon is a cluster's word on history, for one of its nodes.
type Horizon struct {
	// Oldest is where history ends, and SafePoint how far some node may have collected.
	Oldest, SafePoint tso.Timestamp
	// Resolved is a safe point below which no lock is left anywhere.
	Resolved  tso.Timestamp
	Retention time.Duration
}

// Follow has the safe point go no further than a cluster allows.
func (h *Holds) Follow(horizon Horizon) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.horizon = &horizon; horizon.Retention > 0 {
		h.retention.Store(int64(horizon.Retention))
	}
}

type namedHold struct{ ts, expires tso.Timestamp }

// EnterAt returns a pin at a past timestamp, or errs.ErrSnapshotTooOld.
func (h *Holds) EnterAt(ctx context.Context, ts tso.Timestamp) (*Pin, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.checkLocked(ts); err != nil {
		return nil, err
	}
	return h.At(ctx, ts), nil
}

// EnterOldest returns a pin at the oldest timestamp that can still be read.
func (h *Holds) EnterOldest(ctx context.Context) (*Pin, tso.Timestamp, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	oldest, err := h.oldestLocked()
	if err != nil {
		return nil, 0, err
	}
	return h.At(ctx, oldest), oldest, nil
}

// oldestLocked returns where the safe point could be now. It reads the clock
// first, so a transaction that it does not see starts above the result.
func (h *Holds) oldestLocked() (tso.Timestamp, error) {
	now, err := h.now()
	if err != nil {
		return 0, err
	}
	oldest := max(now.Sub(h.Retention()), h.requested)
	if h.horizon != nil {
		oldest = h.horizon.Oldest
	}
	oldest = h.Oldest(oldest)
	for _, hold := range h.named {
		if hold.expires > now {
			oldest = min(oldest, hold.ts)
		}
	}
	oldest = max(oldest, h.SafePoint())
	h.held.Store(int64(h.overdue(oldest, now)))
	return oldest, nil
}

// overdue returns for how long ts has been older than the retention.
func (h *Holds) overdue(ts, now tso.Timestamp) time.Duration {
	return max(now.Sub(h.Retention()).Time().Sub(ts.Time()), 0)
}

func (h *Holds) checkLocked(ts tso.Timestamp) error {
	// The usual case needs no look at who holds what.
	if now, err := h.now(); err != nil || ts >= max(now.Sub(h.Retention()), h.requested, h.SafePoint()) {
		return err
	}
	oldest, err := h.oldestLocked()
	if err == nil && ts < oldest {
		return fmt.Errorf("%w: %s is before %s, where history ends (the retention is %v)", errs.ErrSnapshotTooOld,
			ts.Time().Format(time.RFC3339), oldest.Time().Format(time.RFC3339), h.Retention())
	}
	return err
}

// Advance raises the safe point as far as it can go, if that reaches atLeast, and
// returns it once it is stored.
func (h *Holds) Advance(atLeast tso.Timestamp) (tso.Timestamp, error) {
	h.storing.Lock()
	defer h.storing.Unlock()
	safePoint, err := h.raise(atLeast)
	if err == nil && safePoint > h.Stored() {
		if err = h.records.SetSetting(engine.SafePoint, uint64(safePoint)); err == nil {
			h.stored.Store(uint64(safePoint))
		}
	}
	return h.Stored(), err
}

// Stored returns the safe point that is durable.
func (h *Holds) Stored() tso.Timestamp { return tso.Timestamp(h.stored.Load()) }

func (h *Holds) raise(atLeast tso.Timestamp) (tso.Timestamp, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	oldest, err := h.oldestLocked()
	if h.horizon != nil {
		oldest = max(min(oldest, h.horizon.Resolved), h.SafePoint())
	}
	if err == nil && oldest >= atLeast {
		h.safePoint.Store(uint64(oldest))
	}
	return h.SafePoint(), err
}

// Limit returns the lowest of ts and all that is held, or where history already
// ends if that is later.
func (h *Holds) Limit(ts tso.Timestamp) (tso.Timestamp, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer func(before tso.Timestamp) { h.requested = before }(h.requested)
	h.requested = max(h.requested, ts)
	return h.oldestLocked()
}

// Request lets history below ts go, whatever the retention.
func (h *Holds) Request(ts tso.Timestamp) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requested = max(h.requested, ts)
}

// SafePoint returns the timestamp below which history may have been collected.
func (h *Holds) SafePoint() tso.Timestamp {
	return tso.Timestamp(h.safePoint.Load())
}

// Retention returns how long history stays readable.
func (h *Holds) Retention() time.Duration { return time.Duration(h.retention.Load()) }

const (
	holdPrefix  = "hold/"
	maxHoldName = 256
	// maxHolds is far more than a server has clients, each of which may keep one.
	maxHolds = 16 << 10
)

// Hold keeps history at ts readable for a while, across restarts. It replaces
// any hold of the same name.
func (h *Holds) Hold(name string, ts tso.Timestamp, ttl time.Duration) error {
	if name == "" || len(name) > maxHoldName {
		return fmt.Errorf("the name of a hold must have 1 to %d bytes", maxHoldName)
	}
	if ttl <= 0 {
		return errors.New("the time to live of a hold must be positive")
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	now, err := h.now()
	if err != nil {
		return err
	}
	if err := h.checkLocked(ts); err != nil {
		return err
	}
	for name, hold := range h.named {
		if hold.expires <= now {
			if err := h.dropLocked(name); err != nil {
				return err
			}
		}
	}
	if _, replaces := h.named[name]; !replaces && len(h.named) >= maxHolds {
		return fmt.Errorf("number of holds %w: the limit is %d", errs.ErrTooLarge, maxHolds)
	}
	hold := namedHold{ts, now.Add(ttl)}
	record := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(hold.ts)), uint64(hold.expires))
	if err := h.records.SetLocal(holdPrefix+name, record); err != nil {
		return err
	}
	h.named[name] = hold
	return nil
}

// Drop removes a named hold, if there is one.
func (h *Holds) Drop(name string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.dropLocked(name)
}

func (h *Holds) dropLocked(name string) error {
	err := h.records.SetLocal(holdPrefix+name, nil)
	if err == nil {
		delete(h.named, name)
	}
	return err
}

// DefaultRetention is that of a new directory.
const DefaultRetention = 10 * time.Minute

// LoadHolds reads the stored safe point, holds and retention. A retention other
// than zero replaces the stored one, for good unless the engine is read-only.
func LoadHolds(e engine.Records, retention time.Duration, now func() (tso.Timestamp, error)) (*Holds, error) {
	safePoint, errPoint := e.Setting(engine.SafePoint)
	stored, errRetention := e.Setting(engine.Retention)
	records, errHolds := e.Locals(holdPrefix)
	if err := errors.Join(errPoint, errRetention, errHolds); err != nil {
		return nil, err
	}
	h := &Holds{records: e, now: now, named: map[string]namedHold{}}
	h.stored.Store(safePoint)
	h.retention.Store(int64(cmp.Or(retention, time.Duration(stored), DefaultRetention)))
	h.safePoint.Store(safePoint)
	for name, record := range records {
		if len(record) != 16 {
			return nil, fmt.Errorf("%w: hold %q is %x", errs.ErrCorrupt, name, record)
		}
		h.named[name] = namedHold{tso.Timestamp(binary.BigEndian.Uint64(record)), tso.Timestamp(binary.BigEndian.Uint64(record[8:]))}
	}
	if e.ReadOnly() || retention == 0 || retention == time.Duration(stored) {
		return h, nil
	}
	return h, h.SetRetention(retention)
}

// SetRetention replaces the stored retention.
func (h *Holds) SetRetention(retention time.Duration) error {
	h.retention.Store(int64(retention))
	return h.records.SetSetting(engine.Retention, uint64(retention))
}
