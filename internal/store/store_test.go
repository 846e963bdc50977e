package store_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func waitFor(key string, startTS tso.Timestamp) *store.LockRequest {
	return &store.LockRequest{Wait: store.Forever, LockRequest: mvcc.LockRequest{
		Keys: []mvcc.LockKey{{Key: []byte(key)}}, Primary: []byte(key), StartTS: startTS, ForUpdateTS: startTS, Force: true,
	}}
}

func TestWritesThatArriveDuringASyncShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var groups []int
		synced := make(chan struct{})
		f := newFixture(t, roomy, func(e *engine.Engine, apply store.Apply) store.Log {
			return store.NewLocalLog(e, func(lists [][]codec.Mod) {
				<-synced
				groups = append(groups, len(lists))
				apply(lists)
			})
		})
		f.order("k", "first")
		synctest.Wait()
		var last store.Ordered
		for i := range 20 {
			last = f.order("k", strconv.Itoa(i))
		}
		close(synced)
		must(t, last.Wait())
		if !slices.Equal(groups, []int{1, 20}) {
			t.Errorf("groups of %v writes, want 1 and then 20", groups)
		}
		f.expect("get ts=max key=k", "k: 19")
	})
}

// A key that enters the in-memory engine while a write to it is under way must
// not be left there with its old value.
func TestKeyLoadedDuringAWriteStaysCurrent(t *testing.T) {
	for _, stage := range []string{"ordered", "visible"} {
		t.Run(stage, func(t *testing.T) {
			withHeldLog(t, func(t *testing.T, f *fixture, log *heldLog) {
				f.do("write start=1 commit=2; put k=old", "prewrite start=10; put k=new")
				log.hold()
				commit := start(f.request("commit start=10 commit=20 key=k"))
				if stage == "visible" {
					log.show()
				}
				f.expect("get ts=5 key=k", "k: old")
				log.release()
				must(t, commit.failure())
				f.expect("get ts=30 key=k", "k: new")
				f.expect("get ts=5 key=k", "k: old")
			})
		})
	}
}

func TestReloadFollowsTheDisk(t *testing.T) {
	withHeldLog(t, func(t *testing.T, f *fixture, _ *heldLog) {
		f.do("write start=1 commit=2; put a=old; put b=old", "batch-get ts=5 key=(a,b,c)", "prewrite start=6; put c=1; put z=1")
		put := codec.Write{Kind: codec.KindPut, StartTS: 10, Short: []byte("new")}
		lock := codec.Lock{Kind: codec.KindDelete, StartTS: 12, Primary: []byte("p")}
		must(t, f.engine.Write([]codec.Mod{
			{Family: codec.FamilyWrite, Key: []byte("a"), TS: 20, Value: put.Append(nil)},
			{Family: codec.FamilyLock, Key: []byte("b"), Value: lock.Append(nil)},
			{Family: codec.FamilyLock, Key: []byte("c"), Delete: true},
		}))
		time.Sleep(time.Millisecond)
		must(t, f.reload(span.Span{End: []byte("d")}))

		const want = "a: new\nb: locked by 12\nz: locked by 6"
		f.expect("batch-get ts=30 key=(a,b,c,z)", want)
		f.expect("scan ts=30", want)
		if _, err := f.request("prewrite start=15; put a=stale")(); !errors.Is(err, errs.ErrConflict) {
			t.Errorf("prewrite under the new version: got %v, want a conflict", err)
		}
		// Another node may have served reads of the span until now.
		f.expect("prewrite start=30 one-phase; put c=2", "committed=1ms+1")
	})
}

func TestDamagedRecordsFailOnlyTheirKeys(t *testing.T) {
	withHeldLog(t, func(t *testing.T, f *fixture, _ *heldLog) {
		f.do("write start=1 commit=2; put a=1; put b=1; put c=x*300; put d=1")
		must(t, f.engine.Write([]codec.Mod{
			{Family: codec.FamilyLock, Key: []byte("a"), Value: []byte("?")},
			{Family: codec.FamilyWrite, Key: []byte("b"), TS: 2, Value: []byte("?")},
			{Family: codec.FamilyDefault, Key: []byte("c"), TS: 1, Delete: true},
		}))
		f.restart()
		for _, key := range []string{"a", "b", "c"} {
			for _, text := range []string{"get ts=5 key=", "lock start=5 values key=", "scan ts=5 from="} {
				if _, err := f.request(text + key)(); !errors.Is(err, errs.ErrCorrupt) {
					t.Errorf("%s%s: got %v, want corruption", text, key, err)
				}
			}
		}
		f.expect("get ts=5 key=d", "d: 1")
	})
}

func TestWaitEndsWithItsContext(t *testing.T) {
	withHeldLog(t, func(t *testing.T, f *fixture, _ *heldLog) {
		f.do("lock start=5 key=k")
		ctx, cancel := context.WithCancel(t.Context())
		waiter := start(func() (string, error) {
			_, err := f.Lock(ctx, waitFor("k", 10))
			return "", err
		})
		cancel()
		if err := waiter.failure(); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want the context's error", err)
		}
		// The lock is not handed to someone who has left.
		f.do("unlock start=5 key=k", "lock start=20 key=k")
	})
}

func TestResolveTakesManyBatches(t *testing.T) {
	withHeldLog(t, func(t *testing.T, f *fixture, _ *heldLog) {
		const count = 2100
		req := &mvcc.PrewriteRequest{StartTS: 10, Primary: []byte("0000")}
		for i := range count {
			req.Mutations = append(req.Mutations, mvcc.Mutation{Key: fmt.Appendf(nil, "%04d", i)})
		}
		_, err := f.Prewrite(t.Context(), req)
		must(t, err)
		f.do("resolve start=10 commit=20")
		f.expect("scan-locks ts=max", "0 found")
		page, err := f.Scan(t.Context(), &mvcc.ScanRequest{Read: mvcc.Read{TS: 20}, Limit: 2 * count})
		if err != nil || len(page.Rows) != count {
			t.Errorf("got %d rows and %v, want %d", len(page.Rows), err, count)
		}
	})
}

// Whichever of a read and a one-phase commit comes second must notice the other.
func TestReadsAreRepeatableBesideOnePhaseCommits(t *testing.T) {
	withHeldLog(t, func(_ *testing.T, f *fixture, _ *heldLog) {
		const rounds = 300
		reads := []string{"batch-get key=(a,b)", "scan"}
		answers := make([]map[string]string, len(reads))
		var running sync.WaitGroup
		for i, read := range reads {
			answers[i] = map[string]string{}
			running.Go(func() {
				for range rounds {
					text := fmt.Sprintf("%s ts=%d", read, f.now())
					answers[i][text] = formatAnswer(f.request(text)())
				}
			})
		}
		for i := range rounds {
			f.do(fmt.Sprintf("prewrite start=%d one-phase; put a=%d; put b=%[2]d", f.now(), i))
		}
		running.Wait()
		for i := range reads {
			for text, answer := range answers[i] {
				f.expect(text, answer)
			}
		}
	})
}
