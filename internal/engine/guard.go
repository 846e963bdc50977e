package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/errs"
)

// A guardFS keeps a failing disk from ending the host program.
//
// Pebble panics when it cannot write its log, exits when it cannot write its
// manifest, and retries a failed flush forever. So it is never told. The first
// write error is recorded, and from then on every change is dropped and
// reported as done. The directory stays as a power cut at that moment would
// have left it, which Pebble recovers from, and Pebble still closes normally.
//
// The price is that success from Pebble means nothing until err is checked.
type guardFS struct {
	vfs.FS
	log     *slog.Logger
	failure atomic.Pointer[error]
	healthy context.Context
	stop    context.CancelCauseFunc
}

func newGuardFS(fs vfs.FS, log *slog.Logger) *guardFS {
	g := &guardFS{FS: fs, log: log}
	g.healthy, g.stop = context.WithCancelCause(context.Background())
	return g
}

func (g *guardFS) err() error {
	if err := g.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (g *guardFS) fail(err error) {
	if errors.Is(err, syscall.ENOSPC) {
		err = fmt.Errorf("%w: %w", errs.ErrDiskFull, err)
	}
	err = fmt.Errorf("storage failed, and the database must be reopened: %w", err)
	if g.failure.CompareAndSwap(nil, &err) {
		g.stop(err)
		g.log.Error("storage failed", "error", err)
	}
}

// change runs op unless the disk has failed, and keeps its error from Pebble.
func (g *guardFS) change(op func() error) error {
	if g.err() == nil {
		if err := op(); err != nil {
			g.fail(err)
		}
	}
	return nil
}

func (g *guardFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	var f vfs.File
	_ = g.change(func() (err error) {
		switch f, err = g.FS.Create(name, category); {
		case err != nil:
		case category == walCategory || category == flushCategory || category == compactionCategory:
			f = newBufferedFile(f)
		case strings.HasPrefix(g.PathBase(name), "MANIFEST-"):
			// Pebble syncs the directory only after it has added the marker that names
			// the new manifest, so a power cut could keep the marker alone.
			err = syncDir(g.FS, g.PathDir(name))
		}
		return err
	})
	if g.err() != nil {
		if f != nil {
			_ = f.Close() // nothing was written to it
		}
		var err error
		if f, err = vfs.NewMem().Create(g.PathBase(name), category); err != nil {
			return nil, err
		}
	}
	return &guardFile{f, g}, nil
}

func (g *guardFS) OpenDir(name string) (vfs.File, error) {
	dir, err := g.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return &guardFile{dir, g}, nil
}

func (g *guardFS) Rename(oldName, name string) error {
	return g.change(func() error { return g.FS.Rename(oldName, name) })
}

// Link passes its errors on, since Pebble copies where a file system has no links.
func (g *guardFS) Link(oldName, name string) error {
	if g.err() != nil {
		return nil
	}
	return g.FS.Link(oldName, name)
}

// Remove passes its errors on, since Pebble copes with a file that stays.
func (g *guardFS) Remove(name string) error {
	if g.err() != nil {
		return nil
	}
	return g.FS.Remove(name)
}

// Lock does nothing: the engine holds the directory before Pebble opens it.
func (*guardFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

func (g *guardFS) Unwrap() vfs.FS { return g.FS }

type guardFile struct {
	vfs.File
	fs *guardFS
}

func (f *guardFile) Write(p []byte) (int, error) {
	return len(p), f.fs.change(func() error {
		_, err := f.File.Write(p)
		return err
	})
}

func (f *guardFile) Sync() error     { return f.fs.change(f.File.Sync) }
func (f *guardFile) SyncData() error { return f.fs.change(f.File.SyncData) }

func (f *guardFile) SyncTo(length int64) (fullSync bool, err error) {
	err = f.fs.change(func() (err error) {
		fullSync, err = f.File.SyncTo(length)
		return err
	})
	return fullSync, err
}

func (f *guardFile) Close() error {
	if err := f.File.Close(); err != nil {
		f.fs.fail(err)
	}
	return nil
}
