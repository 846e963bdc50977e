package gc_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is a node whose history ages only when the test says so. Its retention
// is nothing, so the safe point is wherever now is set.
type rig struct {
	*testing.T
	*node.Node
	now atomic.Uint64
	// beforeBatch, if set, runs before each write of collection.
	beforeBatch atomic.Pointer[func()]
	close       func()
}

type hookedLog struct {
	store.Log
	rig *rig
}

func (l hookedLog) Submit(p *store.Proposal) error {
	if hook := l.rig.beforeBatch.Load(); hook != nil && len(p.Mods) > 0 && p.Mods[0].Delete {
		(*hook)()
	}
	return l.Log.Submit(p)
}

func (r *rig) onBatch(hook func()) { r.beforeBatch.Store(&hook) }

func newRig(t *testing.T, fs vfs.FS) *rig {
	t.Helper()
	r := &rig{T: t}
	var err error
	r.Node, err = node.Open(node.Config{
		Dir: "db", FS: fs, MemoryLimit: 16 << 20,
		NewLog: func(e *engine.Engine, apply store.Apply) store.Log { return hookedLog{store.NewLocalLog(e, apply), r} },
	})
	r.must(err)
	r.close = sync.OnceFunc(func() { r.must(r.Close()) })
	t.Cleanup(r.close)
	r.loadHolds(time.Nanosecond)
	client := txn.NewClient(store.Embedded{Store: r.Store}, node.TxnLimits(16<<20))
	r.GC = gc.Start(gc.Config{
		Engine: r.Engine, Store: r.Store, Holds: r.Holds, Resolve: client.Recover,
		Memory: 8 << 10, Logger: slog.New(slog.DiscardHandler),
	})
	return r
}

func (r *rig) loadHolds(retention time.Duration) {
	var err error
	r.Holds, err = gc.LoadHolds(r.Engine.Records, retention, func() (tso.Timestamp, error) { return tso.Timestamp(r.now.Load()), nil })
	r.must(err)
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) tryCollect(ctx context.Context, now tso.Timestamp) error {
	r.now.Store(uint64(now))
	return r.GC.Collect(ctx)
}

func (r *rig) collect(now tso.Timestamp) {
	r.Helper()
	r.must(r.tryCollect(r.Context(), now))
}

var long = strings.Repeat("x", 300)

func put(key, value string) mvcc.Mutation {
	return mvcc.Mutation{Key: []byte(key), Value: []byte(value)}
}
func del(key string) mvcc.Mutation   { return mvcc.Mutation{Key: []byte(key), Op: mvcc.OpDelete} }
func touch(key string) mvcc.Mutation { return mvcc.Mutation{Key: []byte(key), Op: mvcc.OpLock} }
func keys(key string) [][]byte       { return [][]byte{[]byte(key)} }

func request(startTS tso.Timestamp, mutations ...mvcc.Mutation) *mvcc.PrewriteRequest {
	return &mvcc.PrewriteRequest{Mutations: mutations, Primary: mutations[0].Key, StartTS: startTS, TTL: 1 << 40}
}

func (r *rig) prewrite(startTS tso.Timestamp, mutations ...mvcc.Mutation) error {
	_, err := r.Store.Prewrite(r.Context(), request(startTS, mutations...))
	return err
}

// commit runs a transaction that starts just before it commits.
func (r *rig) commit(commitTS tso.Timestamp, mutations ...mvcc.Mutation) {
	r.Helper()
	r.must(r.prewrite(commitTS-1, mutations...))
	r.must(r.Store.Resolve(r.Context(), span.Span{}, mvcc.Outcomes{commitTS - 1: commitTS}))
}

// plant writes records as a replica is given them, past the rules.
func (r *rig) plant(mods []codec.Mod) {
	r.must(r.Engine.Write(mods))
	r.must(r.Store.Reload(span.Span{}))
}

func record(key string, commitTS tso.Timestamp, w codec.Write) codec.Mod {
	return codec.Mod{Family: codec.FamilyWrite, Key: []byte(key), TS: commitTS, Value: w.Append(nil)}
}

const absent = "absent"

// reads checks a key by a get, and by scans in both directions.
func (r *rig) reads(key string, ts tso.Timestamp, want string) {
	r.Helper()
	check := func(how string, data []byte, err error) {
		r.Helper()
		if got := string(data); err != nil || data == nil && want != absent || data != nil && got != want {
			r.Errorf("%s of %s at %d: got %.20q and %v, want %.20q", how, key, ts, got, err, want)
		}
	}
	value, err := r.Store.Get(r.Context(), mvcc.Read{TS: ts}, []byte(key))
	check("get", value.Data, err)
	for _, reverse := range []bool{false, true} {
		page, err := r.Store.Scan(r.Context(), &mvcc.ScanRequest{Read: mvcc.Read{TS: ts}, Span: span.Point([]byte(key)), Reverse: reverse, Limit: 1})
		check("scan", append(page.Rows, mvcc.Row{})[0].Data, err)
	}
	r.must(r.Store.Reload(span.Point([]byte(key)))) // so that the next read is of the disk again
}

// entries lists a family, as "key@ts".
func (r *rig) entries(f codec.Family, in span.Span) (all []string) {
	snap := r.Engine.Snapshot()
	defer snap.Release()
	r.must(snap.Entries(f, in, false, func(key []byte, ts tso.Timestamp, _ []byte) bool {
		all = append(all, fmt.Sprintf("%s@%d", key, ts))
		return true
	}))
	return all
}

func (r *rig) holds(f codec.Family, want string) {
	r.Helper()
	if got := strings.Join(r.entries(f, span.Span{Start: []byte("a"), End: []byte("z")}), " "); got != want {
		r.Errorf("family %c holds %.200q, want %.200q", f, got, want)
	}
}

// eachPath runs a test with a short journal, and with one that calls for a sweep.
func eachPath(t *testing.T, test func(*rig)) {
	t.Run("journal", func(t *testing.T) { test(newRig(t, vfs.NewMem())) })
	t.Run("sweep", func(t *testing.T) {
		r := newRig(t, vfs.NewMem())
		r.plant(padding())
		test(r)
	})
}

func padding() (mods []codec.Mod) {
	for i := range 1100 {
		mods = append(mods, record(fmt.Sprint("z", i), 2, codec.Write{Kind: codec.KindPut, StartTS: 1, Short: []byte{}}))
	}
	return mods
}
