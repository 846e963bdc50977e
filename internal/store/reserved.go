package store

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
)

// reservations holds pessimistic locks in memory alone, so that taking one
// costs no sync. Losing them can abort a transaction but not lose an update:
// the prewrite notices. Readers never look here, since such locks block none.
//
// A key that is here has no stored lock, and changes only under its latch.
type reservations struct {
	budget int64
	// off sends new locks to the disk.
	off    atomic.Bool
	size   atomic.Int64
	shards [16]struct {
		sync.Mutex
		entries map[string]reservation
		_       [48]byte
	}
}

type reservation struct {
	entry *codec.LockEntry // nil, in a change, to remove it
	size  int64
}

type reservationChange struct {
	key []byte
	reservation
}

func (r *reservations) get(key []byte) *codec.LockEntry {
	if r.size.Load() == 0 {
		return nil
	}
	shard := &r.shards[slotOf(key)%uint32(len(r.shards))]
	shard.Lock()
	defer shard.Unlock()
	return shard.entries[string(key)].entry
}

// divert takes out of mods the lock changes that need not reach the disk. The
// changes that it returns are to be applied once the rest is in effect. overflow
// counts the locks that are stored only for lack of room, and so need no sync either.
func (r *reservations) divert(v *view, mods []codec.Mod) (stored []codec.Mod, changes []reservationChange, overflow int) {
	stored = mods
	diverted := false
	room := r.budget - r.size.Load()
	for i := range mods {
		m := &mods[i]
		keep := true
		if m.Family == codec.FamilyLock {
			here := r.get(m.Key) != nil
			res := reservationOf(m)
			if res.entry != nil && !here {
				if entry, err := v.Lock(m.Key); entry != nil || err != nil || r.off.Load() {
					res.entry = nil
				} else if res.size > room {
					res.entry = nil
					overflow++
				}
				room -= res.size
			}
			if here || res.entry != nil {
				changes = append(changes, reservationChange{m.Key, res})
				keep = res.entry == nil && !m.Delete
			}
		}
		switch {
		case !keep && !diverted:
			stored, diverted = slices.Clone(mods[:i]), true
		case keep && diverted:
			stored = append(stored, *m)
		}
	}
	return stored, changes, overflow
}

// reservationOf returns the entry that m sets, if it holds only pessimistic locks.
func reservationOf(m *codec.Mod) reservation {
	if m.Delete || !codec.MayBePessimistic(m.Value) {
		return reservation{}
	}
	entry, err := decodeEntry(m.Key, m.Value)
	if err != nil || slices.ContainsFunc(entry.Holders, func(l codec.Lock) bool { return l.Kind != codec.KindPessimistic }) {
		return reservation{}
	}
	return reservation{entry, int64(len(m.Key)+len(m.Value)) + entryOverhead}
}

func (r *reservations) apply(changes []reservationChange) {
	for _, c := range changes {
		shard := &r.shards[slotOf(c.key)%uint32(len(r.shards))]
		shard.Lock()
		r.size.Add(-shard.entries[string(c.key)].size)
		if c.entry == nil {
			delete(shard.entries, string(c.key))
		} else {
			if shard.entries == nil {
				shard.entries = map[string]reservation{}
			}
			shard.entries[string(c.key)] = c.reservation
			r.size.Add(c.size)
		}
		shard.Unlock()
	}
}

// keys returns the keys in a span whose entries match.
func (r *reservations) keys(in span.Span, match func(*codec.LockEntry) bool) (keys [][]byte) {
	for i := range r.shards {
		shard := &r.shards[i]
		shard.Lock()
		for key, res := range shard.entries {
			if in.Contains([]byte(key)) && match(res.entry) {
				keys = append(keys, []byte(key))
			}
		}
		shard.Unlock()
	}
	return keys
}

// LocksToStore returns the modifications that would store a span's locks in memory.
// No command may be running in the span.
func (s *Store) LocksToStore(in span.Span) (mods []codec.Mod) {
	for _, key := range s.reserved.keys(in, func(*codec.LockEntry) bool { return true }) {
		mods = append(mods, codec.Mod{Family: codec.FamilyLock, Key: key, Value: s.reserved.get(key).Append(nil)})
	}
	return mods
}

// Forget drops what another node's commands may have outdated in a span without
// the log saying so: the locks kept in memory alone, and pages, which take an
// erasure for collection.
func (s *Store) Forget(in span.Span) {
	s.mem.DropPages(in)
	for _, key := range s.reserved.keys(in, func(*codec.LockEntry) bool { return true }) {
		s.reserved.apply([]reservationChange{{key: key}})
	}
}

// LocksInMemory reports whether new pessimistic locks are kept in memory.
func (s *Store) LocksInMemory() bool { return !s.reserved.off.Load() }

// SetLocksInMemory changes that. A lock on disk costs a sync, but survives a restart.
func (s *Store) SetLocksInMemory(on bool) { s.reserved.off.Store(!on) }
