package store

import (
	"bytes"
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A mirror knows the lock family from memory, so that the usual answer, that a
// key has no lock, costs no disk read.
//
// Flushed locks, and any beyond the budget, are spilled: the mirror keeps only a
// span that holds them all, within which the disk must be asked. A primary is
// never spilled. The disk shows a commit before it is durable, and it is the
// primary's lock, staying here until then, that keeps readers from it.
type mirror struct {
	current atomic.Pointer[lockState]

	// Used only by apply and reload.
	engine       *engine.Engine
	draft        lockState
	size, budget int64
	scratch      codec.LockEntry
}

// A lockState is the mirror at one moment. It never changes once published.
type lockState struct {
	held     *btree.BTreeG[mirrored]
	spilling bool
	spilled  span.Span // starts at a stored lock
}

type mirrored struct {
	key   []byte
	entry *codec.LockEntry
	size  int64
}

// entryOverhead is about what a decoded entry takes beyond its bytes.
const entryOverhead = 320

func (m *mirror) init(e *engine.Engine, budget int64) {
	m.engine, m.budget = e, budget
	m.draft.held = btree.NewBTreeGOptions(func(a, b mirrored) bool { return bytes.Compare(a.key, b.key) < 0 },
		btree.Options{NoLocks: true, Degree: 8})
}

func (m *mirror) publish() {
	state := m.draft
	state.held = state.held.Copy()
	m.current.Store(&state)
}

func (m *mirror) apply(lists [][]codec.Mod) error {
	changed, shrink := false, false
	for _, mods := range lists {
		for i := range mods {
			mod := &mods[i]
			if mod.Family != codec.FamilyLock {
				continue
			}
			changed = true
			if m.forget(mod.Key); mod.Delete {
				shrink = shrink || m.draft.spilling && bytes.Equal(mod.Key, m.draft.spilled.Start)
			} else {
				m.learn(mod.Key, mod.Value)
			}
		}
	}
	if !changed {
		return nil
	}
	defer m.publish()
	if shrink {
		return m.shrink()
	}
	return nil
}

func (m *mirror) forget(key []byte) {
	if m.draft.held.Len() > 0 {
		old, _ := m.draft.held.Delete(mirrored{key: key})
		m.size -= old.size
	}
}

func (m *mirror) learn(key, record []byte) {
	// A damaged lock is spilled too: it then fails the reads of its key, and no others.
	if m.scratch.Decode(record) == nil {
		lock := &m.scratch.Holders[0]
		if bytes.Equal(key, lock.Primary) || lock.Generation == 0 && m.size < m.budget {
			entry, _ := decodeEntry(key, record)
			item := mirrored{bytes.Clone(key), entry, int64(len(key)+len(record)) + entryOverhead}
			m.draft.held.Set(item)
			m.size += item.size
			return
		}
	}
	switch d := &m.draft; {
	case !d.spilling:
		d.spilling, d.spilled = true, span.Point(key).Clone()
	case bytes.Compare(key, d.spilled.Start) < 0:
		d.spilled.Start = bytes.Clone(key)
	case !d.spilled.EndsAfter(key):
		d.spilled.End = span.Next(key)
	}
}

// shrink moves the start of the spilled span up to the first lock that is left.
func (m *mirror) shrink() error {
	snap := m.engine.Snapshot()
	defer snap.Release()
	var first []byte
	found := false
	err := snap.Entries(codec.FamilyLock, m.draft.spilled, false, func(key []byte, _ tso.Timestamp, _ []byte) bool {
		first, found = bytes.Clone(key), true
		return false
	})
	if err == nil {
		m.draft.spilling, m.draft.spilled.Start = found, first
	}
	return err
}

// reload reads a span's locks from the disk.
func (m *mirror) reload(in span.Span) error {
	defer m.publish()
	for _, item := range m.draft.heldIn(in, false, -1) {
		m.forget(item.key)
	}
	snap := m.engine.Snapshot()
	defer snap.Release()
	err := snap.Entries(codec.FamilyLock, in, false, func(key []byte, _ tso.Timestamp, record []byte) bool {
		m.learn(key, record)
		return true
	})
	if err != nil || !m.draft.spilling {
		return err
	}
	return m.shrink()
}

func decodeEntry(key, record []byte) (*codec.LockEntry, error) {
	entry := new(codec.LockEntry)
	if err := entry.Decode(bytes.Clone(record)); err != nil {
		return nil, fmt.Errorf("key %q: %w", key, err)
	}
	return entry, nil
}

func (s *lockState) mayHaveSpilled(key []byte) bool { return s.spilling && s.spilled.Contains(key) }

func (s *lockState) spillsInto(in span.Span) bool { return s.spilling && s.spilled.Overlaps(in) }

func (s *lockState) get(key []byte) *codec.LockEntry {
	if s.held.Len() == 0 {
		return nil
	}
	item, _ := s.held.Get(mirrored{key: key})
	return item.entry
}

// heldIn returns the first mirrored locks of a span, up to limit unless that is negative.
func (s *lockState) heldIn(in span.Span, reverse bool, limit int) (items []mirrored) {
	visit := func(item mirrored) bool {
		if in.Contains(item.key) {
			items = append(items, item)
			return len(items) != limit
		}
		return reverse && bytes.Equal(item.key, in.End)
	}
	switch {
	case s.held.Len() == 0:
	case !reverse:
		s.held.Ascend(mirrored{key: in.Start}, visit)
	case len(in.End) == 0:
		s.held.Reverse(visit)
	default:
		s.held.Descend(mirrored{key: in.End}, visit)
	}
	return items
}

// walk visits a span's locks in order, the spilled ones from disk.
func (s *lockState) walk(disk *engine.Snapshot, in span.Span, reverse bool, visit func([]byte, *codec.LockEntry) bool) error {
	const step = 64
	for rest, more := in, true; more && !rest.Empty(); {
		held, stretch := s.heldIn(rest, reverse, step), rest
		if rest = span.None; len(held) == step {
			stretch, rest = stretch.Cut(held[step-1].key, reverse)
		}
		var failure error
		if s.spillsInto(stretch) {
			err := disk.Entries(codec.FamilyLock, s.spilled.Intersect(stretch), reverse, func(key []byte, _ tso.Timestamp, record []byte) bool {
				for more && len(held) > 0 && span.Compare(held[0].key, key, reverse) <= 0 {
					item := held[0]
					if more, held = visit(item.key, item.entry), held[1:]; bytes.Equal(item.key, key) {
						return more
					}
				}
				if more {
					var entry *codec.LockEntry
					entry, failure = decodeEntry(key, record)
					more = failure == nil && visit(key, entry)
				}
				return more
			})
			if err := cmp.Or(err, failure); err != nil {
				return err
			}
		}
		for i := 0; more && i < len(held); i++ {
			more = visit(held[i].key, held[i].entry)
		}
	}
	return nil
}
