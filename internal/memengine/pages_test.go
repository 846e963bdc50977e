package memengine

import (
	"testing"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
)

func TestSecondScanLoads(t *testing.T) {
	for _, reverse := range []bool{false, true} {
		m := newModel(t, 400<<10)
		for range 5 {
			m.fill(300, 20)
		}
		q := m.latest(between(100, 200))
		q.Reverse = reverse
		if m.scan(q); m.loads != 0 {
			t.Errorf("reverse %v: the first scan loaded", reverse)
		}
		m.scan(q)
		if calls := m.scan(q); calls != 0 {
			t.Errorf("reverse %v: the third scan called the disk %d times", reverse, calls)
		}
		for _, ref := range m.ranges.tree.Items() {
			if p := ref.page; len(p.slots) != p.liveCells {
				t.Errorf("reverse %v: a page of %d keys has %d versions", reverse, p.liveCells, len(p.slots))
			}
		}
	}
}

func TestPagesFollowUpdatesWithoutGrowing(t *testing.T) {
	m := newModel(t, 400<<10)
	m.fill(100, 20)
	m.warm(m.latest(span.Span{}))
	loaded := m.Usage().Pages
	for i := range 3000 {
		m.put(i*7%100, 20)
		q := m.latest(span.Span{})
		if q.TS--; i%10 == 0 && m.scan(q) != 0 {
			t.Fatalf("a scan from just before update %d went to disk", i)
		}
	}
	if now := m.Usage().Pages; now > 2*loaded {
		t.Errorf("pages grew from %d to %d", loaded, now)
	}
}

func TestPagesSplitAndMerge(t *testing.T) {
	m := newModel(t, 400<<10)
	m.warm(m.latest(span.Span{}))
	m.fill(1000, 20)
	if calls, pages := m.scan(m.latest(span.Span{})), m.ranges.tree.Len(); calls != 0 || pages < 30 {
		t.Errorf("after inserts: %d disk calls, %d pages", calls, pages)
	}
	for i := range 1000 {
		m.delete(i * 7 % 1000)
	}
	if calls, pages := m.scan(m.latest(span.Span{})), m.ranges.tree.Len(); calls != 0 || pages != 1 {
		t.Errorf("after deletes: %d disk calls, %d pages", calls, pages)
	}
}

func TestUnscannedPageIsDropped(t *testing.T) {
	m := newModel(t, 400<<10)
	m.warm(m.latest(span.Span{}))
	for range 2 * maxUnread {
		m.put(1, 5)
	}
	if u := m.Usage(); u.Pages != 0 {
		t.Errorf("usage is %+v", u)
	}
}

func TestLargeScanFlushesNothing(t *testing.T) {
	m := newModel(t, 128<<10)
	m.fill(3000, 100)
	hot := m.latest(between(0, 50))
	m.warm(hot)
	m.get(key(2000), m.now)
	for range 2 {
		for from := 100; from < 3000; from += 100 {
			m.scan(m.latest(between(from, from+100)))
		}
	}
	if m.scan(hot) != 0 || !m.get(key(2000), m.now) {
		t.Error("hot data was evicted")
	}
}

func TestNewHotRangesEvictOldOnes(t *testing.T) {
	const budget = 32 << 10
	m := newModel(t, budget)
	m.fill(1000, 100)
	for from := 0; from < 1000; from += 20 {
		m.warm(m.latest(between(from, from+20)))
		m.audit(budget)
	}
}

func TestQueueHeadCrossesNoDeadKeys(t *testing.T) {
	const length = 200
	m := newModel(t, 400<<10)
	m.fill(length, 20)
	m.warm(m.latest(span.Span{}))
	for head := range 2000 {
		m.put(head+length, 20)
		m.delete(head)
		q := m.latest(span.Span{})
		if q.Rows = 1; head%10 == 0 && m.scan(q) != 0 {
			t.Fatalf("item %d: the scan went to disk", head)
		}
		dead := 0
		for _, ref := range m.ranges.tree.Items() {
			if dead += len(ref.page.slots) - ref.page.liveCells; ref.page.liveCells > 0 {
				break
			}
		}
		if dead > 100 {
			t.Fatalf("item %d: %d dead cells lie at the head", head, dead)
		}
	}
}

// A write must reach the pages through the load's snapshot or through Apply,
// however the three are ordered.
func TestWriteBesideALoad(t *testing.T) {
	for name, race := range map[string]func(m *model, store func()){
		"stored and applied during": func(m *model, store func()) { m.duringLoad = func() { store(); m.apply() } },
		"stored during":             func(m *model, store func()) { m.duringLoad = store },
		"stored before":             func(_ *model, store func()) { store() },
		"applied during":            func(m *model, store func()) { store(); m.duringLoad = m.apply },
	} {
		for _, kind := range []codec.Kind{codec.KindPut, codec.KindDelete} {
			m := newModel(t, 256<<10)
			m.fill(3, 5)
			race(m, func() { m.store(key(1), kind, m.tick(), 9, true) })
			m.ranges.load(span.Span{}, false, m)
			if m.apply(); m.scan(m.latest(span.Span{})) != 0 {
				t.Errorf("%v %s: the load was lost", kind, name)
			}
		}
	}
}

func TestLoadIsGivenUp(t *testing.T) {
	for name, during := range map[string]func(*model){
		"invalidated": func(m *model) { m.invalidate(between(1, 2)) },
		"closed":      func(m *model) { _ = m.Close() },
		"outrun by writes": func(m *model) {
			if m.fill(1000, 200); len(m.ranges.loads[0].missed) > 0 {
				t.Error("the load keeps writes without limit")
			}
		},
	} {
		m := newModel(t, 256<<10)
		m.fill(3, 5)
		m.duringLoad = func() { during(m) }
		if m.ranges.load(span.Span{}, false, m); m.Usage().Pages != 0 || len(m.ranges.loads) != 0 {
			t.Errorf("%s: usage is %+v", name, m.Usage())
		}
	}
}

// A scan that is under way keeps its answer while the pages ahead of it are
// evicted, or forget the versions that it needs.
func TestOldScanOutlivesEvictionAndPruning(t *testing.T) {
	m := newModel(t, 256<<10)
	m.fill(200, 20)
	q := m.latest(span.Span{})
	m.warm(q)
	seen := 0
	err := m.Scan(&q, true, m, func(k []byte, v *codec.Version) bool {
		if want := m.at(key(seen), q.TS, true); string(k) != key(seen) || string(v.Short) != string(want.Short) {
			t.Fatalf("row %d is %s = %s, want %s", seen, k, v.Short, want.Short)
		}
		if seen++; seen == 1 {
			m.invalidate(between(90, 100))
			for range 3 {
				m.fill(200, 20)
			}
		}
		return true
	})
	if err != nil || seen != 200 {
		t.Errorf("got %d rows and %v", seen, err)
	}
}

func TestPagesAnswerGets(t *testing.T) {
	m := newModel(t, 400<<10)
	m.fill(100, 20)
	m.warm(m.latest(span.Span{}))
	before := m.now
	m.put(1, 2000)
	m.delete(2)
	for _, k := range []string{key(0), key(1), key(2), key(3) + "?"} {
		if !m.getFromPage(k, before) || !m.getFromPage(k, m.now) {
			t.Errorf("%s was left to the disk", k)
		}
	}
}

func TestLoadLeavesLargeValuesUnread(t *testing.T) {
	m := newModel(t, 400<<10)
	m.fill(100, 500)
	m.warm(m.latest(span.Span{}))
	if pages := m.ranges.tree.Len(); m.longReads > 20 || pages > 20 {
		t.Errorf("100 keys took %d pages, and %d of their values were read", pages, m.longReads)
	}
}

func TestLargeRowsFillTheirPages(t *testing.T) {
	const rows, size = 70, 110 // seven to a block, and six within its fill size
	m := newModel(t, 48<<10)   // too small to read ahead
	m.fill(rows, size)
	m.warm(m.latest(span.Span{}))
	if pages := m.ranges.tree.Len(); pages > rows/7+1 {
		t.Errorf("%d rows took %d pages", rows, pages)
	}
}
