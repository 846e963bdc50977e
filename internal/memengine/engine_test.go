package memengine

import (
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

func randomQuery(m *model, rng *rand.Rand, keys int) codec.Query {
	from := rng.IntN(keys)
	q := m.latest(between(from, from+1+rng.IntN(60)))
	q.Reverse, q.KeysOnly, q.Rows = rng.IntN(2) == 0, rng.IntN(4) == 0, 1+rng.IntN(60)
	switch rng.IntN(10) {
	case 0:
		q.Span.Start = nil
	case 1:
		q.Span.End = nil
	case 2:
		q.Span.Start = span.Next(q.Span.Start)
	}
	if rng.IntN(3) == 0 {
		q.TS -= min(q.TS, tso.Timestamp(rng.IntN(3000)))
	}
	if rng.IntN(4) == 0 {
		q.DeletesAbove = q.TS - min(q.TS, tso.Timestamp(rng.IntN(3000)))
	}
	return q
}

// Points and pages share a budget that is ample, tight or next to nothing.
func TestAgainstModel(t *testing.T) {
	const keys = 300
	for name, budget := range map[string]int64{"ample": 400 << 10, "tight": 48 << 10, "tiny": 12 << 10} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, rng *rand.Rand) {
				m := newModel(t, budget)
				write := func() {
					for range 1 + rng.IntN(4) {
						m.storeRandom(rng, key(rng.IntN(keys)))
					}
				}
				var hits, served int
				for step := range 4000 {
					switch op := rng.IntN(200); {
					case op < 60:
						write()
						m.apply()
					case op < 70: // a load or a fill sees writes that are not applied yet
						q := randomQuery(m, rng, keys)
						write()
						m.duringLoad = func() { m.apply(); write(); m.apply() }
						m.ranges.load(q.Span, q.Reverse, m)
						m.get(key(rng.IntN(keys)), 0)
						m.duringLoad = nil
						m.apply()
					case op == 70:
						from := rng.IntN(keys)
						m.storeRandom(rng, key(from+rng.IntN(20)))
						m.unapplied = nil
						m.invalidate(between(from, from+20))
					case op == 71:
						for i, from := 0, rng.IntN(keys); i < 50; i++ {
							m.delete(from + i)
						}
					case op < 130:
						if m.get(key(rng.IntN(keys)), m.now-min(m.now, tso.Timestamp(rng.IntN(2)*rng.IntN(5000)))) {
							hits++
						}
					default:
						if m.scan(randomQuery(m, rng, keys)) == 0 {
							served++
						}
					}
					if step%100 == 0 {
						m.audit(budget)
					}
				}
				if hits == 0 || served == 0 && name != "tiny" {
					t.Errorf("memory answered %d gets and %d scans", hits, served)
				}
			})
		})
	}
}

func TestMaybeWritten(t *testing.T) {
	m := newModel(t, 0)
	m.put(1, 5)
	k := []byte(key(1))
	if !m.MaybeWritten(k, m.now) || m.MaybeWritten(k, m.now+1) || m.AnyWritten(m.now+1) {
		t.Error("wrong about an applied write")
	}
	if m.invalidate(between(5, 6)); !m.MaybeWritten([]byte(key(5)), m.now) {
		t.Error("sure of a key that was invalidated")
	}
}

type emptyDisk struct{}

func (emptyDisk) Walk(*codec.Query, span.Span, codec.Visitor) error        { return nil }
func (emptyDisk) Latest(span.Span, bool, func() bool, codec.Visitor) error { return nil }

// Blocks are unmapped, so a use after Close ends the process. Before it, shards
// and pages take blocks from each other, which must not deadlock.
func TestCloseUnderUse(t *testing.T) {
	e := New(80 << 10)
	record := (&codec.Write{Kind: codec.KindPut, StartTS: 1, Short: make([]byte, 100)}).Append(nil)
	var halfway, done sync.WaitGroup
	use := func(op func(i int)) {
		halfway.Add(1)
		done.Go(func() {
			for i := range 10000 {
				if op(i); i == 5000 {
					halfway.Done()
				}
			}
		})
	}
	get := func(i int) bool {
		hit, ticket, _ := e.Version([]byte(key(i%900)), tso.Max, true, new(codec.Version))
		e.Fill(ticket, []byte(key(i%900)), 2, record, nil)
		return hit
	}
	use(func(i int) { get(i) })
	use(func(i int) {
		e.Apply([]codec.Mod{{Family: codec.FamilyWrite, Key: []byte(key(i % 900)), TS: tso.Timestamp(i + 3), Value: record}})
	})
	use(func(i int) {
		q := codec.Query{Span: between(i/3%900, i/3%900+9), TS: tso.Max, Rows: 9, DeletesAbove: tso.Max}
		_ = e.Scan(&q, true, emptyDisk{}, func([]byte, *codec.Version) bool { return true })
	})
	halfway.Wait()
	if err := e.Close(); err != nil {
		t.Error(err)
	}
	done.Wait()
	if get(1); get(1) || e.Usage() != (Usage{}) {
		t.Errorf("a closed engine holds %+v", e.Usage())
	}
}
