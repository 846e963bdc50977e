package replica

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A replica's records in the member family are named by a prefix and its region's ID.
const (
	identityPrefix = "replica/"
	positionPrefix = "at/"
	entryPrefix    = "log/" // and the index
)

func recordName(prefix string, id region.ID) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, len(prefix)+16), prefix...), uint64(id))
}

func entryName(id region.ID, index uint64) []byte {
	return binary.BigEndian.AppendUint64(recordName(entryPrefix, id), index)
}

// An identity is what seldom changes about a replica.
type identity struct {
	Peer region.PeerID
	// Region is as of the applied index, or nil if the replica has never had data.
	Region *region.Descriptor `json:",omitempty"`
	Hollow bool               `json:",omitempty"`
	// Filling is the region of which a hollow replica has part of a snapshot.
	Filling *region.Descriptor `json:",omitempty"`
	// SafePoint is how far other nodes had collected the data that came from them.
	SafePoint tso.Timestamp `json:",omitempty"`
	// Left is all that stays of a replica that was removed, so that a late message
	// cannot bring it back without the memory of its votes.
	Left bool `json:",omitempty"`
}

// A position is where a replica stands in Raft. It is stored with the data that it has applied.
type position struct{ Term, Vote, Commit, Applied, Truncated, TruncatedTerm uint64 }

// origin is the position of a replica that begins with data. It is past the start
// of the log, so that a peer without the data needs a snapshot.
var origin = position{Term: 1, Commit: 1, Applied: 1, Truncated: 1, TruncatedTerm: 1}

func (p *position) fields() [6]*uint64 {
	return [...]*uint64{&p.Term, &p.Vote, &p.Commit, &p.Applied, &p.Truncated, &p.TruncatedTerm}
}

func (p *position) encode() []byte {
	record := make([]byte, 0, 48)
	for _, field := range p.fields() {
		record = binary.BigEndian.AppendUint64(record, *field)
	}
	return record
}

// encodeJSON is for this package's own types, which always encode.
func encodeJSON(v any) []byte {
	b, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return b
}

// stage adds a record of the member family to the batch, or given nil its removal.
func (h *Host) stage(name, record []byte) {
	h.batch.own = append(h.batch.own, codec.Mod{Family: codec.FamilyMember, Key: name, Value: record, Delete: record == nil})
}

// move has the next flush store the group's position.
func (g *group) move() {
	if !g.moved {
		g.moved, g.host.batch.moved = true, append(g.host.batch.moved, g)
	}
}

func (g *group) positionMod() codec.Mod {
	return codec.Mod{Family: codec.FamilyMember, Key: recordName(positionPrefix, g.id), Value: g.encode()}
}

func (g *group) saveIdentity() {
	g.host.stage(recordName(identityPrefix, g.id), encodeJSON(g.identity))
	g.move()
}

func (g *group) saveLeft() {
	g.host.stage(recordName(identityPrefix, g.id), encodeJSON(identity{Peer: g.Peer, Left: true}))
	g.host.stage(recordName(positionPrefix, g.id), nil)
}

// Founding returns the member records that make a lone node's regions, and its
// own records, into groups of one.
func Founding(regions []*region.Descriptor) map[string][]byte {
	records := map[string][]byte{}
	for _, d := range regions {
		records[string(recordName(identityPrefix, d.ID))] = encodeJSON(identity{Peer: d.Peers[0].ID, Region: d})
		records[string(recordName(positionPrefix, d.ID))] = origin.encode()
	}
	return records
}

// A saved is a replica as it is on disk.
type saved struct {
	identity
	position
	entries []logEntry
}

func loadReplicas(e *engine.Engine) (map[region.ID]*saved, error) {
	identities, errIdentities := e.MemberRecords().Locals(identityPrefix)
	positions, err := e.MemberRecords().Locals(positionPrefix)
	if err = cmp.Or(errIdentities, err); err != nil {
		return nil, err
	}
	all := map[region.ID]*saved{}
	for name, record := range identities {
		s := new(saved)
		err := json.Unmarshal(record, &s.identity)
		if err == nil && !s.Left {
			_, err = binary.Decode(positions[name], binary.BigEndian, &s.position)
		}
		if err != nil || len(name) != 8 {
			return nil, fmt.Errorf("%w: replica %x: %w", errs.ErrCorrupt, name, err)
		}
		id := region.ID(binary.BigEndian.Uint64([]byte(name)))
		if all[id] = s; !s.Left {
			if err := s.loadLog(e, id); err != nil {
				return nil, fmt.Errorf("region %d: %w", id, err)
			}
		}
	}
	return all, nil
}

func (s *saved) loadLog(e *engine.Engine, id region.ID) error {
	snap := e.Snapshot()
	defer snap.Release()
	var failure error
	in := span.Span{Start: entryName(id, s.Truncated+1), End: entryName(id+1, 0)}
	err := snap.Entries(codec.FamilyMember, in, false, func(_ []byte, _ tso.Timestamp, record []byte) bool {
		index := s.Truncated + uint64(len(s.entries)) + 1
		entry, err := decodeEntry(record, index)
		if failure = err; err == nil {
			if s.entries = appendEntry(s.entries, entry); index <= s.Applied {
				s.entries[len(s.entries)-1].entry = nil
			}
		}
		return err == nil
	})
	if err = cmp.Or(err, failure); err == nil && s.Commit > s.Truncated+uint64(len(s.entries)) {
		err = fmt.Errorf("%w: the Raft log ends before its commit", errs.ErrCorrupt)
	}
	return err
}

func (h *Host) load() error {
	all, err := loadReplicas(h.cfg.Engine)
	h.left, h.now = map[region.ID]region.PeerID{}, h.clock()+1
	for id, s := range all {
		if s.Left {
			h.left[id] = s.Peer
		} else {
			// It may have heard from a leader just before the restart.
			h.addGroup(id, s.identity, s.position, s.entries).heard = h.now
		}
	}
	return err
}

// extents returns where a region's data lies. Long values come before the records that name them.
func extents(d *region.Descriptor) []engine.Extent {
	if d.ID == region.Placement {
		return []engine.Extent{{Family: codec.FamilyLocal}}
	}
	return []engine.Extent{{Family: codec.FamilyDefault, Span: d.Span}, {Family: codec.FamilyLock, Span: d.Span}, {Family: codec.FamilyWrite, Span: d.Span}}
}

// Occupied returns the extents of a region that have anything in them.
func Occupied(e *engine.Engine, d *region.Descriptor) (occupied []engine.Extent, _ error) {
	snap := e.Snapshot()
	defer snap.Release()
	for _, x := range extents(d) {
		if found, err := snap.Holds(x); err != nil {
			return nil, err
		} else if found {
			occupied = append(occupied, x)
		}
	}
	return occupied, nil
}

// wipe removes a region's data, and flushes. The replica that held it must have
// let go in the same batch.
func (h *Host) wipe(d *region.Descriptor) {
	occupied, err := Occupied(h.cfg.Engine, d)
	if len(h.batch.data) > 0 {
		occupied = extents(d)
	}
	if h.batch.clear = occupied; err == nil && h.flush() == nil && len(occupied) > 0 && d.ID != region.Placement {
		err = h.store.Reload(d.Span)
	}
	h.fail(err)
}
