package engine

import (
	"errors"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// smallSync is the most that a sync can carry for zeroing ahead to pay off.
	smallSync = 64 << 10
	// maxZeroAhead bounds the delay to the one sync that carries the zeros.
	maxZeroAhead = 1 << 20
)

var zeros [smallSync]byte

const logSuffix = ".log"

// spareLog is the name of a spent log that is kept to be the next one.
const spareLog = "SPARE"

// A walFS makes syncing the log an overwrite, which takes about half the time of
// an append, since that must record the file's new length and blocks too.
//
// It keeps one spent log for reuse. Pebble can do so itself, but keeps several
// and never lets go of them, even in an empty database.
type walFS struct {
	vfs.FS
	spare string // its path

	mu       sync.Mutex
	hasSpare bool
	lean     int // while above zero, none is kept
}

func (w *walFS) Create(name string, category vfs.DiskWriteCategory) (f vfs.File, err error) {
	if category != walCategory {
		return w.FS.Create(name, category)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.hasSpare {
		w.hasSpare = false
		f, err = w.ReuseForWrite(w.spare, name, category)
	} else {
		f, err = w.FS.Create(name, category)
	}
	if err != nil {
		return nil, err
	}
	return newWALFile(f)
}

func (w *walFS) Remove(name string) error {
	if !strings.HasSuffix(name, logSuffix) {
		return w.FS.Remove(name)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.lean > 0 {
		return w.FS.Remove(name)
	}
	err := w.Rename(name, w.spare)
	w.hasSpare = w.hasSpare || err == nil
	return err
}

// goLean removes the spare, and keeps none until done is called.
func (w *walFS) goLean() (done func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lean++
	w.hasSpare = false
	_ = w.FS.Remove(w.spare) // if it stays, it only takes space
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.lean--
	}
}

// A walFile has something to overwrite where it is longer than the spare was: it
// keeps zeros written ahead of its end. Pebble reads them as the end of the log.
type walFile struct {
	vfs.File
	size, written, synced int64
}

func newWALFile(f vfs.File) (vfs.File, error) {
	info, err := f.Stat() // a recycled log has a size already
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &walFile{File: f, size: info.Size()}, nil
}

// Preallocate declines: it would reserve a whole memtable's worth of disk for
// the smallest database, and still leave each sync a length to record.
func (*walFile) Preallocate(_, _ int64) error { return nil }

func (f *walFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	f.written += int64(n)
	return n, err
}

func (f *walFile) SyncData() error {
	if f.written > f.size && f.synced > 0 && f.written-f.synced < smallSync {
		end := f.written + min(f.written, maxZeroAhead)
		for f.size = f.written; f.size < end; f.size += smallSync {
			if _, err := f.WriteAt(zeros[:], f.size); err != nil {
				return err
			}
		}
	}
	f.synced = f.written
	return f.File.SyncData()
}
