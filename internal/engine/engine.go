// Package engine keeps the column families in one Pebble database.
//
// It owns the directory: its format version, its lock, and what happens when
// the disk fills or fails. It knows the layout of keys and nothing of what the
// records mean.
//
// A write is visible to new snapshots before it is durable. Callers must keep
// readers away from it until [Engine.Write] returns.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
)

// Config says where and how to open an engine.
type Config struct {
	Dir string
	// FS is the file system, or nil for the real one.
	FS       vfs.FS
	ReadOnly bool
	// Memory is the budget for the block cache and the memtables, in bytes.
	Memory int64
	// Logger may be nil.
	Logger *slog.Logger
}

// An Engine is an open directory. It is safe for concurrent use.
type Engine struct {
	// Records are those of the local family.
	Records

	db       *pebble.DB
	opts     *pebble.Options // with the defaults filled in
	dir      string
	fs       *guardFS
	logs     *walFS
	dirLock  io.Closer
	readOnly bool
	space    spaceGuard
	backlog  backlog
	meter    meter

	writing sync.Mutex // keeps the journal in order
	journal journal

	// inUse is read-locked by whoever is inside Pebble, which must not be closed
	// under them. Close takes it for good.
	inUse sync.RWMutex
}

// Open opens the database in a directory, creating it if the directory is
// missing or empty.
func Open(cfg Config) (*Engine, error) {
	cfg.FS = cmp.Or(cfg.FS, vfs.Default)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	dir, err := claimDir(cfg.FS, cfg.Dir, cfg.ReadOnly)
	if err != nil {
		return nil, err
	}
	if err := dir.checkLogs(); err != nil {
		return nil, errors.Join(err, dir.lock.Close())
	}
	if cfg.ReadOnly {
		dir.syncLogs()
	}
	logs := &walFS{FS: cfg.FS, spare: cfg.FS.PathJoin(cfg.Dir, spareLog)}
	e := &Engine{logs: logs, fs: newGuardFS(logs, cfg.Logger), dirLock: dir.lock, readOnly: cfg.ReadOnly}
	e.Records = e.records(codec.FamilyLocal)
	opts := e.options(&cfg)
	opts.ErrorIfNotExists = !dir.fresh
	opts.Experimental.CompactionScheduler = newScheduler(&e.backlog)
	e.dir, e.opts = cfg.Dir, opts.Clone()
	e.opts.EnsureDefaults()
	e.db, err = pebble.Open(cfg.Dir, opts)
	switch {
	case errors.Is(err, pebble.ErrDBDoesNotExist):
		err = fmt.Errorf("%w: the manifest is missing", errs.ErrCorrupt)
	case e.Err() != nil:
		err = e.Err()
	case isLostFile(err):
		// Not wrapped: fs.ErrNotExist from Open means that there is no database.
		err = fmt.Errorf("%w: %s", errs.ErrCorrupt, err.Error())
	case err == nil && dir.fresh:
		// Pebble's first log is in its oldest format, which does not say what was synced.
		if err = cmp.Or(e.db.Flush(), e.Err()); err == nil {
			err = dir.seal()
		}
	case err == nil && !cfg.ReadOnly:
		err = e.resumeJournal()
	}
	if err != nil {
		if e.db != nil {
			_ = e.db.Close() // the first error is the cause
		}
		return nil, errors.Join(e.classify(err), dir.lock.Close())
	}
	return e, nil
}

// Err returns the disk failure that has stopped the engine, if any.
func (e *Engine) Err() error { return e.fs.err() }

// Healthy returns a context that a disk failure ends, with Err as its cause. The
// failure may strike in the background, while no call is there to be told.
func (e *Engine) Healthy() context.Context { return e.fs.healthy }

// enter admits one user of Pebble, who must call e.inUse.RUnlock.
func (e *Engine) enter() error {
	if err := e.Err(); err != nil {
		return err
	}
	if !e.inUse.TryRLock() {
		return errs.ErrClosed
	}
	return nil
}

// Close waits for snapshots and writes, and frees the directory, even after a
// disk failure. It must be called once.
func (e *Engine) Close() error {
	e.inUse.Lock()
	failedBefore := e.Err() != nil
	var err error
	if !e.readOnly && !failedBefore {
		// Spares the next Open, a read-only one above all, from replaying the log.
		e.logs.goLean()
		err = e.db.Flush()
	}
	err = errors.Join(err, e.db.Close(), e.dirLock.Close())
	if failedBefore {
		return err
	}
	return cmp.Or(e.Err(), err)
}

// isLostFile reports whether Pebble could not open because a file is missing or
// cut short, neither of which it marks as corruption.
func isLostFile(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || err != nil && strings.Contains(err.Error(), "object size mismatch")
}

// classify marks Pebble's reports of damaged files as ours. Once the disk has
// failed they mean nothing: Pebble is missing the files that were dropped.
func (e *Engine) classify(err error) error {
	switch {
	case err == nil:
		return nil
	case e.Err() != nil:
		return e.Err()
	case pebble.IsCorruptionError(err):
		if info := pebble.ExtractDataCorruptionInfo(err); info != nil {
			err = info.Details // without a second line that only says "<corruption detail carrier>"
		}
		return fmt.Errorf("%w: %w", errs.ErrCorrupt, err)
	}
	return err
}
