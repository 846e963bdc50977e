package store_test

import (
	"cmp"
	"errors"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

// A budget is the memory that a store is given.
type budget struct{ engine, locks int64 }

var (
	roomy = budget{8 << 20, 1 << 20}
	// starved spills every lock but a primary, and caches no version.
	starved = budget{}
)

// A fixture is a store on an in-memory file system. Its clock starts at the Unix
// epoch, so in a synctest bubble the oracle counts 1, 2, 3 until time is moved.
type fixture struct {
	*store.Store
	t      *testing.T
	fs     vfs.FS
	born   time.Time
	budget budget
	newLog func(*engine.Engine, store.Apply) store.Log
	engine *engine.Engine
	oracle *tso.Oracle
}

func newFixture(t *testing.T, b budget, newLog func(*engine.Engine, store.Apply) store.Log) *fixture {
	f := &fixture{t: t, fs: vfs.NewMem(), born: time.Now(), budget: b, newLog: newLog}
	f.open()
	t.Cleanup(f.close)
	return f
}

func (f *fixture) open() {
	var err error
	f.engine, err = engine.Open(engine.Config{Dir: "db", FS: f.fs, Memory: 4 << 20})
	must(f.t, err)
	clock := func() time.Time { return time.Unix(0, 0).Add(time.Since(f.born)) }
	f.oracle = tso.NewOracle(0, func(tso.Timestamp) error { return nil }, clock)
	f.Store, err = store.Open(store.Config{
		Engine: f.engine, Oracle: f.oracle, Memory: f.budget.engine, LockMemory: f.budget.locks, NewLog: f.newLog,
	})
	must(f.t, err)
}

func (f *fixture) close() { must(f.t, errors.Join(f.Close(), f.engine.Close())) }

// restart lets a millisecond pass, so that the oracle is ahead of every small
// timestamp that a test has made up.
func (f *fixture) restart() {
	f.close()
	time.Sleep(time.Millisecond)
	f.open()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func keys(names ...string) [][]byte {
	list := make([][]byte, len(names))
	for i, name := range names {
		list[i] = []byte(name)
	}
	return list
}

// reload is what follows a change on disk that the store was not told of.
func (f *fixture) reload(in span.Span) error {
	now, err := f.oracle.Next()
	f.Advance(now)
	return cmp.Or(err, f.Reload(in))
}
