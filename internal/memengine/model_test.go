package memengine

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A model is an engine, and a disk under it that keeps every version.
type model struct {
	*testing.T
	*Engine
	disk map[string][]codec.Version // newest first
	keys []string                   // sorted, or nil
	now  tso.Timestamp
	// unapplied is what the disk shows, and the engine has not been told yet.
	unapplied [][]codec.Mod
	// walks and loads count the calls to the disk.
	walks, loads, longReads int
	// duringLoad, if set, runs once the next load has its snapshot.
	duringLoad func()
}

// newModel has blocks of 1 KiB for any budget up to 512 KiB.
func newModel(t *testing.T, budget int64) *model {
	m := &model{T: t, Engine: New(budget), disk: map[string][]codec.Version{}, now: 1}
	t.Cleanup(func() {
		if err := m.Close(); err != nil {
			t.Error(err)
		}
	})
	return m
}

func eachSeed(t *testing.T, test func(*testing.T, *rand.Rand)) {
	seeds := uint64(5)
	if testing.Short() {
		seeds = 1
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

func key(i int) string { return fmt.Sprintf("k%05d", i) }

func between(from, to int) span.Span {
	return span.Span{Start: []byte(key(from)), End: []byte(key(to))}
}

func (m *model) tick() tso.Timestamp {
	m.now += 10
	return m.now
}

// store writes a record to the disk alone. Its value tells it from any other.
func (m *model) store(k string, kind codec.Kind, ts tso.Timestamp, size int, onePhase bool) {
	v := codec.Version{CommitTS: ts, Write: codec.Write{Kind: kind, StartTS: ts - 1}}
	var mods []codec.Mod
	switch value := []byte(strings.Repeat(fmt.Sprint(k, ts), size/6+1)[:size]); {
	case kind != codec.KindPut:
	case size <= 255:
		v.Short = value
	default:
		if v.Long = value; onePhase {
			mods = append(mods, codec.Mod{Family: codec.FamilyDefault, Key: []byte(k), TS: v.StartTS, Value: value})
		}
	}
	if _, known := m.disk[k]; !known {
		m.keys = nil
	}
	at := 0
	for at < len(m.disk[k]) && m.disk[k][at].CommitTS > ts {
		at++
	}
	m.disk[k] = slices.Insert(m.disk[k], at, v)
	m.unapplied = append(m.unapplied, append(mods, codec.Mod{Family: codec.FamilyWrite, Key: []byte(k), TS: ts, Value: v.Append(nil)}))
}

func (m *model) apply() {
	for _, mods := range m.unapplied {
		m.Apply(mods)
	}
	m.unapplied = nil
}

func (m *model) put(i, size int) {
	m.store(key(i), codec.KindPut, m.tick(), size, true)
	m.apply()
}

func (m *model) delete(i int) {
	m.store(key(i), codec.KindDelete, m.tick(), 0, true)
	m.apply()
}

func (m *model) fill(keys, size int) {
	for i := range keys {
		m.put(i, size)
	}
}

// storeRandom writes any kind of record, now and then below newer ones.
func (m *model) storeRandom(rng *rand.Rand, k string) {
	kind := []codec.Kind{codec.KindPut, codec.KindPut, codec.KindPut, codec.KindDelete, codec.KindDelete, codec.KindLock}[rng.IntN(6)]
	size := []int{0, 5, 5, 20, 20, 40, 100, 255, 280, 2000}[rng.IntN(10)]
	ts := m.tick()
	if late := ts - min(ts-2, tso.Timestamp(1+rng.IntN(3000))); rng.IntN(30) == 0 && m.at(k, late, false).CommitTS != late {
		ts = late
	}
	m.store(k, kind, ts, size, rng.IntN(2) == 0)
}

// at returns the key's newest record at or below ts, or only its Put or Delete.
func (m *model) at(k string, ts tso.Timestamp, onlyChanges bool) codec.Version {
	for _, v := range m.disk[k] {
		if v.CommitTS <= ts && (!onlyChanges || v.Kind.ChangesValue()) {
			return v
		}
	}
	return codec.Version{}
}

type entry struct {
	key     string
	version codec.Version
}

func (m *model) entries(in span.Span, reverse bool, ts tso.Timestamp) (all []entry) {
	if m.keys == nil {
		m.keys = slices.Sorted(maps.Keys(m.disk))
	}
	from, _ := slices.BinarySearch(m.keys, string(in.Start))
	for _, k := range m.keys[from:] {
		if !in.Contains([]byte(k)) {
			break
		}
		if v := m.at(k, ts, true); v.Found() {
			all = append(all, entry{k, v})
		}
	}
	if reverse {
		slices.Reverse(all)
	}
	return all
}

func visitAll(entries []entry, visit codec.Visitor) error {
	for i := range entries {
		if !visit([]byte(entries[i].key), &entries[i].version) {
			break
		}
	}
	return nil
}

func (m *model) Walk(q *codec.Query, in span.Span, visit codec.Visitor) error {
	m.walks++
	return visitAll(m.entries(in, q.Reverse, q.TS), visit)
}

func (m *model) Latest(in span.Span, reverse bool, wantLong func() bool, visit codec.Visitor) error {
	m.loads++
	snapshot := m.entries(in, reverse, tso.Max)
	if during := m.duringLoad; during != nil {
		m.duringLoad = nil
		during()
	}
	return visitAll(snapshot, func(key []byte, v *codec.Version) bool {
		if v.HasLongValue() && wantLong() {
			m.longReads++
		} else {
			v.Long = nil
		}
		return visit(key, v)
	})
}

// value follows a long Put to the disk, by its start timestamp.
func (m *model) value(k string, v *codec.Version) string {
	if v.HasLongValue() && v.Long == nil {
		return string(m.at(k, v.StartTS+1, false).Long)
	}
	return string(v.Short) + string(v.Long)
}

// scan checks the first rows of a query against the disk, and returns how often
// the engine called the disk for them.
func (m *model) scan(q codec.Query) (diskCalls int) {
	m.Helper()
	type row struct {
		key, value string
		kind       codec.Kind
		commitTS   tso.Timestamp
	}
	var got, want []row
	into := func(rows *[]row) codec.Visitor {
		return func(k []byte, v *codec.Version) bool {
			if v.Kind == codec.KindPut || v.CommitTS > q.DeletesAbove {
				r := row{key: string(k), kind: v.Kind, commitTS: v.CommitTS}
				if !q.KeysOnly {
					r.value = m.value(r.key, v)
				}
				*rows = append(*rows, r)
			}
			return len(*rows) < q.Rows
		}
	}
	before := m.walks + m.loads
	if err := m.Scan(&q, true, m, into(&got)); err != nil {
		m.Fatal(err)
	}
	_ = visitAll(m.entries(q.Span, q.Reverse, q.TS), into(&want))
	if !slices.Equal(got, want) {
		m.Fatalf("%+v:\n got %.12v\nwant %.12v", q, got, want)
	}
	return m.walks + m.loads - before
}

func (m *model) latest(in span.Span) codec.Query {
	return codec.Query{Span: in, TS: m.now, Rows: 1 << 20, DeletesAbove: tso.Max}
}

// warm scans until the disk is left alone.
func (m *model) warm(q codec.Query) {
	m.Helper()
	for tries := 0; m.scan(q) > 0; tries++ {
		if tries == 20 {
			m.Fatalf("%+v is never served from memory", q)
		}
	}
}

// get checks a key against the disk, and after a miss fills it as the store would.
func (m *model) get(k string, ts tso.Timestamp) (hit bool) {
	m.Helper()
	m.getFromPage(k, ts)
	var got codec.Version
	hit, ticket, err := m.Version([]byte(k), ts, true, &got)
	if !hit {
		m.offer(ticket, k, m.at(k, tso.Max, false))
		return false
	}
	want := m.at(k, ts, false)
	if err != nil || got.CommitTS != want.CommitTS || got.Kind != want.Kind || m.value(k, &got) != m.value(k, &want) {
		m.Fatalf("%s at %d: got %+v, %v; want %+v", k, ts, got, err, want)
	}
	return true
}

func (m *model) getFromPage(k string, ts tso.Timestamp) (hit bool) {
	m.Helper()
	var got codec.Version
	if !m.Visible([]byte(k), ts, &got) {
		return false
	}
	want := m.at(k, ts, true)
	if put := want.Kind == codec.KindPut; put != (got.Kind == codec.KindPut) || put && (got.CommitTS != want.CommitTS || m.value(k, &got) != m.value(k, &want)) {
		m.Fatalf("%s at %d: a page gave %+v, want %+v", k, ts, got, want)
	}
	return true
}

func (m *model) offer(t Ticket, k string, v codec.Version) {
	var record []byte
	if v.Found() {
		record = v.Append(nil)
	}
	m.Fill(t, []byte(k), v.CommitTS, record, v.Long)
}

// audit checks that every block taken has an owner, and every count is right.
func (m *model) audit(budget int64) {
	m.Helper()
	blocks := m.ranges.tree.Len()
	for i := range m.shards {
		s := &m.shards[i]
		blocks += len(s.segments)
		live := 0
		for _, slot := range s.index.slots {
			if slot != 0 {
				live += s.at(uint32(slot)).size()
			}
		}
		if live != s.live {
			m.Fatalf("shard %d counts %d live bytes, and has %d", i, s.live, live)
		}
	}
	if u := m.Usage(); blocks != m.memory.taken || u.Points+u.Pages > budget {
		m.Fatalf("%d blocks are owned and %d taken; usage is %+v of %d", blocks, m.memory.taken, u, budget)
	}
	var last *page
	for _, ref := range m.ranges.tree.Items() {
		if last != nil && last.span.Overlaps(ref.page.span) {
			m.Fatalf("pages %q and %q overlap", last.span, ref.page.span)
		}
		last = ref.page
	}
}

func (m *model) invalidate(in span.Span) {
	m.Advance(m.tick())
	m.Invalidate(in)
}
