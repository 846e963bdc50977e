package txn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/tso"
)

// A Level is an isolation level.
type Level uint8

// The levels. Package perkv documents them.
const (
	Serializable Level = iota
	SnapshotIsolation
	ReadCommitted
)

// Options configure one transaction.
type Options struct {
	Level       Level
	Pessimistic bool
	ReadOnly    bool
	// AsOf, if set, is the past timestamp that a read-only transaction reads at.
	AsOf tso.Timestamp
}

// A Txn is a transaction. It is not safe for concurrent use.
type Txn struct {
	client *Client
	ctx    context.Context
	// startTS names the transaction and its locks. snap is at the same timestamp,
	// except in a rerun, which reads only once it holds its locks.
	startTS, commitTS tso.Timestamp
	snap              snapshot
	w                 *writer // nil if read-only
	pin               *gc.Pin
	ended             error // what calls return from now on

	level Level
	// managed says that Run ends the transaction. Only then may a writer read
	// what is not yet durable, because only then is there a later moment at which
	// to wait for it.
	managed     bool
	provisional bool // it has done so
}

// A writer is the state of a transaction that may write.
type writer struct {
	buffer      buffer
	reads       readSet
	hollow      hollow
	pessimistic bool
	began       time.Time // only over the wire, for TTLs
	held        *holdings // nil until it holds something in the store
	// rereading lists the scans of its flushed writes, which must not be overwritten ahead of them.
	rereading []*source
	rerun     *rerun // nil on a first run
	// lost is the conflict or deadlock that ended the transaction, if one did.
	lost error
}

// Begin starts a transaction in t, which the caller must end.
func (c *Client) Begin(ctx context.Context, t *Txn, opts Options) error {
	return c.begin(ctx, t, opts, false)
}

func (c *Client) begin(ctx context.Context, t *Txn, opts Options, managed bool) error {
	*t = Txn{client: c, ctx: ctx, level: opts.Level, managed: managed, ended: errs.ErrTxnDone}
	if err := ctx.Err(); err != nil {
		return err
	}
	var began time.Time
	if c.local == nil {
		began = time.Now() // before the timestamp, or a slow answer would shorten every TTL
	}
	ts, err := t.start(&opts)
	switch {
	case err != nil:
		return err
	case opts.AsOf != 0:
		t.level = SnapshotIsolation
	case !opts.ReadOnly:
		t.w = &writer{pessimistic: opts.Pessimistic || opts.Level == ReadCommitted, began: began}
		t.w.reads.limit = c.limits.Reads
	}
	t.startTS, t.snap.ts, t.ended = ts, ts, nil
	return nil
}

// start returns the transaction's timestamp, pinned. The pin comes first, or
// collection could pass between the two.
func (t *Txn) start(opts *Options) (ts tso.Timestamp, err error) {
	c := t.client
	if opts.AsOf != 0 {
		return opts.AsOf, t.startAsOf(opts.AsOf)
	}
	if c.Holds != nil {
		t.pin = c.Holds.Enter(t.ctx, t.managed)
	}
	if opts.ReadOnly && c.local != nil {
		ts, err = c.local.ReadTimestamp()
	} else {
		ts, err = c.now(t.ctx)
	}
	if err != nil {
		t.unpin()
	} else if t.pin != nil {
		t.pin.Set(ts)
	}
	return ts, err
}

func (t *Txn) startAsOf(ts tso.Timestamp) error {
	now, err := t.client.now(t.ctx)
	switch {
	case err != nil:
	case ts > now:
		err = fmt.Errorf("timestamp %d (%s) is in the future", ts, ts.Time().Format(time.RFC3339))
	case t.client.Holds != nil:
		t.pin, err = t.client.Holds.EnterAt(t.ctx, ts)
	}
	return err
}

func (t *Txn) unpin() {
	if t.pin != nil {
		t.pin.Release()
		t.pin = nil
	}
}

// ReadTS returns the timestamp of the transaction's snapshot.
func (t *Txn) ReadTS() tso.Timestamp { return t.snap.ts }

// CommitTS returns when the transaction committed, or zero if it has written nothing.
func (t *Txn) CommitTS() tso.Timestamp { return t.commitTS }

// usable returns why the transaction can do nothing more, or nil.
func (t *Txn) usable() error {
	if t.ended != nil {
		return t.ended
	}
	return t.ctx.Err()
}

// check is usable, for a call that takes a key and perhaps a value.
func (t *Txn) check(key, value []byte) error {
	if err := t.usable(); err != nil {
		return err
	}
	if len(key) == 0 {
		return errs.ErrEmptyKey
	}
	return mvcc.CheckSize(key, value)
}

var errReadOnlyTxn = fmt.Errorf("transaction is %w", errs.ErrReadOnly)

// checkWrite is check, for a call that writes or locks.
func (t *Txn) checkWrite(key, value []byte) error {
	if err := t.check(key, value); err != nil || t.w != nil {
		return err
	}
	return errReadOnlyTxn
}

// Rollback ends the transaction without committing. It does nothing if the
// transaction has ended.
func (t *Txn) Rollback() error {
	if t.ended != nil {
		return nil
	}
	t.ended = errs.ErrTxnDone
	return notCommitted(t.release())
}

// abort ends a transaction that cannot go on, and returns the cause, as all
// later calls will.
func (t *Txn) abort(cause error) error { return t.fail(notCommitted(cause)) }

// fail is abort for a commit, which alone can leave the outcome unknown.
func (t *Txn) fail(cause error) error {
	if errors.Is(cause, errs.ErrConflict) || errors.Is(cause, errs.ErrDeadlock) {
		t.w.lost = cause
	}
	t.ended = cause
	_ = t.release() // the cause matters more, and others can resolve what is left
	return cause
}
