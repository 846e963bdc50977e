package perkv_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
)

func backUp(t *testing.T, db *perkv.DB, opts *perkv.BackupOptions) ([]byte, perkv.BackupInfo) {
	t.Helper()
	var file bytes.Buffer
	info, err := db.Backup(t.Context(), &file, opts)
	noErr(t, err)
	return file.Bytes(), info
}

func readersOf(files ...[]byte) (readers []io.Reader) {
	for _, file := range files {
		readers = append(readers, bytes.NewReader(file))
	}
	return readers
}

// bulkPairs have short and long values, of about 280 bytes on average.
func bulkPairs(n int) (pairs []string) {
	for i := range n {
		pairs = append(pairs, fmt.Sprintf("k%04d=%0*d", i, 254+i%50, i))
	}
	return pairs
}

func (api) TestBackupChain(t *testing.T) {
	long := strings.Repeat("v", 256)
	db := openDB(t, "a=1", "b=", "c="+long, "same=1")
	full, first := backUp(t, db, nil)
	commitPairs(t, db, "a", "b=2", "d=4", "same=1", "brief=1")
	commitPairs(t, db, "brief")
	unfinished := beginTxn(t, db)
	noErr(t, putPairs(unfinished, bulkPairs(600)...)) // enough to lie there as locks
	incremental, second := backUp(t, db, &perkv.BackupOptions{Since: first.Timestamp})
	noErr(t, unfinished.Rollback())
	wantEqual(t, fmt.Sprint(first.Keys, first.Changes, second.Keys, second.Changes), "4 4 4 3")
	noErr(t, second.Follows(first))
	wantErr(t, first.Follows(second), perkv.ErrBadBackup)
	verified, err := perkv.VerifyBackup(t.Context(), bytes.NewReader(incremental))
	noErr(t, err)
	wantEqual(t, verified, second)

	want := "b=2 c=" + long + " d=4 same=1"
	target := openDB(t, "once=1")
	wantErr(t, errOf(target.Restore(t.Context(), readersOf(full)...)), perkv.ErrNotEmpty, `"once"`)
	commitPairs(t, target, "once")
	restored, err := target.Restore(t.Context(), readersOf(full, incremental)...)
	noErr(t, err)
	wantEqual(t, restored, second)
	wantContents(t, target, want)

	wantErr(t, errOf(db.Backup(t.Context(), io.Discard, &perkv.BackupOptions{Since: 1})), perkv.ErrSnapshotTooOld)
	wantErr(t, errOf(db.Backup(t.Context(), io.Discard, &perkv.BackupOptions{Since: 1 << 62})), nil, "future")
}

func (api) TestFailedRestoreLeavesNothing(t *testing.T) {
	pairs := bulkPairs(2500)
	file, _ := backUp(t, openDB(t, pairs...), nil)
	db := openDB(t)
	wantErr(t, errOf(db.Restore(t.Context(), readersOf(file[:len(file)-1])...)), perkv.ErrBadBackup)
	wantContents(t, db, "")
	noErr(t, errOf(db.Restore(t.Context(), readersOf(file)...)))
	wantContents(t, db, strings.Join(pairs, " "))
	wantEqual(t, len(checkAll(t, db).Problems), 0)
}

func (api) TestBackupLeavesMemoryToHotData(t *testing.T) {
	db := openDB(t, bulkPairs(100)...)
	const passes = 8
	for range passes {
		backUp(t, db, nil)
	}
	wantEqual(t, db.Stats().HotRangeBytes, 0)
	for range passes {
		wantContents(t, db, strings.Join(bulkPairs(100), " "))
	}
	wantEqual(t, db.Stats().HotRangeBytes > 0, true)
}

func (api) TestBackupDuringTransfers(t *testing.T) { backUpDuringTransfers(t, openDB(t), false) }

func TestBackupOfCluster(t *testing.T) {
	cluster := servertest.StartCluster(t, 3, *seed, server.Config{})
	cluster.Nodes[0].SplitAt("f", "k", "p")
	db := cluster.Nodes[1].Dial(nil)
	backUpDuringTransfers(t, db, true)
	servertest.Await(t, "a check of every node", func() error {
		for report, err := range db.Check(t.Context()) {
			if err != nil || len(report.Problems) > 0 {
				return errors.Join(err, fmt.Errorf("found %q", report.Problems))
			}
		}
		return nil
	})
}

// backUpDuringTransfers requires that a chain of backups restores to the right total at each link.
// A cluster on a slow machine may lose its leaders, and calls may then fail.
func backUpDuringTransfers(t *testing.T, db *perkv.DB, mayFail bool) {
	const accounts = 20
	var stop atomic.Bool
	transfer := func(tx *perkv.Txn) error {
		for _, amount := range []int{-7, 7} {
			key := fmt.Sprintf("%c", 'a'+rand.N(accounts))
			text, err := readKey(tx.Get, key)
			balance, _ := strconv.Atoi(text) // an account that is absent has none
			if err == nil {
				err = putPairs(tx, pick(balance+amount == 0, key, fmt.Sprint(key, "=", balance+amount)))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	var clerks sync.WaitGroup
	defer clerks.Wait()
	defer stop.Store(true)
	for range 3 {
		clerks.Go(func() {
			for !stop.Load() {
				if err := db.Update(t.Context(), transfer); err != nil && !mayFail {
					t.Error(err)
					return
				}
			}
		})
	}
	var chain [][]byte
	var last perkv.BackupInfo
	for range 6 {
		servertest.Await(t, "a backup with changes", func() error {
			var file bytes.Buffer
			info, err := db.Backup(t.Context(), &file, &perkv.BackupOptions{Since: last.Timestamp})
			if !mayFail {
				noErr(t, err)
			}
			if err != nil || info.Changes == 0 {
				return errors.Join(err, errors.New("it has none"))
			}
			chain, last = append(chain, file.Bytes()), info
			return nil
		})
		dir := t.TempDir()
		noErr(t, errOf(perkv.RestoreDir(t.Context(), dir, readersOf(chain...)...)))
		tx, total := beginTxn(t, openDir(t, dir, &perkv.Options{ReadOnly: true})), 0
		for pair, err := range tx.Scan(perkv.Range{}) {
			noErr(t, err)
			balance, err := strconv.Atoi(string(pair.Value))
			noErr(t, err)
			total += balance
		}
		wantEqual(t, total, 0)
	}
}

// A hookedWriter calls its hook before the first write.
type hookedWriter struct {
	bytes.Buffer
	hook func()
}

func (w *hookedWriter) Write(p []byte) (int, error) {
	if w.Len() == 0 {
		w.hook()
	}
	return w.Buffer.Write(p)
}

func TestBackupOutlastsRetention(t *testing.T) {
	db := openDir(t, "", &perkv.Options{InMemory: true, MemoryLimit: smallMemory, Retention: time.Nanosecond})
	commitPairs(t, db, "a=1", "b=1")
	churn := func() {
		commitPairs(t, db, "a=2", "b")
		noErr(t, db.GC(t.Context()))
	}
	full := &hookedWriter{hook: churn}
	first, err := db.Backup(t.Context(), full, &perkv.BackupOptions{Hold: time.Hour})
	noErr(t, err)
	churn()
	incremental, second := backUp(t, db, &perkv.BackupOptions{Since: first.Timestamp})
	for want, chain := range map[string][][]byte{"a=1 b=1": {full.Bytes()}, "a=2": {full.Bytes(), incremental}} {
		dir := filepath.Join(t.TempDir(), "new")
		noErr(t, errOf(perkv.RestoreDir(t.Context(), dir, readersOf(chain...)...)))
		wantContents(t, openDir(t, dir, nil), want)
	}
	noErr(t, db.ReleaseHold(t.Context(), fmt.Sprint("backup/", first.Timestamp)))
	churn()
	wantErr(t, errOf(db.Backup(t.Context(), io.Discard, &perkv.BackupOptions{Since: second.Timestamp})), perkv.ErrSnapshotTooOld)
}

// A reader's timestamps are not recorded, and here they are ahead of the clock.
func TestReadOnlyBackupMissesNoLaterCommit(t *testing.T) {
	disk := vfs.NewMem()
	use := func(readOnly bool, skew time.Duration, fn func(*perkv.DB)) {
		db, err := openFS(disk, readOnly, skew)
		noErr(t, err)
		fn(db)
		noErr(t, db.Close())
	}
	var full, incremental []byte
	var info perkv.BackupInfo
	use(false, time.Hour, func(db *perkv.DB) { commitPairs(t, db, "a=1") })
	use(true, 2*time.Hour, func(db *perkv.DB) {
		full, info = backUp(t, db, nil)
		wantErr(t, errOf(db.Backup(t.Context(), io.Discard, &perkv.BackupOptions{Hold: time.Hour})), perkv.ErrReadOnly)
	})
	use(false, 0, func(db *perkv.DB) { commitPairs(t, db, "b=2") })
	use(true, 0, func(db *perkv.DB) { incremental, _ = backUp(t, db, &perkv.BackupOptions{Since: info.Timestamp}) })
	db := openDB(t)
	noErr(t, errOf(db.Restore(t.Context(), readersOf(full, incremental)...)))
	wantContents(t, db, "a=1 b=2")
}

func TestRestoreDir(t *testing.T) {
	pairs := bulkPairs(100)
	file, _ := backUp(t, openDB(t, pairs...), nil)
	dir := closedDir(t, "k0001=old")
	wantErr(t, errOf(perkv.RestoreDir(t.Context(), dir, readersOf(file)...)), perkv.ErrNotEmpty)
	db := openDir(t, dir, nil)
	deleted := commitPairs(t, db, "k0001")
	wantErr(t, errOf(perkv.RestoreDir(t.Context(), dir, readersOf(file)...)), perkv.ErrInUse)
	noErr(t, db.Close())

	wantErr(t, errOf(perkv.RestoreDir(t.Context(), dir, readersOf(file[:len(file)-1])...)), perkv.ErrBadBackup)
	noErr(t, errOf(perkv.RestoreDir(t.Context(), dir, readersOf(file)...)))
	db = openDir(t, dir, &perkv.Options{Retention: time.Hour})
	wantContents(t, db, strings.Join(pairs, " "))
	wantContents(t, db, "", perkv.AsOf(deleted))
	commitPairs(t, db, "k0001=new", "k0002")
	noErr(t, db.Close())
	db = openDir(t, dir, &perkv.Options{Retention: time.Nanosecond})
	noErr(t, db.GC(t.Context()))
	report := checkAll(t, db)
	wantEqual(t, fmt.Sprint(report.Keys, report.Writes, report.Problems), "99 99 []")
}

const restoredKeys = 100

// restoredOrEmpty requires all or nothing, and that nothing else is left behind.
func restoredOrEmpty(t *testing.T, disk vfs.FS) (restored bool) {
	t.Helper()
	db, err := openFS(disk, false, 0)
	noErr(t, err)
	defer func() { noErr(t, db.Close()) }()
	report := checkAll(t, db)
	if len(report.Problems) > 0 || report.Keys != 0 && report.Keys != restoredKeys {
		t.Fatalf("found %+v", report)
	}
	wantEqual(t, fmt.Sprint(filesOfKind(t, disk, "parent/db", "tmp")), "[]")
	return report.Keys > 0
}

func TestRestoreDirIsAtomic(t *testing.T) {
	file, _ := backUp(t, openDB(t, bulkPairs(restoredKeys)...), nil)
	restore := func(disk vfs.FS) error {
		return errOf(perkv.RestoreNode(t.Context(), node.Config{Dir: "parent/db", FS: disk}, readersOf(file)))
	}
	isWrite := func(op errorfs.Op) bool { return op.Kind.ReadOrWrite() == errorfs.OpIsWrite }
	// staging matches the writes from the first to a table of the restore on.
	staging := func() func(errorfs.Op) bool {
		var began atomic.Bool
		return func(op errorfs.Op) bool {
			if strings.Contains(op.Path, "temporary.000000") {
				began.Store(true)
			}
			return began.Load() && isWrite(op)
		}
	}

	disk, matches := vfs.NewCrashableMem(), staging()
	var mu sync.Mutex
	var cuts []*vfs.MemFS
	rng := rand.New(rand.NewPCG(*seed, 0))
	noErr(t, restore(intercept(disk, func(op errorfs.Op) error {
		if mu.Lock(); matches(op) {
			cuts = append(cuts, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * rng.IntN(3), RNG: rng}))
		}
		mu.Unlock()
		return nil
	})))
	wantEqual(t, restoredOrEmpty(t, disk.CrashClone(vfs.CrashCloneCfg{})), true)
	wantEqual(t, restoredOrEmpty(t, cuts[0]), false)
	for n, cut := range cuts {
		if testing.Short() && n%4 != 0 {
			continue
		}
		restoredOrEmpty(t, cut)
		failing := vfs.NewCrashableMem()
		err := restore((&fault{matches: staging(), n: int64(n + 1), lasting: n%2 == 0, err: syscall.EIO}).wrap(failing))
		if restored := restoredOrEmpty(t, failing.CrashClone(vfs.CrashCloneCfg{})); err == nil && !restored || err != nil && !errors.Is(err, syscall.EIO) {
			t.Fatalf("with write %d failing: error %v, restored %v", n+1, err, restored)
		}
	}
}
