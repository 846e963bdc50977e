package engine

import (
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// A file system may keep any subset of a directory's unsynced entries, so each
// moment of an Open is cut several ways.
func TestPowerCutAtEachStepOfOpen(t *testing.T) {
	rng, disk := newRand(), vfs.NewCrashableMem()
	for life := range uint64(2) {
		var mu sync.Mutex
		var cuts []*vfs.MemFS
		e := open(t, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			mu.Lock()
			defer mu.Unlock()
			if op.Kind == errorfs.OpFileSync {
				for range 12 {
					cuts = append(cuts, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: rng}))
				}
			}
			return nil
		})))
		mu.Lock()
		duringOpen := cuts
		mu.Unlock()
		noErr(t, e.SetSetting(Retention, life+1))
		crashed := disk.CrashClone(vfs.CrashCloneCfg{})
		noErr(t, e.Close())
		disk = crashed

		for _, left := range duringOpen {
			e := open(t, left)
			got, err := e.Setting(Retention)
			if noErr(t, e.Close()); err != nil || got != life {
				t.Fatalf("got %d, %v; want %d", got, err, life)
			}
		}
	}
}
