package perkv_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/perkv/perkv"
)

// troubles reads the signs as docs/monitoring.md says to.
func troubles(s perkv.Stats) string {
	var found []string
	if s.Waiting+s.LockWaits.Count+s.Conflicts+s.Blocked+s.Deadlocks > 0 {
		found = append(found, "locks")
	}
	if s.GCLag > 2*time.Minute || s.SkippedPerRow() > 10 {
		found = append(found, "gc")
	}
	if s.DiskWritePending > 20*time.Millisecond || s.WriteStalls+s.WritesRefused > 0 {
		found = append(found, "disk")
	}
	return strings.Join(found, " ")
}

// inBubble runs a test on a clock that moves only when all is at rest.
func inBubble(t *testing.T, test func(*testing.T, *perkv.DB)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, openDir(t, "", &perkv.Options{InMemory: true, MemoryLimit: smallMemory}))
	})
}

func awaitStats(t *testing.T, db *perkv.DB, reached func(perkv.Stats) bool) perkv.Stats {
	t.Helper()
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		s := db.Stats()
		if reached(s) {
			return s
		}
		if time.Since(start) > patience {
			t.Fatalf("never reached: %+v", s)
		}
	}
}

func TestStatsCountHealthyWork(t *testing.T) {
	inBubble(t, func(t *testing.T, db *perkv.DB) {
		commitPairs(t, db, "a=1", "b=2", "c=3")
		tx := beginTxn(t, db)
		for range 6400 {
			wantValue(t, tx.Get, "a", "1")
		}
		noErr(t, errOf(tx.BatchGet([][]byte{[]byte("b"), []byte("z")})))
		wantScan(t, tx, perkv.Range{}, "a=1 b=2 c=3")
		wantScan(t, tx, perkv.Range{Reverse: true}, "c=3 b=2 a=1")
		noErr(t, tx.Rollback())

		s := db.Stats()
		gets := s.Commands["get"]
		wantEqual(t, fmt.Sprint(gets.Calls, s.Commands["batch_get"].Calls, s.Commands["scan"].Calls), "6400 1 2")
		wantEqual(t, gets.Latency.Count > 10 && gets.Latency.Count < 400, true) // about 100
		wantEqual(t, fmt.Sprint(s.Reads, s.DiskReads, s.RowsRead, s.VersionsSkipped), "6403 4 6408 0")
		wantEqual(t, s.MemoryHitRate(), 6399.0/6403)

		commitPairs(t, db, "d="+strings.Repeat("x", flushSize), "e="+strings.Repeat("x", flushSize), "f=6")
		time.Sleep(time.Hour)
		s = db.Stats()
		wantEqual(t, fmt.Sprint(s.OnePhaseCommits, s.AsyncCommits, s.TwoPhaseCommits), "1 0 1")
		wantEqual(t, s.DiskWrites.Count > 2, true)
		wantEqual(t, troubles(s), "")
	})
}

func TestStatsShowLockTrouble(t *testing.T) {
	inBubble(t, func(t *testing.T, db *perkv.DB) {
		first, second := beginTxn(t, db, perkv.Pessimistic()), beginTxn(t, db, perkv.Pessimistic())
		noErr(t, putPairs(first, "hot=1"))
		noErr(t, putPairs(second, "warm=2"))
		waiter := spawn(func() error { return finish(second, "hot=2") })
		time.Sleep(3 * time.Second)
		s := db.Stats()
		wantEqual(t, s.Waiting, 1)
		wantEqual(t, troubles(s), "locks")

		wantErr(t, putPairs(first, "warm=1"), perkv.ErrDeadlock)
		noErr(t, first.Rollback())
		noErr(t, receive(t, waiter))
		late := beginTxn(t, db)
		commitPairs(t, db, "hot=3")
		wantErr(t, finish(late, "hot=4"), perkv.ErrConflict)

		s = db.Stats()
		wantEqual(t, fmt.Sprint(s.Waiting, s.Deadlocks, s.Conflicts, s.LockWaits.Count, s.LockWaits.Sum), "0 1 1 2 3s")
		wantEqual(t, s.Commands["lock"].Latency.Quantile(1) >= 3*time.Second, true)
		wantEqual(t, fmt.Sprint(s.Contended), fmt.Sprint([]perkv.ContendedKey{{Key: []byte("hot"), Conflicts: 1, Waits: 1}, {Key: []byte("warm"), Waits: 1}}))
		wantEqual(t, troubles(s), "locks")
	})
}

func TestStatsShowGCTrouble(t *testing.T) {
	inBubble(t, func(t *testing.T, db *perkv.DB) {
		forgotten := beginTxn(t, db)
		for i := range 200 {
			commitPairs(t, db, fmt.Sprintf("job/%03d=x", i+1), fmt.Sprintf("job/%03d", i))
		}
		time.Sleep(time.Hour)
		wantContents(t, db, "job/200=x")
		s := db.Stats()
		wantEqual(t, s.GCLag.Round(time.Minute), time.Hour-s.Retention)
		wantEqual(t, s.GCLag-s.GCHeld <= time.Minute, true)
		wantEqual(t, s.SkippedPerRow() >= 200, true)
		wantEqual(t, troubles(s), "gc")

		noErr(t, forgotten.Rollback())
		noErr(t, db.GC(t.Context()))
		wantContents(t, db, "job/200=x")
		after := db.Stats()
		wantEqual(t, fmt.Sprint(after.GCLag, after.GCHeld, after.VersionsSkipped-s.VersionsSkipped), "0s 0s 0")
	})
}

func TestStatsShowDiskTrouble(t *testing.T) {
	for _, c := range []struct {
		name, file string
		shows      func(perkv.Stats) bool
	}{
		{"log hangs", ".log", func(s perkv.Stats) bool { return s.DiskWritePending > 20*time.Millisecond }},
		{"flush hangs", ".sst", func(s perkv.Stats) bool { return s.WriteStalls > 0 && s.WriteStallTime > 20*time.Millisecond }},
	} {
		t.Run(c.name, func(t *testing.T) {
			var hanging atomic.Bool
			healed := make(chan struct{})
			db, err := openFS(intercept(vfs.NewMem(), func(op errorfs.Op) error {
				if hanging.Load() && op.Kind == errorfs.OpFileWrite && strings.HasSuffix(op.Path, c.file) {
					<-healed
				}
				return nil
			}), false, 0)
			noErr(t, err)
			defer db.Close()
			heal := sync.OnceFunc(func() { hanging.Store(false); close(healed) })
			defer heal()

			hanging.Store(true)
			writer := spawn(func() (err error) {
				for i := 0; hanging.Load() && err == nil; i++ {
					err = db.Update(t.Context(), func(tx *perkv.Txn) error { return tx.Put(fmt.Append(nil, i), make([]byte, 32<<10)) })
				}
				return err
			})
			wantEqual(t, troubles(awaitStats(t, db, c.shows)), "disk")
			heal()
			noErr(t, receive(t, writer))
			s := awaitStats(t, db, func(s perkv.Stats) bool { return s.DiskWritePending == 0 })
			wantEqual(t, s.DiskWrites.Sum+s.WriteStallTime > 20*time.Millisecond, true)
		})
	}
	t.Run("disk is full", func(t *testing.T) {
		disk := vfs.NewMem()
		db, err := openFS(disk, false, 0)
		noErr(t, err)
		defer db.Close()
		disk.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 1 << 30, AvailBytes: 1})
		wantErr(t, finish(beginTxn(t, db), "a=1"), perkv.ErrDiskFull)
		wantEqual(t, db.Stats().WritesRefused, 1)
		wantEqual(t, troubles(db.Stats()), "disk")
	})
}

func TestLocksBeyondMemoryCostNoSync(t *testing.T) {
	const keys = 2000 // several times what the least memory holds
	db := openDir(t, t.TempDir(), &perkv.Options{MemoryLimit: 8 << 20})
	tx, before := beginTxn(t, db, perkv.Pessimistic()), db.Stats().DiskWrites.Count
	for i := range keys {
		noErr(t, putPairs(tx, fmt.Sprintf("k%04d=1", i)))
	}
	if syncs := db.Stats().DiskWrites.Count - before; syncs > keys/10 {
		t.Errorf("%d locks took %d syncs", keys, syncs)
	}
	waiter := awaitLock(t, beginTxn(t, db).GetForUpdate, "k1999", "1")
	noErr(t, tx.Commit())
	noErr(t, receive(t, waiter))
}

func TestDiskBytesCountsTheLog(t *testing.T) {
	dir := t.TempDir()
	db := openDir(t, dir, nil)
	for range 10 {
		commitPairs(t, db, "k=v")
	}
	logs, err := filepath.Glob(filepath.Join(dir, "*.log"))
	noErr(t, err)
	info, err := os.Stat(slices.Max(logs))
	noErr(t, err)
	if got := db.Stats().DiskBytes; got < info.Size() {
		t.Errorf("the directory takes %d bytes, and its log %d", got, info.Size())
	}
}
