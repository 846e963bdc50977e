package gc_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// churn writes to most keys at each of 10, 20... 100, and returns what each of
// those timestamps sees.
func (r *rig) churn(rng *rand.Rand, keyCount int) map[tso.Timestamp]string {
	states := map[tso.Timestamp]string{}
	for ts := tso.Timestamp(10); ts <= 100; ts += 10 {
		var mutations []mvcc.Mutation
		for i := range keyCount {
			key := fmt.Sprintf("k%04d", i)
			mutations = append(mutations, []mvcc.Mutation{put(key, fmt.Sprint(ts)), put(key, fmt.Sprint(ts, long)), del(key), touch(key)}[rng.IntN(4)])
		}
		r.commit(ts, mutations...)
		states[ts], _ = r.state(ts)
	}
	return states
}

func (r *rig) state(ts tso.Timestamp) (string, error) {
	page, err := r.Store.Scan(r.Context(), &mvcc.ScanRequest{Read: mvcc.Read{TS: ts}, Limit: 1 << 20})
	var state []byte
	for _, row := range page.Rows {
		state = fmt.Appendf(state, "%s=%s\n", row.Key, row.Data)
	}
	return string(state), err
}

// isClean checks that nothing is stored but what the latest timestamp sees.
func (r *rig) isClean() {
	r.Helper()
	page, err := r.Store.Scan(r.Context(), &mvcc.ScanRequest{Read: mvcc.Read{TS: tso.Max}, Limit: 1 << 20})
	r.must(err)
	want := map[codec.Family]int{codec.FamilyWrite: len(page.Rows), codec.FamilyDefault: 0, codec.FamilyJournal: 0}
	for _, row := range page.Rows {
		if len(row.Data) >= len(long) {
			want[codec.FamilyDefault]++
		}
	}
	for f, want := range want {
		if got := len(r.entries(f, span.Span{})); got != want {
			r.Errorf("family %q has %d entries, want %d", f, got, want)
		}
	}
}

func TestPowerCuts(t *testing.T) {
	const safePoint = 75
	for path, keyCount := range map[string]int{"journal": 120, "sweep": 300} {
		t.Run(path, func(t *testing.T) {
			rng, disk := rand.New(rand.NewPCG(1, uint64(keyCount))), vfs.NewCrashableMem()
			var mu sync.Mutex
			var cuts []*vfs.MemFS
			var armed atomic.Bool
			r := newRig(t, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if armed.Load() && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
					mu.Lock()
					defer mu.Unlock()
					if !testing.Short() || len(cuts) < 2 || rng.IntN(3) == 0 {
						cuts = append(cuts, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * rng.IntN(3), RNG: rng}))
					}
				}
				return nil
			})))
			states := r.churn(rng, keyCount)
			armed.Store(true)
			r.collect(safePoint)
			armed.Store(false)
			r.close()
			refused := 0
			for _, cut := range cuts {
				r := newRig(t, cut)
				for _, ts := range []tso.Timestamp{30, 70, safePoint, 80, 100} {
					got, err := r.state(ts)
					if ts < safePoint && errors.Is(err, errs.ErrSnapshotTooOld) {
						refused++
					} else if err != nil || got != states[ts/10*10] {
						t.Fatalf("the read at %d has changed (%v)", ts, err)
					}
				}
				r.collect(200)
				r.isClean()
				r.close()
			}
			if refused == 0 {
				t.Errorf("none of %d cuts came after the safe point was stored", len(cuts))
			}
		})
	}
}

func TestWorkFollowsTheWrites(t *testing.T) {
	r := newRig(t, vfs.NewMem())
	r.plant(padding())
	r.collect(10)
	before := r.GC.Stats()
	r.commit(20, put("z7", "new"))
	r.collect(30)
	r.collect(40)
	if after := r.GC.Stats(); after.Visited-before.Visited != 2 || after.Removed != 1 {
		t.Errorf("one overwrite took the figures from %+v to %+v", before, after)
	}
}

func TestCancelStopsARound(t *testing.T) {
	r := newRig(t, vfs.NewMem())
	r.churn(rand.New(rand.NewPCG(1, 1)), 300)
	ctx, cancel := context.WithCancel(t.Context())
	r.onBatch(cancel)
	if err := r.tryCollect(ctx, 200); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	r.collect(200)
	r.isClean()
}

func TestCloseStopsARound(t *testing.T) {
	disk := vfs.NewMem()
	r := newRig(t, disk)
	r.churn(rand.New(rand.NewPCG(1, 1)), 300)
	var closing sync.WaitGroup
	r.onBatch(sync.OnceFunc(func() {
		closing.Go(r.close)
		// This round has the turn, so another can only end when the collector stops.
		if err := r.GC.Collect(t.Context()); !errors.Is(err, errs.ErrClosed) {
			t.Errorf("a waiting round got %v", err)
		}
	}))
	if err := r.tryCollect(t.Context(), 200); !errors.Is(err, errs.ErrClosed) {
		t.Errorf("got %v", err)
	}
	closing.Wait()
	r = newRig(t, disk)
	r.collect(200)
	r.isClean()
}

func TestIdleStoreIsLeftAlone(t *testing.T) {
	t.Parallel()
	var writes atomic.Int64
	r := newRig(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		// Only the log: Pebble may still be tidying its tables.
		if op.Kind == errorfs.OpFileWrite && strings.HasSuffix(op.Path, ".log") {
			writes.Add(1)
		}
		return nil
	})))
	r.commit(10, put("k", "v"))
	r.collect(20)
	stats, written := r.GC.Stats(), writes.Load()
	r.now.Store(1000)
	time.Sleep(2200 * time.Millisecond) // two rounds' time; on a slow machine it only proves less
	if r.GC.Stats() != stats || writes.Load() != written {
		t.Errorf("stats went from %+v to %+v, with %d writes", stats, r.GC.Stats(), writes.Load()-written)
	}
}
