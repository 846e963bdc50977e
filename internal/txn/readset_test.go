package txn

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/perkv/perkv/internal/span"
)

func TestReadSetNeverLosesAKey(t *testing.T) {
	const unbounded = 1 << 30
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 0))
		set := readSet{limit: []int{200, 1000, unbounded}[seed%3]}
		var read []span.Span
		wasRead := func(key []byte) bool {
			return slices.ContainsFunc(read, func(s span.Span) bool { return s.Contains(key) })
		}
		check := func(key []byte, covered bool) {
			t.Helper()
			// Only coarsening may add a key.
			if was := wasRead(key); covered != was && (was || set.limit == unbounded) {
				t.Fatalf("seed %d: covered is %v for %q", seed, covered, key)
			}
		}
		for range rng.IntN(400) {
			key, in, reverse := randomKey(rng), randomSpan(rng), rng.IntN(2) == 0
			switch n := rng.IntN(150); {
			case n > 2 || !in.Contains(key):
				set.addKey(key)
				read = append(read, span.Point(slices.Clone(key)))
				clear(key)
			case n == 0:
				set.closeScan(set.openScan(in, reverse), true)
				read = append(read, in)
			default:
				scan := set.openScan(in, reverse)
				if scan.last = key; n == 1 {
					set.closeScan(scan, false)
				}
				consumed, _ := in.Cut(key, reverse)
				read = append(read, consumed)
			}
			probe := randomKey(rng)
			if check(probe, set.covers(probe)); set.size() > set.limit {
				t.Fatalf("seed %d: the set takes %d bytes of %d", seed, set.size(), set.limit)
			}
		}
		set.seal()
		sealed := set.asSpans()
		for range 200 {
			probe := randomKey(rng)
			check(probe, span.AnyContains(sealed, probe))
		}
	}
}
