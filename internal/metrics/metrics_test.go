package metrics

import (
	"flag"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

// TestMain fixes the seed, unless -rapid.seed gives another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

func TestBucketsIncludeTheirBounds(t *testing.T) {
	for d, want := range map[time.Duration]int{-1: 0, 0: 0, 256: 0, 257: 1, 512: 1, 513: 2, Bound(27): 27, Bound(27) + 1: 28, 99 * time.Hour: 28} {
		var h Histogram
		if h.Observe(d); h.Read().Buckets[want] != 1 {
			t.Errorf("%d ns is not in bucket %d: %v", d, want, h.Read())
		}
	}
}

func TestQuantileIsWithinAFactorOfTwo(t *testing.T) {
	durations := rapid.SliceOfN(rapid.Int64Range(257, int64(30*time.Second)), 1, 50)
	rapid.Check(t, func(t *rapid.T) {
		var h Histogram
		h.Observe(time.Hour)
		earlier, all := h.Read(), durations.Draw(t, "durations")
		for _, d := range all {
			h.Observe(time.Duration(d))
		}
		slices.Sort(all)
		for q, want := range map[float64]int64{0: all[0], 0.5: all[(len(all)-1)/2], 1: all[len(all)-1]} {
			if got := int64(h.Read().Sub(earlier).Quantile(q)); got > 2*want || want > 2*got {
				t.Fatalf("quantile %v is %d, want about %d", q, got, want)
			}
		}
	})
}

func TestStopwatchShowsARunUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Stopwatch
		want := func(text string) {
			t.Helper()
			time.Sleep(time.Second)
			if got := fmt.Sprint(s.Read()); got != text {
				t.Fatalf("got %s, want %s", got, text)
			}
		}
		want("0 0s 0s")
		s.Start()
		want("1 1s 1s")
		s.Start()
		s.Stop()
		want("1 2s 2s")
		s.Stop()
		want("1 2s 0s")
		s.Start()
		want("2 3s 1s")
	})
}

func TestContentionFindsHotKeysAmongMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Contention
		for i := range 100_000 {
			if c.Conflict(fmt.Append(nil, i)); i%20 == 0 {
				c.Wait([]byte("hot"))
			}
			if len(c.current) > trackedKeys {
				t.Fatalf("%d keys are tracked", len(c.current))
			}
		}
		if top := c.Read(); len(top) > reportedKeys || string(top[0].Key) != "hot" || top[0].Waits > 5000 || top[0].Waits < 4000 {
			t.Fatalf("got %+v", top)
		}
	})
}

func TestContentionForgets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Contention
		a, b := []byte("a"), []byte("b")
		c.Conflict(a)
		c.Conflict(b)
		time.Sleep(window)
		c.Wait(b)
		for _, want := range [][]ContendedKey{{{b, 1, 1}, {a, 1, 0}}, {{b, 0, 1}}, nil} {
			if got := c.Read(); !reflect.DeepEqual(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
			time.Sleep(window)
		}
	})
}

func TestNodesAddUp(t *testing.T) {
	node := func(n int64, lag time.Duration, keys ...ContendedKey) Snapshot {
		d := time.Duration(n)
		l := Latency{n, d, [Buckets]int64{3: n}}
		return Snapshot{
			Store{[Commands]int64{Resolve: n}, [Commands]Latency{Resolve: l}, [Modes]int64{TwoPhase: n}, n, n, n, n, l, keys, n, n, n, n},
			GC{lag, lag}, Disk{l, lag, n, n, d},
		}
	}
	a, b := []byte("a"), []byte("b")
	got, other := node(1, 5, ContendedKey{a, 3, 0}, ContendedKey{b, 1, 1}), node(2, 7, ContendedKey{b, 1, 1})
	if got.Add(&other); !reflect.DeepEqual(got, node(3, 7, ContendedKey{b, 2, 2}, ContendedKey{a, 3, 0})) {
		t.Errorf("got %+v", got)
	}
}
