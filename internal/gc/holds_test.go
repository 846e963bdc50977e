package gc_test

import (
	"errors"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/tso"
)

func (r *rig) safePointIs(now, want tso.Timestamp) {
	r.Helper()
	if r.collect(now); r.Holds.SafePoint() != want {
		r.Errorf("at %d the safe point is %d, want %d", now, r.Holds.SafePoint(), want)
	}
}

// There are more pins than slots.
func TestOldestPinHoldsTheSafePoint(t *testing.T) {
	r := newRig(t, vfs.NewMem())
	var pins []*gc.Pin
	for i := range 400 {
		pins = append(pins, r.Holds.Enter(t.Context(), true))
		pins[i].Set(tso.Timestamp(100 + i))
	}
	for i, pin := range pins {
		if i%40 == 39 {
			r.safePointIs(1000, tso.Timestamp(100+i))
		}
		pin.Release()
	}
	r.safePointIs(1000, 1000)
}

func TestPinCountsBeforeItHasATimestamp(t *testing.T) {
	for _, brief := range []bool{true, false} {
		r := newRig(t, vfs.NewMem())
		pin := r.Holds.Enter(t.Context(), brief)
		time.AfterFunc(20*time.Millisecond, func() { pin.Set(10) })
		r.safePointIs(100, 10)
	}
}

func TestNamedHolds(t *testing.T) {
	disk := vfs.NewMem()
	r := newRig(t, disk)
	r.must(r.Holds.Hold("brief", 10, time.Second))
	r.must(r.Holds.Hold("lasting", 20, time.Hour))
	r.safePointIs(100, 10)
	r.close()

	r = newRig(t, disk)
	r.safePointIs(100, 10)
	later := tso.Timestamp(0).Add(time.Second)
	r.safePointIs(later, 20)
	if err := r.Holds.Hold("late", 19, time.Hour); !errors.Is(err, errs.ErrSnapshotTooOld) {
		t.Errorf("a hold below the safe point: %v", err)
	}
	if r.Holds.Hold("", 20, time.Hour) == nil || r.Holds.Hold("no time", 20, 0) == nil {
		t.Error("a hold without a name or a lifetime was taken")
	}
	r.must(r.Holds.Hold("lasting", 30, time.Hour))
	r.safePointIs(later, 30)
	r.must(r.Holds.Drop("lasting"))
	r.close()
	newRig(t, disk).safePointIs(later, later)
}

func TestSafePointNeverFalls(t *testing.T) {
	disk := vfs.NewCrashableMem()
	r := newRig(t, disk)
	r.safePointIs(100, 100)
	r.safePointIs(50, 100)
	r = newRig(t, disk.CrashClone(vfs.CrashCloneCfg{}))
	r.safePointIs(50, 100)
	r.loadHolds(time.Hour)
	if _, err := r.Holds.EnterAt(t.Context(), 99); !errors.Is(err, errs.ErrSnapshotTooOld) {
		t.Errorf("a longer retention brought history back: %v", err)
	}
}
