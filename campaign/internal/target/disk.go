package target

import (
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

type ailment = int32

const (
	healthy ailment = iota
	// hanging finishes no sync until it is something else.
	hanging
	// dark has no power. What it is given now is at best half written.
	dark
	// failing fails one operation in a few.
	failing
	// nearlyFull has less free than a database keeps in reserve, and full has nothing.
	nearlyFull
	full
)

// A disk is in memory, and knows what has been synced.
type disk struct {
	vfs.FS
	memory *vfs.MemFS
	state  atomic.Int32
}

func newDisk(memory *vfs.MemFS) *disk {
	d := &disk{memory: memory}
	d.FS = errorfs.Wrap(memory, errorfs.InjectorFunc(d.before))
	return d
}

func (d *disk) before(op errorfs.Op) error {
	syncs := op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData || op.Kind == errorfs.OpFileSyncTo
	for syncs && d.state.Load() == hanging {
		time.Sleep(time.Millisecond)
	}
	switch state := d.state.Load(); {
	case state == dark && syncs, state == failing && rand.IntN(20) == 0:
		return syscall.EIO
	case state == full && (op.Kind == errorfs.OpFileWrite || op.Kind == errorfs.OpFileWriteAt || op.Kind == errorfs.OpCreate):
		return syscall.ENOSPC
	}
	return nil
}

// ReuseForWrite covers recycled logs, which errorfs leaves alone.
func (d *disk) ReuseForWrite(oldName, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := d.FS.ReuseForWrite(oldName, name, category)
	if err != nil {
		return nil, err
	}
	return errorfs.WrapFile(f, errorfs.InjectorFunc(d.before)), nil
}

func (d *disk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	if state := d.state.Load(); state == nearlyFull || state == full {
		return vfs.DiskUsage{TotalBytes: 1 << 40, UsedBytes: 1 << 40}, nil
	}
	return vfs.DiskUsage{TotalBytes: 1 << 40, AvailBytes: 1 << 39}, nil
}

// afterPowerCut returns a disk with what was synced, and none, half or all of the other blocks.
func (d *disk) afterPowerCut(rng *rand.Rand) *disk {
	return newDisk(d.memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * rng.IntN(3), RNG: rng}))
}

// flip inverts a byte of a file. Doing it again undoes it.
func flip(fs vfs.FS, path string, offset int64) error {
	f, err := fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	defer f.Close()
	var b [1]byte
	if _, err := f.ReadAt(b[:], offset); err != nil {
		return err
	}
	if _, err := f.WriteAt([]byte{^b[0]}, offset); err != nil {
		return err
	}
	return f.Sync()
}
