package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/perkv/perkv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string, opts perkv.Options) *perkv.DB {
	t.Helper()
	opts.InMemory, opts.MemoryLimit = dir == "", 64<<20
	db, err := perkv.Open(dir, &opts)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

var (
	noRetention = perkv.Options{Retention: time.Nanosecond}
	theKey      = []byte("k")
)

// set commits a value for theKey, or for "-" deletes it.
func set(t *testing.T, db *perkv.DB, value string) perkv.Timestamp {
	t.Helper()
	tx, err := db.Begin(t.Context())
	must(t, err)
	if value == "-" {
		must(t, tx.Delete(theKey))
	} else {
		must(t, tx.Put(theKey, []byte(value)))
	}
	must(t, tx.Commit())
	return tx.CommitTS()
}

func getAsOf(t *testing.T, db *perkv.DB, ts perkv.Timestamp) (value []byte, err error) {
	err = db.View(t.Context(), func(tx *perkv.Txn) error {
		value, err = tx.Get(theKey)
		return err
	}, perkv.AsOf(ts))
	return value, err
}

func TestWhatHoldsTheSafePoint(t *testing.T) {
	begin := func(t *testing.T, db *perkv.DB, during func(), opts ...perkv.TxnOption) {
		tx, err := db.Begin(t.Context(), opts...)
		must(t, err)
		during()
		must(t, tx.Rollback())
	}
	for name, hold := range map[string]func(t *testing.T, db *perkv.DB, ts perkv.Timestamp, during func()){
		"Begin": func(t *testing.T, db *perkv.DB, _ perkv.Timestamp, during func()) { begin(t, db, during) },
		"AsOf": func(t *testing.T, db *perkv.DB, ts perkv.Timestamp, during func()) {
			begin(t, db, during, perkv.AsOf(ts))
		},
		"Begin until its context ends": func(t *testing.T, db *perkv.DB, _ perkv.Timestamp, during func()) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			_, err := db.Begin(ctx)
			must(t, err)
			during()
		},
		"View": func(t *testing.T, db *perkv.DB, _ perkv.Timestamp, during func()) {
			must(t, db.View(t.Context(), func(*perkv.Txn) error { during(); return nil }))
		},
		"Update": func(t *testing.T, db *perkv.DB, _ perkv.Timestamp, during func()) {
			must(t, db.Update(t.Context(), func(*perkv.Txn) error { during(); return nil }))
		},
		"History": func(t *testing.T, db *perkv.DB, _ perkv.Timestamp, during func()) {
			for _, err := range db.History(t.Context(), theKey) {
				must(t, err)
				during()
			}
		},
		"Hold": func(t *testing.T, db *perkv.DB, ts perkv.Timestamp, during func()) {
			must(t, db.Hold(t.Context(), "backup", ts, time.Hour))
			during()
			must(t, db.ReleaseHold(t.Context(), "backup"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			db := open(t, "", noRetention)
			set(t, db, "old")
			// It keeps ts readable until the holder has it.
			first, err := db.Begin(t.Context())
			must(t, err)
			var ts perkv.Timestamp
			hold(t, db, first.StartTS(), func() {
				must(t, first.Rollback())
				ts = set(t, db, "new") - 1
				must(t, db.GC(t.Context()))
				if value, err := getAsOf(t, db, ts); string(value) != "old" {
					t.Errorf("while held: got %q and %v", value, err)
				}
			})
			must(t, db.GC(t.Context()))
			if value, err := getAsOf(t, db, ts); !errors.Is(err, perkv.ErrSnapshotTooOld) || db.Stats().GCRemoved != 1 {
				t.Errorf("afterwards: got %q and %v, with %+v", value, err, db.Stats())
			}
		})
	}
}

func history(t *testing.T, db *perkv.DB) (values []string) {
	for v, err := range db.History(t.Context(), theKey) {
		if must(t, err); v.Deleted {
			v.Value = []byte("-")
		}
		values = append(values, string(v.Value))
	}
	return values
}

func TestHistoryAndRetention(t *testing.T) {
	dir := t.TempDir()
	db := open(t, dir, perkv.Options{})
	// Pages end by count, and then by size.
	var want []string
	var last perkv.Timestamp
	for i := range 300 {
		value := []string{"", "-", fmt.Sprint(i)}[i%3]
		if i > 295 {
			value = strings.Repeat(fmt.Sprint(i), 200<<10)
		}
		want, last = slices.Insert(want, 0, value), set(t, db, value)
	}
	must(t, db.GC(t.Context()))
	if got := history(t, db); !slices.Equal(got, want) {
		t.Errorf("got %d versions: %.8q", len(got), got)
	}
	must(t, db.Close())

	db = open(t, dir, perkv.Options{ReadOnly: true, Retention: time.Nanosecond})
	if err := db.GC(t.Context()); !errors.Is(err, perkv.ErrReadOnly) {
		t.Errorf("GC of a read-only database: %v", err)
	}
	must(t, db.Close())

	db = open(t, dir, perkv.Options{})
	if got := history(t, db); len(got) != len(want) {
		t.Errorf("a read-only open left %d versions", len(got))
	}
	must(t, db.Close())

	db = open(t, dir, noRetention)
	must(t, db.GC(t.Context()))
	must(t, db.Close())
	db = open(t, dir, perkv.Options{Retention: time.Hour})
	if _, err := getAsOf(t, db, last-1); !errors.Is(err, perkv.ErrSnapshotTooOld) || !slices.Equal(history(t, db), want[:1]) {
		t.Errorf("a longer retention brought history back: %v", err)
	}
}

func dirSize(t *testing.T, dir string) (size int64) {
	files, err := os.ReadDir(dir)
	must(t, err)
	for _, file := range files {
		if info, err := file.Info(); err == nil { // or else it has just been removed
			size += info.Size()
		}
	}
	return size
}

func TestSpaceReturns(t *testing.T) {
	const keys, valueSize = 2000, 1000
	for _, how := range []string{"by GC", "by itself"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			db := open(t, dir, noRetention)
			pin, err := db.Begin(t.Context())
			must(t, err)
			random, value := rand.NewChaCha8([32]byte{}), make([]byte, valueSize)
			for range 4 {
				must(t, db.Update(t.Context(), func(tx *perkv.Txn) (err error) {
					for i := 0; i < keys && err == nil; i++ {
						_, _ = random.Read(value)
						err = tx.Put(fmt.Append(nil, i), value)
					}
					return err
				}))
			}
			if size := dirSize(t, dir); size < 4*keys*valueSize {
				t.Fatalf("the history takes only %d bytes", size)
			}
			must(t, pin.Rollback())
			if how == "by GC" {
				must(t, db.GC(t.Context()))
			}
			for deadline := time.Now().Add(2 * time.Minute); dirSize(t, dir) > keys*valueSize*3/2; time.Sleep(20 * time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("%d bytes are left: %+v", dirSize(t, dir), db.Stats())
				}
			}
			must(t, db.Update(t.Context(), func(tx *perkv.Txn) error { return tx.DeleteRange(perkv.Range{}) }))
			must(t, db.GC(t.Context()))
			must(t, db.Close())
			if size := dirSize(t, dir); size > keys*valueSize/20 {
				t.Errorf("an empty database takes %d bytes", size)
			}
		})
	}
}

func TestCloseBesideReadsAndGC(t *testing.T) {
	db := open(t, "", noRetention)
	set(t, db, "v")
	var started, done sync.WaitGroup
	for _, op := range []func() error{
		func() error { return db.GC(t.Context()) },
		func() error { return db.Update(t.Context(), func(tx *perkv.Txn) error { return tx.Put(theKey, nil) }) },
		func() error {
			return db.View(t.Context(), func(tx *perkv.Txn) (err error) {
				for _, err = range tx.Scan(perkv.Range{}) {
					if err == nil {
						_, err = tx.Get(theKey)
					}
				}
				return err
			})
		},
	} {
		started.Add(1)
		done.Go(func() {
			var err error
			for i := 0; i < 2 && err == nil; i++ {
				err = op()
			}
			for started.Done(); err == nil; {
				err = op()
			}
			if !errors.Is(err, perkv.ErrClosed) {
				t.Error(err)
			}
		})
	}
	started.Wait()
	must(t, db.Close())
	done.Wait()
}
