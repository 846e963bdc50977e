package latch

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
)

func key(i int) []byte { return strconv.AppendInt(nil, int64(i), 10) }

func TestEachSlotIsTakenOnceInOrder(t *testing.T) {
	table := new(Table)
	var held Held
	for _, n := range []int{0, 1, sortLimit, sortLimit + 1, 3 * slotCount} {
		var keys [][]byte
		var want Held
		for i := range n {
			keys = append(keys, key(i/2)) // each twice
			want = append(want, slotOf(keys[i]))
		}
		slices.Sort(want)
		if held = table.Acquire(held, keys); !slices.Equal(held, slices.Compact(want)) {
			t.Fatalf("%d keys: the wrong slots are held", n)
		}
		table.Release(held)
	}
}

// Commands name their keys in any order, and on both sides of the sort limit.
func TestHoldersExcludeEachOtherWithoutDeadlock(t *testing.T) {
	const workers, rounds, keyCount = 4, 200, 2 * sortLimit
	table := new(Table)
	var owner [keyCount]int
	var running sync.WaitGroup
	for w := range workers {
		running.Go(func() {
			rng := rand.New(rand.NewPCG(uint64(w), 0))
			for range rounds {
				picked := rng.Perm(keyCount)[:rng.IntN(keyCount)]
				var keys [][]byte
				for _, i := range picked {
					keys = append(keys, key(i))
				}
				held := table.Acquire(nil, keys)
				for _, i := range picked {
					owner[i] = w
				}
				runtime.Gosched()
				if slices.ContainsFunc(picked, func(i int) bool { return owner[i] != w }) {
					t.Error("two workers held one key")
				}
				table.Release(held)
			}
		})
	}
	running.Wait()
}
