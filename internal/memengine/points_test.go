package memengine

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

func TestIndex(t *testing.T) {
	eachSeed(t, func(t *testing.T, rng *rand.Rand) {
		x, want := index{slots: make([]uint64, minSlots), maxSlots: 1024}, map[uint32]uint32{}
		for range 5000 {
			// Few homes, on both sides of the table's end, make long probes that wrap.
			tag := 1<<31 | rng.Uint32N(20)<<16 | uint32(uint16(rng.IntN(8)-4))
			pos, held := want[tag]
			if got, ok := x.get(tag); ok != held || got != pos || x.count != len(want) {
				t.Fatalf("tag %x is at %d (%v), want %d (%v)", tag, got, ok, pos, held)
			}
			if held && rng.IntN(2) == 0 {
				x.remove(tag)
				delete(want, tag)
			} else {
				want[tag] = rng.Uint32()
				x.set(tag, want[tag])
			}
		}
	})
}

func TestFillIsRefusedAfterAChange(t *testing.T) {
	for name, change := range map[string]func(*model){
		"write":      func(m *model) { m.put(1, 5) },
		"invalidate": func(m *model) { m.invalidate(span.Span{}) },
	} {
		m := newModel(t, 256<<10)
		m.put(1, 5)
		_, ticket, _ := m.Version([]byte(key(1)), m.now, true, new(codec.Version))
		stale := m.at(key(1), tso.Max, false)
		change(m)
		if m.offer(ticket, key(1), stale); m.get(key(1), m.now) {
			t.Errorf("%s: a stale fill was let in", name)
		}
		if !m.get(key(1), m.now) {
			t.Errorf("%s: a fresh fill was refused", name)
		}
	}
}

func TestChainHasNoGaps(t *testing.T) {
	m := newModel(t, 256<<10)
	k := key(1)
	m.get(k, m.now)
	for range 4 {
		m.put(1, 5) // at 11, 21, 31 and 41
	}
	holdsFrom := func(oldest tso.Timestamp) {
		t.Helper()
		for ts := range m.now + 1 {
			if hit := m.get(k, ts); hit != (ts >= oldest) {
				t.Fatalf("at %d: hit is %v, want hits from %d on", ts, hit, oldest)
			}
		}
	}
	holdsFrom(0)
	m.Apply([]codec.Mod{{Family: codec.FamilyWrite, Delete: true, Key: []byte(k), TS: 11}})
	holdsFrom(21)
	m.store(k, codec.KindRollback, 25, 0, true)
	m.apply()
	holdsFrom(31)
}

func TestPositionsWrap(t *testing.T) {
	m := newModel(t, 256<<10)
	for i := range m.shards {
		m.shards[i].tail = math.MaxUint32 - 255
	}
	for i := range 5000 {
		m.put(i%100, 100)
		if hit := m.get(key(i%100), m.now); !hit && i >= 100 {
			t.Fatalf("lost a key at step %d", i)
		}
		m.get(key(i%100), m.now-1)
	}
}

func TestWritesAloneTakeNoMemory(t *testing.T) {
	m := newModel(t, 256<<10)
	if m.fill(1000, 100); m.Usage() != (Usage{}) {
		t.Errorf("usage is %+v", m.Usage())
	}
}

// The cold keys make long runs of segments in which a sweep frees nothing.
func TestUpdatesDoNotGrowPoints(t *testing.T) {
	m := newModel(t, 512<<10)
	m.shards[0].index.maxSlots = 1 << 10
	var keys []string
	for i := 0; len(keys) < 300; i++ {
		if m.hash([]byte(key(i))).shard() == 0 {
			keys = append(keys, key(i))
			m.put(i, 90)
			m.get(key(i), m.now)
		}
	}
	record := (&codec.Write{Kind: codec.KindPut, StartTS: 1, Short: make([]byte, 90)}).Append(nil)
	for range 100000 {
		m.Apply([]codec.Mod{{Family: codec.FamilyWrite, Key: []byte(keys[0]), TS: m.tick(), Value: record}})
	}
	if used, live := m.Usage().Points, int64(m.shards[0].live); used > 3*live+minBlock {
		t.Errorf("%d live bytes take %d", live, used)
	}
	for _, k := range keys[1:] {
		if !m.get(k, m.now) {
			t.Fatalf("%s was evicted with memory to spare", k)
		}
	}
}

func TestHotPointsOutliveColdOnes(t *testing.T) {
	const budget, hot = 256 << 10, 20
	m := newModel(t, budget)
	m.fill(8000, 100)
	misses := 0
	for i := hot; i < 8000; i++ {
		if m.get(key(i), m.now); !m.get(key(i%hot), m.now) {
			misses++
		}
	}
	if m.audit(budget); misses > 400 || m.get(key(hot), m.now) {
		t.Errorf("hot keys missed %d times in 8000, or a cold one stayed", misses)
	}
}
