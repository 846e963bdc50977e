// Package placement is what TiKV's placement driver knows and decides: the nodes,
// the map of regions, and where replicas and leaders should be.
//
// It keeps its records through [engine.Records]. A lone node writes those to its
// disk; a cluster replicates them, and whichever node leads that group loads a
// new State from them.
//
// # Invariants
//
//   - Regions in the map never overlap. In a cluster the map follows the leaders'
//     reports, so for a moment it can be behind, or have a gap.
//   - A change to a node or to a descriptor is durable before it shows.
//   - No ID is given out twice.
package placement

import (
	"encoding/json"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/tso"
)

// MaxRegions bounds the map, since any client may ask for splits.
const MaxRegions = 100_000

// A State is safe for concurrent use.
type State struct {
	Records engine.Records
	Oracle  *tso.Oracle
	Holds   *gc.Holds
	Waits   Detector

	current atomic.Pointer[Map]

	// changing is held from working a change out until it shows.
	changing sync.Mutex
	draft    Map
	// merged has the regions that were absorbed. Their replicas may go.
	merged map[region.ID]bool
	lastID region.ID
}

const (
	regionPrefix = "region/"
	nodePrefix   = "node/"
	mergedPrefix = "merged/"

	lastRegionID engine.Setting = "last-region-id"
)

func recordName[ID ~uint64](prefix string, id ID) string {
	return prefix + strconv.FormatUint(uint64(id), 10)
}

// encode is for types that always do.
func encode(v any) []byte {
	b, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return b
}

func loadAll[T any](records engine.Records, prefix string, take func(T)) error {
	all, err := records.Locals(prefix)
	for name, record := range all {
		var v T
		if err := json.Unmarshal(record, &v); err != nil {
			return fmt.Errorf("%w: record %s%s: %w", errs.ErrCorrupt, prefix, name, err)
		}
		take(v)
	}
	return err
}

// Open reads the state. It knows of no leaders until they report.
func Open(records engine.Records, oracle *tso.Oracle, holds *gc.Holds) (*State, error) {
	s := &State{Records: records, Oracle: oracle, Holds: holds, merged: map[region.ID]bool{}}
	lastID, err := records.Setting(lastRegionID)
	s.lastID = max(region.ID(lastID), FirstRegion)
	if err == nil {
		err = loadAll(records, regionPrefix, func(d region.Descriptor) { s.draft.set(&region.Status{Descriptor: &d}) })
	}
	if err == nil {
		err = loadAll(records, nodePrefix, s.draft.setNode)
	}
	if err == nil {
		err = loadAll(records, mergedPrefix, func(id region.ID) { s.merged[id] = true })
	}
	s.current.Store(s.draft.clone())
	return s, err
}

// FirstRegion is the ID of the region that a database starts as.
const FirstRegion = region.Placement + 1

// Map returns the nodes and regions as they are now.
func (s *State) Map() *Map { return s.current.Load() }

// change lets edit alter a copy of the map, and name the records to store for it.
func (s *State) change(edit func(m *Map, records map[string][]byte) error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	next, records := s.draft.clone(), map[string][]byte{}
	if err := edit(next, records); err != nil {
		return err
	}
	if err := s.Records.SetLocals(records); err != nil {
		return err
	}
	s.draft = *next.clone()
	s.current.Store(next)
	return nil
}

// NewIDs returns the first of n consecutive IDs for regions.
func (s *State) NewIDs(n int) (region.ID, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if n < 1 || s.draft.Len()+n > MaxRegions {
		return 0, fmt.Errorf("split %w: a database has at most %d regions", errs.ErrTooLarge, MaxRegions)
	}
	s.lastID += region.ID(n)
	return s.lastID - region.ID(n) + 1, s.Records.SetSetting(lastRegionID, uint64(s.lastID))
}

// Report takes leaders' word on their regions. What is out of date is passed over.
func (s *State) Report(statuses ...region.Status) error {
	var merged []region.ID
	err := s.change(func(m *Map, records map[string][]byte) error {
		for _, status := range statuses {
			old, replaced := m.Region(status.ID), m.overlapping(status.Descriptor)
			if !supersedes(&status, old, replaced) {
				continue
			}
			for _, other := range replaced {
				if m.remove(other); other.ID == status.ID {
					continue
				}
				if records[recordName(regionPrefix, other.ID)] = nil; other.Frozen {
					records[recordName(mergedPrefix, other.ID)], merged = encode(other.ID), append(merged, other.ID)
				}
			}
			if old != nil {
				m.remove(old)
			}
			if m.set(&status); old == nil || old.Version != status.Version || old.Config != status.Config {
				records[recordName(regionPrefix, status.ID)] = encode(status.Descriptor)
			}
		}
		return nil
	})
	s.changing.Lock()
	defer s.changing.Unlock()
	for _, id := range merged {
		s.merged[id] = err == nil
	}
	return err
}

func supersedes(status, old *region.Status, overlapping []*region.Status) bool {
	for _, other := range overlapping {
		if other.ID != status.ID && other.Version >= status.Version {
			return false
		}
	}
	return old == nil || status.Version >= old.Version && status.Config >= old.Config && status.Term >= old.Term
}

// HasLeft reports whether a peer is known to be no part of its region any more.
func (s *State) HasLeft(id region.ID, peer region.PeerID) bool {
	s.changing.Lock()
	defer s.changing.Unlock()
	r := s.draft.Region(id)
	return s.merged[id] || r != nil && r.Config > uint64(peer) && r.Peer(peer).ID == 0
}
