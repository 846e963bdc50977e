package memengine

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"sync"

	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A shard is a log of rows in a queue of blocks, its segments, and an index of each
// key's newest row.
//
// Rows are only appended. To make room, the oldest segment is swept: its
// superseded rows go, as do, when memory is short, those not read since their
// last sweep. The rest slide to its front, and it becomes the newest segment.
//
// Positions count units along the log and wrap around; only their distance from
// tail has meaning.
type shard struct {
	mu       sync.Mutex
	writes   Ticket // counts applied records, from one
	index    index
	segments []blockID // oldest first
	memory   *pool
	tail     uint32 // the position of the oldest segment
	touched  byte   // keeps the compiler from dropping row.touch
	shift    uint8  // log2 of the units in a segment

	engine *Engine
	// misses counts lookups that found nothing. For a while after an eviction, it is below evictingUntil.
	misses, evictingUntil uint64
	states                []segmentState // beside segments
	live                  int            // bytes in the rows that the index points to
}

type segmentState struct {
	filled int
	born   uint64 // the pool's clock when it was last the newest
}

const (
	// maxShardBytes keeps the distance between two positions within 32 bits.
	maxShardBytes = 1 << 34
	// gentleSweeps bounds how long a push may look for cold rows before it evicts warm ones.
	gentleSweeps = 16
)

func (s *shard) init(e *Engine, maxSlots int, large func() []uint64) {
	s.engine, s.memory, s.writes = e, e.memory, 1
	s.shift = uint8(bits.TrailingZeros(uint(s.segmentSize() / unit)))
	s.index = index{slots: make([]uint64, minSlots), maxSlots: maxSlots, large: large}
}

func (s *shard) segmentSize() int { return s.memory.blockSize }

func (s *shard) at(pos uint32) row {
	pos -= s.tail
	return s.memory.block(s.segments[pos>>s.shift])[int(pos&(1<<s.shift-1))*unit:]
}

// find returns the key's newest row, or nil.
func (s *shard) find(h hash, key []byte) (uint32, row) {
	if pos, ok := s.index.get(h.tag()); ok {
		r := s.at(pos)
		if s.touched = r.touch(); string(r.key()) == string(key) {
			return pos, r
		}
	}
	return 0, nil
}

// admits reports whether a key that was missed should be let in. While that means
// evicting another, most are not: a hot key will be missed again soon.
func (s *shard) admits() bool {
	const oneIn = 8
	s.misses++
	return s.misses > s.evictingUntil || rand.N(oneIn) == 0
}

func (s *shard) markEvicting() { s.evictingUntil = s.misses + uint64(s.index.count) }

// older returns the row before r in its key's history, if it is still held.
func (s *shard) older(pos uint32, r row) (uint32, row) {
	back := r.older()
	if back == 0 || back > pos-s.tail {
		return 0, nil
	}
	return pos - back, s.at(pos - back)
}

// truncate forgets the rows at or below ts in a history that starts above it.
func (s *shard) truncate(pos uint32, r row, ts tso.Timestamp) {
	for {
		olderPos, older := s.older(pos, r)
		if older == nil || older.commitTS() <= ts {
			r.setOlder(0)
			return
		}
		pos, r = olderPos, older
	}
}

// drop forgets a key, given its newest row.
func (s *shard) drop(h hash, r row) {
	s.index.remove(h.tag())
	s.live -= r.size()
}

// push makes a record its key's newest row. If it does not fit, the key is dropped.
func (s *shard) push(h hash, key []byte, commitTS tso.Timestamp, record, long []byte) {
	size := rowSize(len(key), len(record)+len(long))
	if size > s.segmentSize()/2 {
		size, long = rowSize(len(key), len(record)), nil
	}
	fits := size <= s.segmentSize()/2 && s.makeRoom(size)
	prevPos, held := s.index.get(h.tag())
	if !fits {
		if held {
			s.drop(h, s.at(prevPos))
		}
		return
	}
	last := len(s.segments) - 1
	offset := s.states[last].filled
	s.states[last].filled += size
	pos := s.tail + uint32(last)<<s.shift + uint32(offset/unit)
	r := s.at(pos)
	r.init(key, commitTS, record, long)
	if held {
		prev := s.at(prevPos)
		if s.live -= prev.size(); string(prev.key()) == string(key) {
			r.setOlder(pos - prevPos)
			r[rowUsed] = prev[rowUsed]
		}
	}
	s.index.set(h.tag(), pos)
	s.live += size
}

func (s *shard) makeRoom(size int) bool {
	for sweeps := 0; ; sweeps++ {
		n := len(s.segments)
		if n > 0 && s.states[n-1].filled+size <= s.segmentSize() && !s.index.full() {
			return true
		}
		// Growth stops at twice the live rows, or three times where that cuts a long
		// run of sweeps short. So updates alone take no more memory.
		held := int64(n) * int64(s.segmentSize())
		wanted := n < 2 || held < 2*int64(s.live) || sweeps >= gentleSweeps && held < 3*int64(s.live)
		if wanted && held < maxShardBytes && !s.index.full() && s.grow() {
			continue
		}
		if n == 0 {
			return false
		}
		crowded := s.index.full() || int64(s.live) > held/4*3
		if crowded {
			s.markEvicting()
		}
		s.sweep(func(r row) bool { return !crowded && sweeps < 4*gentleSweeps || r.used() && sweeps < gentleSweeps }, crowded)
	}
}

// grow adds a free block, or that of a page colder than the oldest segment.
func (s *shard) grow() bool {
	id, ok := s.memory.take()
	if !ok {
		oldest := uint64(math.MaxUint64)
		if len(s.states) > 0 {
			oldest = s.states[0].born
		}
		if s.engine.ranges.tryEvictBefore(oldest) {
			id, ok = s.memory.take()
		}
	}
	if ok {
		s.segments, s.states = append(s.segments, id), append(s.states, segmentState{born: s.memory.clock.Add(1)})
	}
	return ok
}

// shrinkBefore gives the oldest segment back to the pool, if it is older than a time.
func (s *shard) shrinkBefore(time uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.segments) - 1
	if last < 1 || s.states[0].born >= time {
		return false
	}
	s.sweep(func(row) bool { return false }, false)
	s.markEvicting()
	s.memory.put(s.segments[last])
	s.segments, s.states = s.segments[:last], s.states[:last]
	return true
}

// sweep recycles the oldest segment, keeping those of its keys that keep accepts.
func (s *shard) sweep(keep func(row) bool, age bool) {
	segment, from := s.memory.block(s.segments[0])[:s.states[0].filled], s.tail
	to := s.tail + uint32(len(s.segments))<<s.shift
	kept := 0
	for offset := 0; offset < len(segment); {
		r := row(segment[offset:])
		h, size := s.engine.hash(r.key()), r.size()
		switch pos, ok := s.index.get(h.tag()); {
		case !ok || pos != from+uint32(offset/unit):
		case keep(r):
			if r.setOlder(0); age {
				r[rowUsed] = 0
			}
			s.index.set(h.tag(), to+uint32(kept/unit))
			kept += copy(segment[kept:], r[:size])
		default:
			s.drop(h, r)
		}
		offset += size
	}
	s.segments = append(s.segments[1:], s.segments[0])
	s.states = append(s.states[1:], segmentState{kept, s.memory.clock.Add(1)})
	s.tail += 1 << s.shift
}

func (s *shard) invalidate(in span.Span) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes++
	for range len(s.segments) {
		s.sweep(func(r row) bool { return !in.Contains(r.key()) }, false)
	}
}

func (s *shard) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index, s.segments, s.states, s.live = index{slots: make([]uint64, minSlots), maxSlots: minSlots}, nil, nil, 0
}
