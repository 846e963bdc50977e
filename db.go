package perkv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/txn"
)

// A DB is an open database. It is safe for concurrent use.
type DB struct {
	client   *txn.Client
	backend  backend.Backend
	readOnly bool
	close    func() error
}

func newDB(client *txn.Client, b backend.Backend, readOnly bool) *DB {
	return &DB{client: client, backend: b, readOnly: readOnly, close: sync.OnceValue(b.Close)}
}

func init() {
	backend.NewDB = func(client *txn.Client, b backend.Backend, readOnly bool) any { return newDB(client, b, readOnly) }
	backend.OpenDB = func(cfg node.Config) (any, error) {
		return open(cfg, &Options{MemoryLimit: cfg.MemoryLimit, Retention: cfg.Retention, Logger: cfg.Logger})
	}
}

// Open opens the database in dir, and creates it if dir is missing or empty. It
// refuses a directory that is in use, holds other files or has a newer format.
// Nil options are the defaults.
func Open(dir string, opts *Options) (*DB, error) {
	opts = cmp.Or(opts, &Options{})
	cfg := node.Config{Dir: dir}
	if opts.InMemory {
		cfg.Dir, cfg.FS = "perkv", vfs.NewMem()
	}
	db, err := open(cfg, opts)
	if err != nil {
		return nil, fmt.Errorf("open %q: %w", dir, err)
	}
	return db, nil
}

func open(cfg node.Config, opts *Options) (*DB, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	cfg.ReadOnly, cfg.Retention, cfg.Logger = opts.ReadOnly, opts.Retention, opts.Logger
	var err error
	if cfg.MemoryLimit, err = node.CheckMemoryLimit(opts.MemoryLimit); err != nil {
		return nil, err
	}
	n, err := node.Open(cfg)
	if err != nil {
		return nil, err
	}
	client := txn.NewClient(store.Embedded{Store: n.Store}, node.TxnLimits(cfg.MemoryLimit))
	client.Holds = n.Holds
	if !opts.ReadOnly {
		// Whoever left locks in the directory is gone.
		if err := client.Recover(context.Background(), n.LastActive); err != nil {
			return nil, errors.Join(err, n.Close())
		}
		n.StartGC(client.Recover)
	}
	return newDB(client, backend.Local{Node: n}, opts.ReadOnly), nil
}

// writable returns why the DB cannot be changed, or nil.
func (db *DB) writable(ctx context.Context) error {
	if err := cmp.Or(ctx.Err(), db.backend.Err()); err != nil || !db.readOnly {
		return err
	}
	return fmt.Errorf("database is %w", ErrReadOnly)
}

// Close waits for the commits under way and frees the directory. Open
// transactions fail with [ErrClosed]. Closing again is harmless.
func (db *DB) Close() error { return db.close() }

// Update runs fn in a transaction, and commits it if fn returns nil. Otherwise
// it rolls back and returns fn's error, or a [PanicError].
//
// After a conflict or deadlock it runs fn again, this time holding locks on what
// fn touched, so it never returns [ErrConflict] or [ErrDeadlock] of its own.
//
// fn may read commits that are not durable yet. Update returns only once they
// are, so act on what fn read after Update has returned.
func (db *DB) Update(ctx context.Context, fn func(*Txn) error, opts ...TxnOption) error {
	if db.readOnly {
		return db.writable(ctx)
	}
	return db.run(ctx, false, fn, opts)
}

// View runs fn once, in a read-only transaction. It never conflicts.
func (db *DB) View(ctx context.Context, fn func(*Txn) error, opts ...TxnOption) error {
	return db.run(ctx, true, fn, opts)
}

func (db *DB) run(ctx context.Context, readOnly bool, fn func(*Txn) error, opts []TxnOption) error {
	o, err := db.txnOptions(readOnly, opts)
	if err != nil {
		return err
	}
	tx := new(Txn)
	return export(db.client.Run(ctx, &tx.inner, o, func() error { return fn(tx) }))
}

// Begin starts a transaction that the caller must end with [Txn.Commit] or
// [Txn.Rollback]. It is rolled back if ctx ends first, and it is never retried.
func (db *DB) Begin(ctx context.Context, opts ...TxnOption) (*Txn, error) {
	o, err := db.txnOptions(db.readOnly, opts)
	if err != nil {
		return nil, err
	}
	tx := new(Txn)
	if err := db.client.Begin(ctx, &tx.inner, o); err != nil {
		return nil, err
	}
	return tx, nil
}

func (db *DB) txnOptions(readOnly bool, opts []TxnOption) (o txn.Options, err error) {
	o.ReadOnly = readOnly
	for _, opt := range opts {
		if opt.apply == nil {
			continue
		}
		if o, err = opt.apply(o); err != nil {
			return o, err
		}
	}
	return o, nil
}
