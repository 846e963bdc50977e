package perkv_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/goleak"

	"github.com/perkv/perkv"
)

// intercept calls before ahead of each operation, which fails if that does.
func intercept(fs vfs.FS, before errorfs.InjectorFunc) vfs.FS {
	return interceptedFS{errorfs.Wrap(fs, before), before}
}

type interceptedFS struct {
	vfs.FS
	before errorfs.InjectorFunc
}

// ReuseForWrite covers recycled logs, which errorfs leaves unwatched.
func (fs interceptedFS) ReuseForWrite(oldName, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.ReuseForWrite(oldName, name, category)
	if err != nil {
		return nil, err
	}
	return errorfs.WrapFile(f, errorfs.InjectorFunc(func(op errorfs.Op) error {
		op.Path = name
		return fs.before(op)
	})), nil
}

// A fault fails the nth operation that it matches and, if lasting, all later ones.
type fault struct {
	matches func(errorfs.Op) bool
	n       int64
	lasting bool
	err     error

	matched, ops atomic.Int64
}

func (f *fault) wrap(fs vfs.FS) vfs.FS {
	return intercept(fs, func(op errorfs.Op) error {
		if f.ops.Add(1); f.matches(op) {
			if n := f.matched.Add(1); n == f.n || n > f.n && f.lasting {
				return f.err
			}
		}
		return nil
	})
}

func (f *fault) struck() bool { return f.matched.Load() >= f.n }

// wantRest requires that the disk is soon left alone.
func (f *fault) wantRest(t *testing.T) {
	t.Helper()
	for start, last := f.ops.Load(), int64(-1); f.ops.Load() != last; time.Sleep(5 * time.Millisecond) {
		if last = f.ops.Load(); last-start > 2000 {
			t.Fatal("something keeps retrying on the failed disk")
		}
	}
}

func filesOfKind(t *testing.T, fs vfs.FS, dir, kind string) []string {
	t.Helper()
	names, err := fs.List(dir)
	noErr(t, err)
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(name, kind) })
}

func TestFailingDisk(t *testing.T) {
	var (
		create = []errorfs.OpKind{errorfs.OpCreate, errorfs.OpReuseForWrite}
		write  = []errorfs.OpKind{errorfs.OpFileWrite, errorfs.OpFileWriteAt}
		sync   = []errorfs.OpKind{errorfs.OpFileSync, errorfs.OpFileSyncData}
	)
	for _, c := range []struct {
		name, file string
		kinds      []errorfs.OpKind
		nths       []int64
	}{
		{"create log", ".log", create, []int64{1, 2, 5}},
		{"write log", ".log", write, []int64{1, 7, 40}},
		{"sync log", ".log", sync, []int64{2, 9, 30}},
		{"create table", ".sst", create, []int64{1, 3, 6}},
		{"write table", ".sst", write, []int64{1, 9, 30}},
		{"sync table", ".sst", sync, []int64{1, 3, 6}},
		{"write manifest", "MANIFEST", write, []int64{3, 4, 8}},
		{"sync manifest", "MANIFEST", sync, []int64{3, 4, 8}},
	} {
		for i, n := range c.nths[:min(rounds(3), 3)] {
			if testing.Short() {
				n = c.nths[1]
			}
			t.Run(fmt.Sprint(c.name, " ", n), func(t *testing.T) {
				testFailingDisk(t, &fault{
					n: n, lasting: i%2 == 0, err: []error{syscall.EIO, syscall.ENOSPC, syscall.EIO}[i],
					matches: func(op errorfs.Op) bool {
						return slices.Contains(c.kinds, op.Kind) && strings.Contains(op.Path, c.file)
					},
				})
			})
		}
	}
}

func testFailingDisk(t *testing.T, f *fault) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	disk, l := vfs.NewCrashableMem(), new(ledger)
	db, err := openFS(f.wrap(disk), false, 0)
	failures := []error{err}
	if err == nil {
		for runs := 0; cmp.Or(failures...) == nil; runs++ {
			if runs == 20 {
				t.Fatalf("no caller was told of the fault; %d operations matched it", f.matched.Load())
			}
			failures = l.run(t, db, 30)
		}
		failures = append(failures, db.Update(t.Context(), func(tx *perkv.Txn) error { return putPairs(tx, "k=v") }))
		wantErr(t, failures[len(failures)-1], f.err)
		f.wantRest(t)
		_ = receive(t, spawn(db.Close)) // may repeat the failure
	}
	for _, err := range failures {
		if err != nil {
			wantErr(t, err, f.err)
			wantEqual(t, errors.Is(err, perkv.ErrDiskFull), errors.Is(err, syscall.ENOSPC))
			wantEqual(t, errors.Is(err, perkv.ErrUndetermined), strings.Contains(err.Error(), perkv.ErrUndetermined.Error()))
		}
	}
	for _, left := range []vfs.FS{disk.CrashClone(vfs.CrashCloneCfg{}), disk} {
		found := checkLedger(t, left, false, l.told)
		for c, n := range found.commits {
			if told := l.told.commits[c]; n > told+1 || n > told && !l.inDoubt[c] {
				t.Fatalf("clerk %d has %d commits, but was told of %d and then %v", c, n, told, failures[c])
			}
		}
	}
}

// Every operation from Open to Close fails in turn, reads included.
func TestFailingDiskDuringOpenAndClose(t *testing.T) {
	crashed, l := vfs.NewCrashableMem(), new(ledger)
	db, err := openFS(crashed, false, 0)
	noErr(t, err)
	noErr(t, errors.Join(l.run(t, db, 2)...))
	unfinished := beginTxn(t, db)
	noErr(t, unfinished.Put(clerkKey(0, 1), make([]byte, flushSize+1)))
	noErr(t, errOf(scanPairs(unfinished, perkv.Range{}))) // waits for the flush
	crashed = crashed.CrashClone(vfs.CrashCloneCfg{})
	noErr(t, db.Close())

	for name, from := range map[string]cut{"creation": {disk: vfs.NewCrashableMem()}, "recovery": {disk: crashed, told: l.told}} {
		t.Run(name, func(t *testing.T) {
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
			step := int64(1)
			if testing.Short() {
				step = 5
			}
			for n := int64(1); ; n += step {
				disk := from.disk.CrashClone(vfs.CrashCloneCfg{})
				f := &fault{matches: func(errorfs.Op) bool { return true }, n: n, lasting: n%2 == 0, err: syscall.EIO}
				err := receive(t, spawn(func() error {
					db, err := openFS(f.wrap(disk), false, 0)
					if err != nil {
						return err
					}
					return db.Close()
				}))
				if !f.struck() {
					noErr(t, err)
					return
				}
				if err != nil {
					wantErr(t, err, nil, f.err.Error())
				}
				checkLedger(t, disk, false, from.told)
			}
		})
	}
}

func TestNearlyFullDisk(t *testing.T) {
	disk := vfs.NewMem()
	setFree := func(n uint64) { disk.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 1 << 30, AvailBytes: n}) }
	setFree(1 << 29)
	db, err := openFS(disk, false, 0)
	noErr(t, err)
	commitPairs(t, db, "a=1", "b=2", "c=3")

	// Free space is measured afresh for a write this large.
	setFree(64 << 10)
	for _, size := range []int{flushSize - 1000, 3 * flushSize, 1} {
		for _, m := range modes {
			err = db.Update(t.Context(), func(tx *perkv.Txn) error { return tx.Put([]byte("a"), make([]byte, size)) }, m.options()...)
			wantErr(t, err, perkv.ErrDiskFull, "deletes still work")
		}
	}
	commitPairs(t, db, "a")
	noErr(t, db.Close())

	db, err = openFS(disk, false, 0)
	noErr(t, err)
	defer db.Close()
	noErr(t, db.Update(t.Context(), func(tx *perkv.Txn) error { return tx.DeleteRange(prefix("b")) }, perkv.Pessimistic()))
	setFree(1 << 29)
	commitPairs(t, db, "a=4")
	wantContents(t, db, "a=4 c=3")
}
