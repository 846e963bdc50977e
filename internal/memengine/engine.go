// Package memengine keeps the newest versions of hot data in memory, so that
// reads and conflict checks seldom go to disk, and never wade through history.
//
// It holds nothing that the disk does not, and what it cannot answer exactly it
// declines. Data comes in when it is read, and is then kept up to date by
// [Engine.Apply]; data that is only written, as in a bulk load, goes past.
//
// Memory is a pool of equal blocks, which two shapes compete for:
//
//   - Points are the write records of single keys, found by hash. See [shard].
//   - Pages are whole key ranges, packed in order for scans. See [page].
//
// When the pool is empty, whichever block has gone unused longer is taken back.
//
// # Invariants
//
//   - What the points hold of a key is the top of its history, without gaps.
//   - A page holds every version that a read at or above its horizon can see.
//   - What is read from disk is let in only if no write can have slipped between
//     that read and its arrival. For a point, a [Ticket] proves it; for a page,
//     the writes are kept and replayed.
package memengine

import (
	"hash/maphash"
	"math/bits"
	"sync"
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
	ranges ranges

	// Keys hash to stripes, each at or above the timestamp of every write record
	// applied to its keys. floor stands for the records that came another way.
	stripes *[stripeCount]atomic.Uint64
	floor   atomic.Uint64
	newest  atomic.Uint64 // the greatest of all these

	hashes []hash // working space for Apply
}

// New returns an empty engine that takes up to budget bytes as it needs them.
// If the disk has records, Advance must come first.
func New(budget int64) *Engine {
	// The indexes get up to an eighth.
	slots := 1 << (bits.Len64(uint64(min(max(budget/8/shardCount/8, 1), 1<<28))) - 1)
	e := &Engine{seed: maphash.MakeSeed(), memory: newPool(budget - budget/8), stripes: new([stripeCount]atomic.Uint64)}
	indexes := sync.OnceValue(func() []uint64 { return e.memory.words(shardCount * slots) })
	for i := range e.shards {
		e.shards[i].init(e, slots, func() []uint64 {
			if all := indexes(); all != nil {
				return all[i*slots : (i+1)*slots]
			}
			return nil
		})
	}
	e.ranges.init(e)
	return e
}

// A hash is cut into three independent parts.
type hash uint64

func (h hash) shard() uint64  { return uint64(h) % shardCount }
func (h hash) stripe() uint64 { return uint64(h) / shardCount % stripeCount }
func (h hash) tag() uint32    { return uint32(h>>32) | 1<<31 }

func (e *Engine) hash(key []byte) hash { return hash(maphash.Bytes(e.seed, key)) }

// Apply follows modifications that the disk already shows.
func (e *Engine) Apply(mods []codec.Mod) {
	// The stripes are read first, all together, so that their cache misses overlap.
	e.hashes = e.hashes[:0]
	var newest tso.Timestamp
	for i := range mods {
		if m := &mods[i]; m.Family == codec.FamilyWrite {
			h := e.hash(m.Key)
			if e.hashes = append(e.hashes, h); !m.Delete && uint64(m.TS) > e.stripes[h.stripe()].Load() {
				newest = max(newest, m.TS)
			}
		}
	}
	raise(&e.newest, newest)
	hashes := e.hashes
	for i := range mods {
		if m := &mods[i]; m.Family == codec.FamilyWrite {
			if !m.Delete {
				raise(&e.stripes[hashes[0].stripe()], m.TS)
			}
			e.applyPoint(hashes[0], mods, i)
			hashes = hashes[1:]
		}
	}
	e.ranges.apply(mods)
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

// Advance says that records up to now may have come other than through Apply. It
// must not run beside Apply.
func (e *Engine) Advance(now tso.Timestamp) {
	raise(&e.floor, now)
	raise(&e.newest, now)
}

// Invalidate forgets a span whose records have changed other than through
// Apply. It must not run beside Apply.
func (e *Engine) Invalidate(in span.Span) {
	for i := range e.shards {
		e.shards[i].invalidate(in)
	}
	e.ranges.invalidate(in)
}

// DropPages forgets the pages that overlap a span.
func (e *Engine) DropPages(in span.Span) { e.ranges.invalidate(in) }

// Usage is the bytes in the engine's blocks.
type Usage struct{ Points, Pages int64 }

// Usage returns how the engine's memory is spent.
func (e *Engine) Usage() Usage {
	pages := int64(e.ranges.published.Load().Len()) * int64(e.memory.blockSize)
	return Usage{Points: max(e.memory.inUse()-pages, 0), Pages: pages}
}

// Close returns the engine's memory. From then on it declines everything.
func (e *Engine) Close() error {
	e.memory.stop()
	e.ranges.close()
	for i := range e.shards {
		e.shards[i].close()
	}
	return e.memory.unmap()
}
