package txn

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
)

func randomKey(rng *rand.Rand) []byte {
	return []byte{byte(rng.IntN(40)), byte(rng.IntN(3)), 0}[:1+rng.IntN(3)]
}

// randomSpan leaves each end open now and then.
func randomSpan(rng *rand.Rand) span.Span {
	ends := [][]byte{nil, randomKey(rng), randomKey(rng), randomKey(rng)}
	return span.Span{Start: ends[rng.IntN(4)], End: ends[rng.IntN(4)]}
}

func sameValue(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }

// checkBuffer compares a buffer's every view with a map.
func checkBuffer(t *testing.T, rng *rand.Rand, b *buffer, model map[string][]byte) {
	t.Helper()
	keys := slices.Sorted(maps.Keys(model))
	if b.len() != len(keys) || !slices.EqualFunc(b.mutations(), keys, func(m mvcc.Mutation, key string) bool {
		got, found := b.get(m.Key)
		return found && string(m.Key) == key && sameValue(m.Value, model[key]) && sameValue(got.Value, m.Value)
	}) {
		t.Fatalf("the buffer holds %v, want %q", b.mutations(), model)
	}
	in, reverse, limit := randomSpan(rng), rng.IntN(2) == 0, 1+rng.IntN(50)
	keys = slices.DeleteFunc(keys, func(key string) bool { return !in.Contains([]byte(key)) })
	if reverse {
		slices.Reverse(keys)
	}
	page := b.page(in, reverse, false, limit)
	if page.More != (len(keys) >= limit) || !slices.EqualFunc(page.Rows, keys[:min(limit, len(keys))], func(row mvcc.Row, key string) bool {
		return string(row.Key) == key && sameValue(row.Data, model[key])
	}) {
		t.Fatalf("a page of %d in %q (reverse %v) is %v, want %q", limit, in, reverse, page, keys)
	}
}

func TestBufferAndItsFrozenViewsMatchMaps(t *testing.T) {
	trees := 0
	const seeds = 100
	for seed := range uint64(seeds) {
		rng := rand.New(rand.NewPCG(seed, 0))
		b, model := new(buffer), map[string][]byte{}
		view, viewModel := new(buffer), map[string][]byte{}
		for range rng.IntN(120) {
			key, value := randomKey(rng), [][]byte{nil, {}, randomKey(rng)}[rng.IntN(3)]
			b.set(mvcc.OpPut, key, value)
			model[string(key)] = bytes.Clone(value)
			clear(key) // the buffer has its own
			clear(value)
			if rng.IntN(40) == 0 {
				view, viewModel = b.frozen(), maps.Clone(model)
			}
			checkBuffer(t, rng, b, model)
			checkBuffer(t, rng, view, viewModel)
		}
		if b.tree != nil {
			trees++
		}
	}
	if trees == 0 || trees == seeds {
		t.Errorf("%d of %d buffers became trees, so one form is untested", trees, seeds)
	}
}

func TestBufferOfAscendingKeysStaysASlice(t *testing.T) {
	var b buffer
	for i := range 200 {
		b.set(mvcc.OpPut, []byte{byte(i)}, nil)
		b.frozen()
	}
	if b.tree != nil {
		t.Error("it became a tree")
	}
}
