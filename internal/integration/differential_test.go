package integration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/memengine"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
)

const keyCount = 600

func key(i int) []byte { return fmt.Appendf(nil, "k%04d", i) }

// A world is one store under random transactions. Their answers are checked
// afterwards, once the model knows every commit.
type world struct {
	*testing.T
	node.Node
	client *txn.Client

	mu      sync.Mutex
	changes [keyCount][]change
	answers []answer
}

// A change to the empty value is a Delete.
type change struct {
	ts    tso.Timestamp
	value string
}

// An answer is the rows that a read gave for some keys, taken in that order.
type answer struct {
	how      string
	ts       tso.Timestamp
	keys     []int
	keysOnly bool
	rows     []string
}

func newWorld(t *testing.T, memory int64) *world {
	w := &world{T: t}
	var err error
	// Wrapped, so that tables are laid out as on a real disk.
	w.Engine, err = engine.Open(engine.Config{Dir: "db", FS: struct{ vfs.FS }{vfs.NewMem()}, Memory: 4 << 20})
	must(t, err)
	w.Oracle = tso.NewOracle(0, func(tso.Timestamp) error { return nil }, time.Now)
	w.Holds, err = gc.LoadHolds(w.Engine.Records, time.Nanosecond, w.Oracle.Next)
	must(t, err)
	// Small enough that a large transaction flushes, and its locks spill.
	w.Store, err = store.Open(store.Config{Engine: w.Engine, Oracle: w.Oracle, Memory: memory, LockMemory: 16 << 10})
	must(t, err)
	w.client = txn.NewClient(store.Embedded{Store: w.Store}, txn.Limits{Buffer: 8 << 10, Reads: 1 << 20, Pinned: 1 << 20})
	w.client.Holds = w.Holds
	w.GC = gc.Start(gc.Config{
		Engine: w.Engine, Store: w.Store, Holds: w.Holds, Resolve: w.client.Recover, Memory: 8 << 10, Logger: slog.Default(),
	})
	t.Cleanup(func() { must(t, w.Close()) })
	return w
}

func (w *world) record(a answer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answers = append(w.answers, a)
}

// pick favours a few keys, so that some ranges are hot.
func pick(rng *rand.Rand) int { return rng.IntN([]int{60, keyCount}[rng.IntN(2)]) }

func run(from, n int) (keys []int) {
	for i := from; i < min(from+n, keyCount); i++ {
		keys = append(keys, i)
	}
	return keys
}

func read(rng *rand.Rand, tx *txn.Txn) (a answer, err error) {
	a.ts = tx.ReadTS()
	switch rng.IntN(4) {
	case 0:
		a.how, a.keys = "get", []int{pick(rng)}
		value, err := tx.Get(key(a.keys[0]))
		if errors.Is(err, errs.ErrNotFound) {
			return a, nil
		}
		a.rows = []string{string(key(a.keys[0])) + string(value)}
		return a, err
	case 1:
		a.how, a.keys = "batch get", run(pick(rng), 8)
		var keys [][]byte
		for _, i := range a.keys {
			keys = append(keys, key(i))
		}
		values, err := tx.BatchGet(keys)
		for k, value := range values {
			a.rows = append(a.rows, k+string(value))
		}
		slices.Sort(a.rows)
		return a, err
	}
	a.how, a.keys, a.keysOnly = "scan", run(pick(rng), 1+rng.IntN(40)), rng.IntN(4) == 0
	var r txn.Range
	r.Start, r.End, r.KeysOnly = key(a.keys[0]), key(a.keys[0]+len(a.keys)), a.keysOnly
	if r.Reverse = rng.IntN(2) == 0; r.Reverse {
		slices.Reverse(a.keys)
	}
	err = tx.Scan(r, func(k, value []byte) bool {
		a.rows = append(a.rows, string(k)+string(value))
		return true
	})
	return a, err
}

// write runs one transaction. If it commits, what it read must hold just before
// its commit as well.
func (w *world) write(ctx context.Context, rng *rand.Rand, meanwhile func() error) (committed bool, err error) {
	var tx txn.Txn
	if err := w.client.Begin(ctx, &tx, txn.Options{}); err != nil {
		return false, err
	}
	defer func() { _ = tx.Rollback() }()
	a, err := read(rng, &tx)
	if err != nil {
		return false, err
	}
	w.record(a)
	if err := meanwhile(); err != nil {
		return false, err
	}
	if rng.IntN(5) == 0 {
		if _, err = tx.GetForUpdate(key(pick(rng))); errors.Is(err, errs.ErrNotFound) {
			err = nil
		}
	}
	keys, writes := []int{pick(rng), pick(rng)}, map[int]string{}
	if rng.IntN(25) == 0 {
		keys = run(rng.IntN(keyCount), 200)
	}
	for _, i := range keys {
		writes[i] = strings.Repeat(fmt.Sprintf(" %07d", rng.IntN(1e7)), []int{0, 0, 1, 1, 1, 1, 5, 5, 35, 200}[rng.IntN(10)])
		if writes[i] == "" {
			err = cmp.Or(err, tx.Delete(key(i)))
		} else {
			err = cmp.Or(err, tx.Put(key(i), []byte(writes[i])))
		}
	}
	if err == nil {
		err = tx.Commit()
	}
	if errors.Is(err, errs.ErrConflict) || errors.Is(err, errs.ErrDeadlock) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	a.how, a.ts = "validated "+a.how, tx.CommitTS()-1
	w.record(a)
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, value := range writes {
		w.changes[i] = append(w.changes[i], change{tx.CommitTS(), value})
	}
	return true, nil
}

func (w *world) view(ctx context.Context, rng *rand.Rand, asOf tso.Timestamp) (rows []string, err error) {
	var tx txn.Txn
	err = w.client.Run(ctx, &tx, txn.Options{ReadOnly: true, AsOf: asOf}, func() error {
		for range 4 {
			a, err := read(rng, &tx)
			if err != nil {
				return err
			}
			w.record(a)
			rows = append(rows, a.rows...)
		}
		return nil
	})
	return rows, err
}

// work runs steps, and returns all that they saw.
func (w *world) work(rng *rand.Rand, steps int) (transcript []string, err error) {
	ctx := w.Context()
	var past txn.Txn // holds the timestamp for AsOf
	for step := 0; step < steps && err == nil; step++ {
		if step%40 == 0 {
			if step > 0 {
				_ = past.Rollback()
			}
			if err := w.client.Begin(ctx, &past, txn.Options{ReadOnly: true}); err != nil {
				return nil, err
			}
		}
		var rows []string
		var committed bool
		switch op := rng.IntN(100); {
		case op < 25:
			committed, err = w.write(ctx, rng, func() error { return nil })
		case op < 40: // another commits between its read and its validation
			committed, err = w.write(ctx, rng, func() error {
				_, err := w.write(ctx, rng, func() error { return nil })
				return err
			})
		case op < 55:
			rows, err = w.view(ctx, rng, past.ReadTS())
		case op < 57:
			err = w.GC.Collect(ctx)
		case op < 62: // no answer is right or wrong at the latest timestamp, but there must be one
			_, err = w.Store.Scan(ctx, &mvcc.ScanRequest{Read: mvcc.Read{TS: tso.Max}, Span: span.Span{End: key(60)}, Limit: 60})
		default:
			rows, err = w.view(ctx, rng, 0)
		}
		transcript = append(transcript, fmt.Sprint(committed, rows))
	}
	return transcript, cmp.Or(err, past.Rollback())
}

func (w *world) check() {
	w.Helper()
	for _, changes := range w.changes {
		slices.SortFunc(changes, func(a, b change) int { return cmp.Compare(b.ts, a.ts) })
	}
	for _, a := range w.answers {
		var want []string
		for _, i := range a.keys {
			at := slices.IndexFunc(w.changes[i], func(c change) bool { return c.ts <= a.ts })
			switch {
			case at < 0 || w.changes[i][at].value == "":
			case a.keysOnly:
				want = append(want, string(key(i)))
			default:
				want = append(want, string(key(i))+w.changes[i][at].value)
			}
		}
		if !slices.Equal(a.rows, want) {
			w.Fatalf("%s at %d:\n got %.13q\nwant %.13q", a.how, a.ts, a.rows, want)
		}
	}
}

// usage is what the in-memory engine was seen to do.
type usage struct {
	peak, last            memengine.Usage
	lostPoints, lostPages bool
}

func (u *usage) sample(now memengine.Usage) {
	u.lostPoints, u.lostPages = u.lostPoints || now.Points < u.last.Points, u.lostPages || now.Pages < u.last.Pages
	u.peak, u.last = memengine.Usage{Points: max(u.peak.Points, now.Points), Pages: max(u.peak.Pages, now.Pages)}, now
}

// First one client, whose answers and conflicts must be the same whatever the
// memory. Then several at once, whose answers must be the model's.
func TestMemoryChangesNoAnswer(t *testing.T) {
	const on, starved = 2 << 20, 96 << 10
	seeds, rounds := uint64(2), 10
	if testing.Short() {
		seeds, rounds = 1, 4
	}
	for seed := range seeds {
		var transcripts [][]string
		for _, memory := range []int64{0, on, starved} {
			t.Run(fmt.Sprintf("seed %d, memory %d", seed, memory), func(t *testing.T) {
				w, rng := newWorld(t, memory), rand.New(rand.NewPCG(seed, 0))
				var transcript []string
				var used usage
				for range 6 * rounds {
					part, err := w.work(rng, 15)
					must(t, err)
					transcript = append(transcript, part...)
					used.sample(w.Store.Memory())
				}
				if transcripts = append(transcripts, transcript); !slices.Equal(transcript, transcripts[0]) {
					t.Error("the answers differ from those of the disk alone")
				}
				var clients sync.WaitGroup
				var running atomic.Int32
				for client := range uint64(4) {
					running.Add(1)
					clients.Go(func() {
						defer running.Add(-1)
						if _, err := w.work(rand.New(rand.NewPCG(seed, 1+client)), 40*rounds); err != nil {
							t.Error(err)
						}
					})
				}
				for ; running.Load() > 0; time.Sleep(time.Millisecond) {
					used.sample(w.Store.Memory())
				}
				clients.Wait()
				w.check()
				if (used.peak.Points > 0) != (memory > 0) || (used.peak.Pages > 0) != (memory > 0) ||
					memory == starved && (!used.lostPoints || !used.lostPages) || w.GC.Stats().Removed == 0 {
					t.Errorf("too little happened: %+v, %+v", used, w.GC.Stats())
				}
			})
		}
	}
}
