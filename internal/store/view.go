package store

import (
	"bytes"
	"fmt"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/latch"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/tso"
)

// A purpose says which of the store's layers a view consults.
type purpose uint8

const (
	// forPoints tries flights, then memory, then the disk as it is at that moment.
	forPoints purpose = iota
	// forCommand is forPoints under latches. It sees the locks kept in memory too.
	forCommand
	// forRanges reads pages in memory and one snapshot of the disk, once flights in the range have landed.
	forRanges
)

// A view is the [mvcc.RangeSnapshot] that a command or a read is given.
type view struct {
	store   *Store
	purpose purpose
	// wantValues makes lookups fetch long values, and bring their keys into memory.
	wantValues bool
	// everyRecord makes scans show Lock and Rollback records too.
	everyRecord bool
	locks       *lockState
	disk        engine.Snapshot
	diskAsOf    uint64 // Store.applied when disk was taken
	// restsOn lists the flights that were read through.
	restsOn []*flight

	// What the view has cost, and where that is counted.
	usedDisk         bool
	lookups, skipped int
	stripe           *stripe

	// Working space, which is pooled with the view.
	read    mvcc.Read
	query   codec.Query
	version codec.Version
	held    latch.Held
}

func (s *Store) view(p purpose) *view {
	v, _ := s.views.Get().(*view)
	if v == nil {
		v = &view{store: s, disk: s.engine.Snapshot(), stripe: s.meter.stripe()}
	}
	v.purpose, v.wantValues, v.everyRecord, v.locks = p, false, false, s.mirror.current.Load()
	v.usedDisk, v.lookups, v.skipped = false, 0, 0
	return v
}

func (v *view) release() {
	v.disk.Release()
	clear(v.restsOn)
	v.restsOn = v.restsOn[:0]
	v.store.views.Put(v)
}

// awaitAll waits until flights that were read through are durable.
func awaitAll(flights []*flight) error {
	for _, f := range flights {
		if err := f.wait(); err != nil {
			return errs.Determined(err)
		}
	}
	return nil
}

func (v *view) snapshot() *engine.Snapshot {
	if applied := v.store.applied.Load(); applied != v.diskAsOf && v.purpose != forRanges {
		v.disk.Release()
		v.diskAsOf = applied
	}
	v.usedDisk = true
	return &v.disk
}

func (v *view) Lock(key []byte) (*codec.LockEntry, error) {
	if v.purpose == forCommand {
		if entry := v.store.reserved.get(key); entry != nil {
			return entry, nil
		}
	}
	if entry := v.locks.get(key); entry != nil || !v.locks.mayHaveSpilled(key) {
		return entry, nil
	}
	record, found, err := v.snapshot().Get(codec.FamilyLock, key, 0)
	if !found {
		return nil, err
	}
	return decodeEntry(key, record)
}

// trustsMemory is false where a lock may be seen to leave the disk before its
// commit has reached the in-memory engine. Latches rule that out.
func (v *view) trustsMemory(key []byte) bool {
	return v.purpose == forCommand || v.purpose == forPoints && !v.locks.mayHaveSpilled(key)
}

func (v *view) MaybeWritten(key []byte, ts tso.Timestamp) bool {
	if c := v.store.flights.find(key, tso.Max); c != nil && c.record().TS >= ts {
		return true
	}
	return !v.trustsMemory(key) || v.store.mem.MaybeWritten(key, ts)
}

func (v *view) Version(key []byte, ts tso.Timestamp, out *codec.Version) error {
	if v.lookups++; v.purpose != forRanges {
		if c := v.store.flights.find(key, ts); c != nil {
			return v.readThrough(c, out)
		}
	}
	if !v.trustsMemory(key) {
		_, err := v.seek(key, ts, out)
		return err
	}
	hit, ticket, err := v.store.mem.Version(key, ts, v.wantValues, out)
	if hit || ticket == 0 && v.pagesWillDo(ts) && v.store.mem.Visible(key, ts, out) {
		return err
	}
	if ticket != 0 && v.wantValues {
		record, err := v.seek(key, tso.Max, out)
		if err != nil {
			return err
		}
		if out.CommitTS <= ts {
			if out.HasLongValue() && out.Fence == 0 { // under a fence, the value may have been collected
				if out.Long, err = v.Value(key, out.StartTS); err != nil {
					return err
				}
			}
			v.store.mem.Fill(ticket, key, out.CommitTS, record, out.Long)
			return nil
		}
	}
	_, err = v.seek(key, ts, out)
	return err
}

// pagesWillDo reports whether a lookup is after a value alone. See [view.Versions].
func (v *view) pagesWillDo(ts tso.Timestamp) bool {
	return v.purpose == forPoints && v.wantValues && ts != tso.Max
}

func (v *view) readThrough(c *claim, out *codec.Version) error {
	if n := len(v.restsOn); n == 0 || v.restsOn[n-1] != c.flight {
		v.restsOn = append(v.restsOn, c.flight)
	}
	m := c.record()
	out.CommitTS, out.Long = m.TS, bytes.Clone(codec.LongValue(c.flight.proposal.Mods, int(c.mod)))
	return out.Decode(bytes.Clone(m.Value))
}

// seek is Version on disk. It also returns the record that out points into.
func (v *view) seek(key []byte, ts tso.Timestamp, out *codec.Version) ([]byte, error) {
	commitTS, record, found, err := v.snapshot().Seek(codec.FamilyWrite, key, ts)
	if !found {
		*out = codec.Version{}
		return nil, err
	}
	record = bytes.Clone(record)
	return record, decodeVersion(key, commitTS, record, out)
}

func decodeVersion(key []byte, commitTS tso.Timestamp, record []byte, out *codec.Version) error {
	out.CommitTS, out.Long = commitTS, nil
	if err := out.Decode(record); err != nil {
		return fmt.Errorf("key %q at %d: %w", key, commitTS, err)
	}
	return nil
}

func (v *view) Value(key []byte, startTS tso.Timestamp) ([]byte, error) {
	value, found, err := v.snapshot().Get(codec.FamilyDefault, key, startTS)
	if err == nil && !found {
		err = missingValue(key, startTS)
	}
	if err != nil {
		return nil, err
	}
	return bytes.Clone(value), nil
}

func missingValue(key []byte, startTS tso.Timestamp) error {
	return fmt.Errorf("key %q: %w: the value written by transaction %d is missing", key, errs.ErrCorrupt, startTS)
}
