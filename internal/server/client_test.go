package server_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pingcap/kvproto/pkg/coprocessor"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/tikv/client-go/v2/config"
	tikverr "github.com/tikv/client-go/v2/error"
	"github.com/tikv/client-go/v2/kv"
	"github.com/tikv/client-go/v2/rawkv"
	"github.com/tikv/client-go/v2/tikv"
	"github.com/tikv/client-go/v2/txnkv"

	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/server"
)

// These tests use TiKV's own Go client, as it is.

func newClient(t testing.TB, addr string) *txnkv.Client {
	t.Helper()
	c, err := txnkv.NewClient([]string{addr})
	noErr(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// A mode is a way to commit.
type mode struct {
	name                                    string
	async, onePhase, pessimistic, pipelined bool
	// reported is how the client describes such a commit within one region.
	reported string
}

var (
	twoPhase = mode{name: "2pc", reported: `"txn_commit_mode":"2pc"`}
	modes    = []mode{
		twoPhase,
		{name: "async", async: true, reported: `"txn_commit_mode":"async_commit"`},
		{name: "1pc", async: true, onePhase: true, reported: `"txn_commit_mode":"1pc"`},
		{name: "pessimistic", pessimistic: true, reported: `"txn_commit_mode":"2pc"`},
		{name: "pipelined", pipelined: true, reported: `"pipelined":true`},
	}
)

func (m mode) begin(ctx context.Context, c *txnkv.Client) (*txnkv.KVTxn, error) {
	startTS, err := c.GetTimestamp(ctx)
	if err != nil {
		return nil, err
	}
	opts := []tikv.TxnOption{tikv.WithStartTS(startTS)}
	if m.pipelined {
		opts = append(opts, tikv.WithPipelinedMemDB())
	}
	tx, err := c.Begin(opts...)
	if err == nil && !m.pipelined {
		tx.SetEnableAsyncCommit(m.async)
		tx.SetEnable1PC(m.onePhase)
		tx.SetPessimistic(m.pessimistic)
	}
	return tx, err
}

// finish sets some keys to one value, and commits.
func (m mode) finish(ctx context.Context, tx *txnkv.KVTxn, v string, names ...string) (err error) {
	if m.pessimistic {
		err = tx.LockKeys(ctx, kv.NewLockCtx(tx.StartTS(), kv.LockAlwaysWait, time.Now()), keys(names...)...)
	}
	for i := 0; i < len(names) && err == nil; i++ {
		err = tx.Set([]byte(names[i]), []byte(v))
	}
	if err != nil {
		_ = tx.Rollback()
		return err
	}
	return tx.Commit(ctx)
}

func (m mode) set(t testing.TB, c *txnkv.Client, v string, names ...string) {
	t.Helper()
	noErr(t, m.finish(t.Context(), must(m.begin(t.Context(), c)), v, names...))
}

// contents scans everything at a timestamp, both ways.
func contents(t testing.TB, c *txnkv.Client, ts uint64) string {
	t.Helper()
	var forward, backward []string
	for it := must(c.GetSnapshot(ts).Iter(nil, nil)); it.Valid(); noErr(t, it.Next()) {
		forward = append(forward, fmt.Sprintf("%s=%s", it.Key(), it.Value()))
	}
	for it := must(c.GetSnapshot(ts).IterReverse([]byte("~"), nil)); it.Valid(); noErr(t, it.Next()) {
		backward = append([]string{fmt.Sprintf("%s=%s", it.Key(), it.Value())}, backward...)
	}
	wantEqual(t, fmt.Sprint(backward), fmt.Sprint(forward))
	return strings.Join(forward, " ")
}

func TestCommitModes(t *testing.T) {
	t.Parallel()
	for _, m := range modes {
		t.Run(m.name, func(t *testing.T) {
			r := newRig(t)
			c := newClient(t, r.Addr)
			tx, loser := must(m.begin(r.ctx, c)), must(m.begin(r.ctx, c))
			var report string
			tx.SetCommitCallback(func(info string, _ error) { report = info })
			noErr(t, m.finish(r.ctx, tx, "1", "a", "m", "z"))
			wantText(t, report, m.reported)
			wantEqual(t, contents(t, c, tx.StartTS()), "")
			before := r.now()
			wantEqual(t, contents(t, c, before), "a=1 m=1 z=1")

			if err := m.finish(r.ctx, loser, "lost", "m"); !tikverr.IsErrWriteConflict(err) {
				t.Fatalf("got %v, want a write conflict", err)
			}

			// The client learns of these splits from its next requests.
			r.split("c", "p")
			m.set(t, c, "2", "a", "b", "m", "z")
			wantEqual(t, contents(t, c, r.now()), "a=2 b=2 m=2 z=2")
			wantEqual(t, contents(t, c, before), "a=1 m=1 z=1")
			found := must(c.GetSnapshot(before).BatchGet(r.ctx, keys("a", "b", "z")))
			wantEqual(t, fmt.Sprintf("%d %s %s", len(found), found["a"].Value, found["z"].Value), "2 1 1")
			if m.pipelined {
				readFlushedWrites(t, r, c)
			}
		})
	}
}

func readFlushedWrites(t *testing.T, r *rig, c *txnkv.Client) {
	tx := must(c.Begin(tikv.WithPipelinedMemDB()))
	noErr(t, tx.Set([]byte("a"), []byte("3")))
	noErr(t, tx.Delete([]byte("b")))
	must(tx.GetMemBuffer().Flush(true))
	noErr(t, tx.GetMemBuffer().FlushWait())
	eventually(t, "only the flushed locks are left", func() bool { return len(r.locks(latest)) == 2 })
	wantEqual(t, string(must(tx.Get(r.ctx, []byte("a"))).Value), "3")
	wantEqual(t, tikverr.IsErrNotFound(errOf(tx.Get(r.ctx, []byte("b")))), true)
	wantEqual(t, contents(t, c, r.now()), "a=2 b=2 m=2 z=2")
	noErr(t, tx.Commit(r.ctx))
	wantEqual(t, contents(t, c, r.now()), "a=3 m=2 z=2")
}

func TestClientOutlivesARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := newClient(t, r.Addr)
	ids := must(c.SplitRegions(r.ctx, keys("g", "p"), true, nil))
	wantEqual(t, len(ids), 2)
	noErr(t, c.WaitScatterRegionFinish(r.ctx, ids[0], 0))
	twoPhase.set(t, c, "1", "a", "m", "z")
	open, before := must(twoPhase.begin(r.ctx, c)), r.now()

	r.restart()
	wantEqual(t, fmt.Sprint(r.bounds()), "[g p]")
	wantEqual(t, r.now() > before, true)
	eventually(t, "the client is back", func() bool { return errOf(c.GetTimestamp(r.ctx)) == nil })
	noErr(t, twoPhase.finish(r.ctx, open, "2", "b", "y"))
	wantEqual(t, contents(t, c, r.now()), "a=1 b=2 m=1 y=2 z=1")
}

func TestRegionsSplitBySize(t *testing.T) {
	t.Parallel()
	r := newRigWith(t, server.Config{Tuning: cluster.Tuning{RegionSize: 256 << 10, Tick: 10 * time.Millisecond}})
	want := make([]string, 64)
	for i := range want {
		var noise strings.Builder
		for noise.Len() < 32<<10 {
			noise.WriteString(rand.Text())
		}
		r.put(fmt.Sprintf("k%02d", i), noise.String())
		want[i] = fmt.Sprintf("k%02d=%s", i, &noise)
	}
	r.restart() // sizes are those of tables, so the memtable must be flushed
	eventually(t, "the region splits", func() bool { return len(r.bounds()) >= 3 })
	wantEqual(t, contents(t, newClient(t, r.Addr), r.now()), strings.Join(want, " "))
}

func TestClientRunsGC(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := newClient(t, r.Addr)
	r.split("m")
	old := r.put("a", "old")
	r.put("a", "new")
	// One transaction died before it committed, and one after.
	accepted(t, r.prewrite("b", r.now()))
	startTS := r.now()
	accepted(t, r.prewrite("z", startTS, primary("c")))
	r.write("c", startTS, r.now())

	must(c.GetPDClient().UpdateServiceGCSafePoint(r.ctx, "backup", 3600, old))
	safePoint := r.now()
	wantEqual(t, must(c.GetPDClient().UpdateServiceGCSafePoint(r.ctx, "gc_worker", 3600, safePoint)), old)
	wantEqual(t, must(c.GC(r.ctx, safePoint)), old)
	r.wantValue("a", old, "old")

	must(c.GetPDClient().UpdateServiceGCSafePoint(r.ctx, "backup", 0, 0))
	wantEqual(t, must(c.GC(r.ctx, safePoint)), safePoint)
	wantEqual(t, must(c.GC(r.ctx, old)), safePoint)
	wantEqual(t, len(r.locks(latest)), 0)
	wantText(t, r.get("a", old).Error, "SnapshotTooOld")
	wantText(t, r.prewrite("d", old).Errors, "SnapshotTooOld")
	wantEqual(t, contents(t, c, safePoint), "a=new c=v z=v")

	noErr(t, r.db().GC(r.ctx))
	records := accepted(t, must(r.kv.MvccGetByKey(r.ctx, &pb.MvccGetByKeyRequest{Context: r.at("a"), Key: []byte("a")}))).Info
	wantEqual(t, len(records.Writes), 1)
}

func TestRangeDeletion(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := newClient(t, r.Addr)
	r.split("d", "p")
	for _, key := range strings.Fields("a b c e f q r s t") {
		r.put(key, "1")
	}
	accepted(t, r.prewrite("c", r.now()))
	before := r.now()
	wantEqual(t, must(c.DeleteRange(r.ctx, []byte("b"), []byte("f"), 2)), 2)
	wantEqual(t, contents(t, c, before), "a=1 f=1 q=1 r=1 s=1 t=1")
	noErr(t, c.UnsafeDestroyRange(r.ctx, []byte("f"), []byte("r")))
	must(c.DeleteRange(r.ctx, []byte("s"), nil, 1))
	wantEqual(t, contents(t, c, r.now()), "a=1 r=1")
	r.restart()
	for key, want := range map[string]string{"a": "1", "c": absent, "q": absent, "t": absent} {
		r.wantValue(key, latest, want)
	}
}

// The server's own words reach the user only if the client did not retry.
func TestUnsupportedModesAreNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	raw := must(rawkv.NewClient(r.ctx, []string{r.Addr}, config.Security{}))
	defer raw.Close()
	k, z := []byte("k"), []byte("z")
	_, _, errScan := raw.Scan(r.ctx, k, z, 10)
	_, _, errSwap := raw.SetAtomicForCAS(true).CompareAndSwap(r.ctx, k, nil, z)
	for _, err := range []error{
		errOf(raw.Get(r.ctx, k)), errOf(raw.BatchGet(r.ctx, keys("k"))), errOf(raw.GetKeyTTL(r.ctx, k)), errScan, errSwap,
		raw.Put(r.ctx, k, z), raw.BatchPut(r.ctx, keys("k"), keys("v")),
		raw.Delete(r.ctx, k), raw.BatchDelete(r.ctx, keys("k")), raw.DeleteRange(r.ctx, k, z), errOf(raw.Checksum(r.ctx, k, z)),
	} {
		wantText(t, err, "does not serve raw mode")
	}

	wantText(t, errOf(tikv.NewCodecPDClientWithKeyspace(tikv.ModeTxn, raw.GetPDClient(), "")), "API V1 only")
	v2 := r.at("k")
	v2.ApiVersion = pb.APIVersion_V2
	wantText(t, r.batch(batchedGet(v2, "k"))[0].GetGet().Error.Abort, "API V1 only")

	wantText(t, must(r.kv.Coprocessor(r.ctx, &coprocessor.Request{})).OtherError, "no coprocessor")
	wantText(t, must(must(r.kv.CoprocessorStream(r.ctx, &coprocessor.Request{})).Recv()).OtherError, "no coprocessor")
	wantText(t, must(must(r.kv.BatchCoprocessor(r.ctx, &coprocessor.BatchRequest{})).Recv()).OtherError, "no coprocessor")
}
