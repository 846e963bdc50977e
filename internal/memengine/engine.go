// Package memengine keeps the newest write records of hot keys in memory, so
// that reads and conflict checks seldom go to disk.
//
// It holds nothing that the disk does not, and what it cannot answer exactly it
// declines. A key comes in when it is read, and is then kept up to date by
// [Engine.Apply]; a key that is only written, as in a bulk load, goes past.
//
// # Invariants
//
//   - What is held of a key is the top of its history, without gaps: the newest
//     applied record, then the one before it, and so on.
//   - A record read from disk is let in only if no write can have slipped
//     between that read and its arrival. A [Ticket] proves this.
package memengine

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

const (
	shardCount  = 32
	stripeCount = 1 << 16
)

// An Engine is safe for concurrent use, but takes one Apply at a time.
type Engine struct {
	seed   maphash.Seed
	memory *pool
	shards [shardCount]shard

	// Keys hash to stripes, each at or above the timestamp of every write record
	// applied to its keys. floor stands for the records that came another way.
	stripes *[stripeCount]atomic.Uint64
	floor   atomic.Uint64
	newest  atomic.Uint64 // the greatest of all these
}

// New returns an empty engine that takes up to budget bytes as it needs them.
// now must be above every write record on disk.
func New(budget int64, now tso.Timestamp) *Engine {
	// The indexes get a sixteenth. They are on the Go heap, where they cost double.
	perShard := budget / shardCount
	e := &Engine{seed: maphash.MakeSeed(), memory: newPool(perShard / 16), stripes: new([stripeCount]atomic.Uint64)}
	for i := range e.shards {
		e.shards[i].init(e, perShard-perShard/8, perShard/16)
	}
	e.floor.Store(uint64(now))
	e.newest.Store(uint64(now))
	return e
}

// A hash is cut into three independent parts.
type hash uint64

func (h hash) shard() uint64  { return uint64(h) % shardCount }
func (h hash) stripe() uint64 { return uint64(h) / shardCount % stripeCount }
func (h hash) tag() uint32    { return uint32(h>>32) | 1<<31 }

func (e *Engine) hash(key []byte) hash { return hash(maphash.Bytes(e.seed, key)) }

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
		t = s.writes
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

// Apply follows modifications that the disk already shows.
func (e *Engine) Apply(mods []codec.Mod) {
	for i := range mods {
		m := &mods[i]
		if m.Family != codec.FamilyWrite {
			continue
		}
		h := e.hash(m.Key)
		if !m.Delete {
			raise(&e.stripes[h.stripe()], m.TS)
			raise(&e.newest, m.TS)
		}
		s := &e.shards[h.shard()]
		s.mu.Lock()
		s.writes++
		if _, r := s.find(h, m.Key); r != nil {
			if long := codec.LongValue(mods, i); !m.Delete && m.TS > r.commitTS() && complete(m.Value, long) {
				s.push(h, m.Key, m.TS, m.Value, long)
			} else {
				s.drop(h, r) // the next read fetches it afresh
			}
		}
		s.mu.Unlock()
	}
}

// complete reports whether a record comes with whatever value it has.
func complete(record, long []byte) bool {
	var w codec.Write
	return long != nil || w.Decode(record) == nil && !w.HasLongValue()
}

func raise(v *atomic.Uint64, ts tso.Timestamp) {
	if uint64(ts) > v.Load() {
		v.Store(uint64(ts))
	}
}

// MaybeWritten reports false only if the key has no applied write record at or
// above ts. It knows this of every key, held or not.
func (e *Engine) MaybeWritten(key []byte, ts tso.Timestamp) bool {
	return e.AnyWritten(ts) && (e.floor.Load() >= uint64(ts) || e.stripes[e.hash(key).stripe()].Load() >= uint64(ts))
}

// AnyWritten is MaybeWritten for all keys at once.
func (e *Engine) AnyWritten(ts tso.Timestamp) bool { return e.newest.Load() >= uint64(ts) }

// Invalidate forgets a span whose records have changed other than through
// Apply. now must be above all of them. It must not run beside Apply.
func (e *Engine) Invalidate(in span.Span, now tso.Timestamp) {
	raise(&e.floor, now)
	raise(&e.newest, now)
	for i := range e.shards {
		e.shards[i].invalidate(in)
	}
}

// Size returns the bytes that the engine has taken.
func (e *Engine) Size() (n int64) {
	for i := range e.shards {
		n += e.shards[i].size()
	}
	return n
}

// Close returns the engine's memory. From then on it declines everything.
func (e *Engine) Close() error {
	for i := range e.shards {
		e.shards[i].close()
	}
	return e.memory.close()
}
