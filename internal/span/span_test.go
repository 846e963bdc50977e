package span

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// universe is, in order, every key of up to three bytes from 0 and 1. Bounds
// are shorter, so that it holds the successor of each.
var universe, bounds = func() (all, short [][]byte) {
	var grow func(key []byte)
	grow = func(key []byte) {
		if all = append(all, key); len(key) < 3 {
			short = append(short, key)
			grow(slices.Concat(key, []byte{0}))
			grow(slices.Concat(key, []byte{1}))
		}
	}
	grow(nil)
	return all, short
}()

// set gives a span's keys as bits, by their place in the universe.
func set(s Span) (bits uint) {
	for i, key := range universe {
		if string(key) >= string(s.Start) && (len(s.End) == 0 || string(key) < string(s.End)) {
			bits |= 1 << i
		}
	}
	return bits
}

func everySpan() (spans []Span) {
	for _, start := range bounds {
		for _, end := range bounds {
			spans = append(spans, Span{start, end})
		}
	}
	return spans
}

func TestSpansBehaveAsSets(t *testing.T) {
	for _, a := range everySpan() {
		if a.Empty() != (set(a) == 0) {
			t.Errorf("%v: Empty is %t", a, a.Empty())
		}
		if single := set(a) == set(Point(a.Start)) && len(a.End) > 0; a.IsPoint() != single {
			t.Errorf("%v: IsPoint is %t", a, a.IsPoint())
		}
		for _, b := range everySpan() {
			both, either := set(a)&set(b), set(a)|set(b)
			if set(a.Intersect(b)) != both || a.Overlaps(b) != (both != 0) || set(a.Hull(b))&either != either {
				t.Errorf("%v and %v: Intersect %v, Overlaps %t, Hull %v", a, b, a.Intersect(b), a.Overlaps(b), a.Hull(b))
			}
		}
	}
}

func TestCutDividesAtTheKey(t *testing.T) {
	for _, s := range everySpan() {
		for i, key := range universe {
			bit := uint(1) << i
			if s.Contains(key) != (set(s)&bit != 0) || set(Point(key)) != bit {
				t.Errorf("%v, key %v: Contains is %t, and its point %v", s, key, s.Contains(key), Point(key))
			}
			if !s.Contains(key) {
				continue
			}
			for reverse, passed := range map[bool]uint{false: 2*bit - 1, true: ^(bit - 1)} {
				done, rest := s.Cut(key, reverse)
				if set(done) != set(s)&passed || set(rest) != set(s)&^passed || set(s.Beyond(done, reverse)) != set(rest) {
					t.Errorf("%v at %v, reverse %t: done %v, rest %v, beyond %v", s, key, reverse, done, rest, s.Beyond(done, reverse))
				}
			}
		}
	}
}

func TestMergeKeepsTheKeys(t *testing.T) {
	rng, all := rand.New(rand.NewPCG(1, 0)), everySpan()
	for range 2000 {
		var spans []Span
		var want uint
		for range rng.IntN(5) {
			s := all[rng.IntN(len(all))]
			spans, want = append(spans, s), want|set(s)
		}
		merged := Merge(slices.Clone(spans))
		for i, key := range universe {
			if AnyContains(merged, key) != (want>>i&1 == 1) {
				t.Fatalf("%v merged into %v, which is wrong about key %v", spans, merged, key)
			}
		}
		for i := 1; i < len(merged); i++ {
			if end := merged[i-1].End; len(end) == 0 || string(end) >= string(merged[i].Start) {
				t.Fatalf("%v merged into %v, which touch", spans, merged)
			}
		}
	}
}
