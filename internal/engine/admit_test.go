package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

func TestSpaceReserve(t *testing.T) {
	disk := vfs.NewMem()
	e := open(t, disk)
	defer e.Close()
	const room = 1 << 20
	disk.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 1 << 30, AvailBytes: e.space.reserve + room})
	noErr(t, e.Admit(room))
	if err := e.Admit(room + 1); !errors.Is(err, errs.ErrDiskFull) {
		t.Fatalf("a write into the reserve gave %v", err)
	}
	disk.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 1 << 30, AvailBytes: 1})
	noErr(t, e.Admit(0))
}

const maxDepth = maxFill * l0Threshold / 2

// addTable writes a level-0 table that overlaps all the others.
func addTable(t *testing.T, e *Engine, ts tso.Timestamp) {
	t.Helper()
	noErr(t, e.Write(version("a", ts, nil), version("z", ts, nil)))
	noErr(t, e.db.Flush())
}

func TestCompactionsKeepUp(t *testing.T) {
	e := open(t, vfs.NewMem())
	defer e.Close()
	for ts := range tso.Timestamp(4 * maxDepth) {
		addTable(t, e, ts)
		if n := e.db.Metrics().Levels[0].Sublevels; n > maxDepth+1 {
			t.Fatalf("level 0 is %d tables deep", n)
		}
	}
}

// Each table overlaps only the next, so there is nothing to compact, and a
// writer that waited for a compaction would wait forever.
func TestStaircaseOfTablesDoesNotStallWrites(t *testing.T) {
	e := open(t, vfs.NewMem())
	defer e.Close()
	for i := range 2 * maxDepth {
		ts := tso.Timestamp(i + 1)
		noErr(t, e.Write(version(fmt.Sprintf("%03d", 2*i), ts, nil), version(fmt.Sprintf("%03d", 2*i+3), ts, nil)))
		noErr(t, e.db.Flush())
	}
	if n := e.db.Metrics().Levels[0].Sublevels; n <= maxDepth {
		t.Fatalf("the tables made only %d sublevels", n)
	}
}

// Tables that cannot be read cannot be compacted. Writers must be told before
// reads slow to a crawl, and Pebble must not spin on them meanwhile.
func TestFailingCompactionsStopWrites(t *testing.T) {
	var failing atomic.Bool
	var attempts atomic.Int64
	e := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind != errorfs.OpFileReadAt || !failing.Load() {
			return nil
		}
		attempts.Add(1)
		return errorfs.ErrInjected
	})))
	defer e.Close()
	failing.Store(true)
	for ts := tso.Timestamp(0); e.Admit(1) == nil; ts++ {
		if addTable(t, e, ts); ts > 2*maxDepth {
			t.Fatal("writes are still admitted")
		}
	}
	if err := e.Admit(1); !errors.Is(err, errorfs.ErrInjected) {
		t.Fatalf("got %v, want the cause", err)
	}
	noErr(t, e.Admit(0))
	for start, last := attempts.Load(), int64(-1); attempts.Load() != last; time.Sleep(10 * time.Millisecond) {
		if last = attempts.Load(); last-start > 2000 {
			t.Fatal("compactions are retried without a pause")
		}
	}
	failing.Store(false)
	for start := time.Now(); e.Admit(1) != nil; time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatal("writes did not resume")
		}
	}
}

func TestDamageIsRememberedPastOtherCompactions(t *testing.T) {
	for cause, remembered := range map[error]bool{pebble.ErrCorruption: true, errorfs.ErrInjected: false} {
		var b backlog
		b.compacted(cause)
		if b.compacted(nil); (b.failure.Load() != nil) != remembered {
			t.Errorf("after %q and then a success, remembered is %v", cause, !remembered)
		}
	}
}

func TestBackgroundFailureEndsHealthy(t *testing.T) {
	e := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".sst") {
			return errorfs.ErrInjected
		}
		return nil
	})))
	defer e.Close()
	noErr(t, e.Healthy().Err())
	addTable(t, e, 1)
	if err := context.Cause(e.Healthy()); !errors.Is(err, errorfs.ErrInjected) {
		t.Fatalf("got %v, want the cause", err)
	}
}

// Pebble believes that it wrote the tables that were dropped, and then misses them.
func TestReadOfDroppedTableGivesTheFailure(t *testing.T) {
	errDisk := errors.New("the disk has failed")
	e := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".sst") {
			return errDisk
		}
		return nil
	})))
	defer e.Close()
	addTable(t, e, 1)

	// As a reader that was let in just before the failure.
	e.inUse.RLock()
	points, err := e.db.NewIter(nil)
	noErr(t, err)
	snap := Snapshot{engine: e, points: points}
	defer snap.Release()
	if _, _, err := snap.Get(codec.FamilyWrite, []byte("a"), 1); !errors.Is(err, errDisk) || errors.Is(err, errs.ErrCorrupt) {
		t.Fatalf("the read gave %v", err)
	}
}
