package memengine

import (
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// A Ticket allows one Fill. The zero Ticket allows none.
type Ticket uint64

// Version sets v to the key's newest write record at or below ts, with its long
// value if that is wanted and held. If it cannot, the key is left to the disk,
// and the caller may Fill it with what a snapshot taken from now on shows.
func (e *Engine) Version(key []byte, ts tso.Timestamp, wantLong bool, v *codec.Version) (hit bool, t Ticket, err error) {
	h := e.hash(key)
	s := &e.shards[h.shard()]
	s.mu.Lock()
	pos, r := s.find(h, key)
	if r == nil {
		if s.admits() {
			t = s.writes
		}
		s.mu.Unlock()
		return false, t, nil
	}
	for r.markUsed(); r.commitTS() > ts; {
		if pos, r = s.older(pos, r); r == nil {
			s.mu.Unlock()
			return false, 0, nil
		}
	}
	v.CommitTS = r.commitTS()
	record, long := r.clonePayload(wantLong)
	s.mu.Unlock()
	if v.Long = long; len(record) == 0 {
		v.Write = codec.Write{}
		return true, 0, nil
	}
	return true, 0, v.Decode(record)
}

// Fill offers the key's newest write record, which is nil if it has none.
func (e *Engine) Fill(t Ticket, key []byte, commitTS tso.Timestamp, record, long []byte) {
	h := e.hash(key)
	s := &e.shards[h.shard()]
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, r := s.find(h, key); r == nil && t == s.writes {
		s.push(h, key, commitTS, record, long)
	}
}

// applyPoint follows mods[i], a change to the write family.
func (e *Engine) applyPoint(h hash, mods []codec.Mod, i int) {
	m, s := &mods[i], &e.shards[h.shard()]
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes++
	switch pos, r := s.find(h, m.Key); {
	case r == nil:
	case m.TS < r.commitTS():
		s.truncate(pos, r, m.TS)
	case m.TS > r.commitTS() && !m.Delete && complete(mods, i):
		s.push(h, m.Key, m.TS, m.Value, codec.LongValue(mods, i))
	default:
		s.drop(h, r) // the next read fetches it afresh
	}
}

// complete reports whether a record comes with whatever value it has.
func complete(mods []codec.Mod, i int) bool {
	var w codec.Write
	return codec.LongValue(mods, i) != nil || w.Decode(mods[i].Value) == nil && !w.HasLongValue()
}
