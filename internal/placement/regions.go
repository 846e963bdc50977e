// Package placement keeps the map of a server's regions.
//
// A region is a key range with an epoch. On one node it decides nothing about
// where data lies; clients use it to cut their requests to size.
//
// # Invariants
//
//   - The regions cover every key, without gaps or overlaps.
//   - A split raises the epoch of all its parts, and is durable before it shows.
package placement

import (
	"bytes"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/pingcap/kvproto/pkg/metapb"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/span"
)

// StoreID is the ID of a cluster's first node.
const StoreID = 1

// MaxRegions bounds the map, since any client may ask for splits.
const MaxRegions = 100_000

// A Region never changes once it is in the map.
type Region struct {
	Span span.Span
	// Meta has the bounds in memcomparable form, as clients want them.
	Meta *metapb.Region
}

// Leader returns the peer that serves the region.
func (r *Region) Leader() *metapb.Peer { return r.Meta.Peers[0] }

// Regions is the map. It is safe for concurrent use.
type Regions struct {
	engine  *engine.Engine
	current atomic.Pointer[regionMap]

	splitting sync.Mutex
	lastID    uint64
}

type regionMap struct {
	sorted []*Region
	byID   map[uint64]*Region
}

const regionPrefix = "region/"

// LoadRegions reads the map. A directory that has none is one region.
func LoadRegions(e *engine.Engine) (*Regions, error) {
	records, err := e.Locals(regionPrefix)
	if err != nil {
		return nil, err
	}
	r := &Regions{engine: e, lastID: StoreID}
	var all []*Region
	for name, record := range records {
		region, err := decodeRegion(record)
		if err != nil {
			return nil, fmt.Errorf("%w: region %s: %w", errs.ErrCorrupt, name, err)
		}
		all, r.lastID = append(all, region), max(r.lastID, region.Meta.Id, region.Leader().Id)
	}
	if len(all) == 0 {
		all = append(all, r.newRegion(span.Span{}, 1))
	}
	r.publish(all)
	return r, nil
}

func decodeRegion(record []byte) (*Region, error) {
	r := &Region{Meta: new(metapb.Region)}
	err := r.Meta.Unmarshal(record)
	if err == nil && (len(r.Meta.Peers) == 0 || r.Meta.RegionEpoch == nil) {
		err = fmt.Errorf("incomplete record %x", record)
	}
	if err == nil {
		r.Span.Start, err = DecodeBound(r.Meta.StartKey)
	}
	if err == nil {
		r.Span.End, err = DecodeBound(r.Meta.EndKey)
	}
	return r, err
}

// DecodeBound returns the user key of a region's bound. An empty one stays so.
func DecodeBound(bound []byte) ([]byte, error) {
	if len(bound) == 0 {
		return nil, nil
	}
	return codec.DecodeKey(nil, bound)
}

func encodeBound(key []byte) []byte {
	if len(key) == 0 {
		return nil
	}
	return codec.AppendKey(nil, key)
}

func describe(s span.Span, id, version uint64, peers []*metapb.Peer) *Region {
	return &Region{s, &metapb.Region{
		Id: id, StartKey: encodeBound(s.Start), EndKey: encodeBound(s.End),
		RegionEpoch: &metapb.RegionEpoch{ConfVer: 1, Version: version}, Peers: peers,
	}}
}

func (r *Regions) newRegion(s span.Span, version uint64) *Region {
	r.lastID += 2
	return describe(s, r.lastID-1, version, []*metapb.Peer{{Id: r.lastID, StoreId: StoreID}})
}

func (r *Regions) publish(all []*Region) {
	slices.SortFunc(all, func(a, b *Region) int { return bytes.Compare(a.Span.Start, b.Span.Start) })
	m := &regionMap{all, make(map[uint64]*Region, len(all))}
	for _, region := range all {
		m.byID[region.Meta.Id] = region
	}
	r.current.Store(m)
}

// All returns the regions in key order. The slice must not be changed.
func (r *Regions) All() []*Region { return r.current.Load().sorted }

// ByID returns a region, or nil.
func (r *Regions) ByID(id uint64) *Region { return r.current.Load().byID[id] }

// Locate returns the index in all of the region that holds a key, which is in
// the form of a bound.
func Locate(all []*Region, bound []byte) int {
	return sort.Search(len(all)-1, func(i int) bool { return bytes.Compare(bound, all[i].Meta.EndKey) < 0 })
}

// Split makes each key the start of a region, and returns the regions that
// result, in order. As in TiKV, the last part of a region keeps its ID.
func (r *Regions) Split(keys [][]byte) (parts []*Region, err error) {
	r.splitting.Lock()
	defer r.splitting.Unlock()
	old := r.All()
	if len(old)+len(keys) > MaxRegions {
		return nil, fmt.Errorf("split %w: a server has at most %d regions", errs.ErrTooLarge, MaxRegions)
	}
	keys = slices.CompactFunc(slices.SortedFunc(slices.Values(keys), bytes.Compare), bytes.Equal)
	all := make([]*Region, 0, len(old)+len(keys))
	for _, region := range old {
		var cuts [][]byte
		for ; len(keys) > 0 && region.Span.EndsAfter(keys[0]); keys = keys[1:] {
			if !bytes.Equal(keys[0], region.Span.Start) {
				cuts = append(cuts, bytes.Clone(keys[0]))
			}
		}
		if len(cuts) == 0 {
			all = append(all, region)
			continue
		}
		divided := r.divide(region, cuts)
		all, parts = append(all, divided...), append(parts, divided...)
	}
	if err := r.store(parts); err != nil {
		return nil, err
	}
	r.publish(all)
	return parts, nil
}

func (r *Regions) divide(region *Region, cuts [][]byte) (parts []*Region) {
	version, start := region.Meta.RegionEpoch.Version+uint64(len(cuts)), region.Span.Start
	for _, cut := range cuts {
		parts, start = append(parts, r.newRegion(span.Span{Start: start, End: cut}, version)), cut
	}
	return append(parts, describe(span.Span{Start: start, End: region.Span.End}, region.Meta.Id, version, region.Meta.Peers))
}

func (r *Regions) store(regions []*Region) error {
	var mods []codec.Mod
	for _, region := range regions {
		record, err := region.Meta.Marshal()
		if err != nil {
			return err
		}
		mods = append(mods, codec.Mod{Family: codec.FamilyLocal, Key: strconv.AppendUint([]byte(regionPrefix), region.Meta.Id, 10), Value: record})
	}
	if len(mods) == 0 {
		return nil
	}
	return r.engine.Write(mods)
}
