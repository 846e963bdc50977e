package perkv

import (
	"fmt"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/lockwait"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/txn"
)

// Test for these with [errors.Is].
var (
	// ErrNotFound says that a key has no value.
	ErrNotFound = errs.ErrNotFound
	// ErrKeyExists refuses an Insert. See [KeyExistsError].
	ErrKeyExists = errs.ErrKeyExists
	// ErrConflict ends a transaction that another has overtaken. It wrote nothing,
	// and may be run again. See [ConflictError].
	ErrConflict = errs.ErrConflict
	// ErrDeadlock ends a transaction whose wait for a lock would never end. It
	// wrote nothing, and may be run again. See [DeadlockError].
	ErrDeadlock = errs.ErrDeadlock
	// ErrSnapshotTooOld refuses a read of history that is no longer kept.
	ErrSnapshotTooOld = errs.ErrSnapshotTooOld
	// ErrEmptyKey refuses a key of no bytes.
	ErrEmptyKey = errs.ErrEmptyKey
	// ErrTooLarge refuses a key or value past its limit, or too many locked keys.
	ErrTooLarge = errs.ErrTooLarge
	// ErrReadOnly refuses a write or lock in a read-only transaction or DB.
	ErrReadOnly = errs.ErrReadOnly
	// ErrTxnDone refuses a transaction that has been committed or rolled back.
	ErrTxnDone = errs.ErrTxnDone
	// ErrClosed refuses a DB that has been closed.
	ErrClosed = errs.ErrClosed
	// ErrInUse refuses a directory that another DB has open.
	ErrInUse = errs.ErrInUse
	// ErrDiskFull refuses to add data to a disk that is full or nearly so.
	ErrDiskFull = errs.ErrDiskFull
	// ErrCorrupt says that stored data is damaged.
	ErrCorrupt = errs.ErrCorrupt
	// ErrUndetermined says that the disk failed during a commit, or the server
	// stopped answering. Afterwards the transaction is either all there or all gone.
	ErrUndetermined = errs.ErrUndetermined
)

// A ConflictError is the [ErrConflict] of one key.
type ConflictError struct {
	Key     []byte
	StartTS Timestamp
	// OtherStartTS and OtherCommitTS name the transaction that got there first.
	// Each is zero if it is not known, or the other has not committed.
	OtherStartTS, OtherCommitTS Timestamp

	reason mvcc.ConflictReason
}

func (e *ConflictError) Error() string {
	other := "another transaction"
	if e.OtherStartTS != 0 {
		other = fmt.Sprintf("transaction %d", e.OtherStartTS)
	}
	switch e.reason {
	case mvcc.ReasonLocked:
		return fmt.Sprintf("conflict: key %q is locked by %s", e.Key, other)
	case mvcc.ReasonStaleRead:
		return fmt.Sprintf("conflict: key %q was changed by %s after this one read it", e.Key, other)
	case mvcc.ReasonSelfRolledBack:
		return fmt.Sprintf("conflict: this transaction's lock on key %q was lost", e.Key)
	default:
		return fmt.Sprintf("conflict: key %q was written by %s after this one began", e.Key, other)
	}
}

// Unwrap returns [ErrConflict].
func (e *ConflictError) Unwrap() error { return ErrConflict }

// A KeyExistsError is the [ErrKeyExists] of one key.
type KeyExistsError struct{ Key []byte }

func (e *KeyExistsError) Error() string { return fmt.Sprintf("key %q already exists", e.Key) }

// Unwrap returns [ErrKeyExists].
func (e *KeyExistsError) Unwrap() error { return ErrKeyExists }

// A DeadlockError is an [ErrDeadlock] with its cycle.
type DeadlockError struct {
	// Chain starts at the transaction that this one waited for, and ends with this
	// one's own wait.
	Chain []Wait

	text string
}

// A Wait is one transaction waiting for another. Both are named by start timestamp.
type Wait struct {
	Txn, Holder Timestamp
	// Key is empty if the holder is an Update that has stopped writes to a range
	// so that its scan can finish.
	Key []byte
}

func (e *DeadlockError) Error() string { return e.text }

// Unwrap returns [ErrDeadlock].
func (e *DeadlockError) Unwrap() error { return ErrDeadlock }

// A PanicError is what Update or View returns, after rolling back, when the
// closure panics.
type PanicError struct {
	// Value is what was passed to panic.
	Value any
	// Stack is the goroutine's stack at that point.
	Stack []byte
}

func (e *PanicError) Error() string {
	return fmt.Sprintf("panic in transaction: %v\n\n%s", e.Value, e.Stack)
}

// Unwrap returns Value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// export gives the coordinator's errors their public types. A closure's own
// errors pass unchanged, since it cannot have made these.
func export(err error) error {
	switch e := err.(type) { //nolint:errorlint // a wrapped one is the closure's
	case *mvcc.ConflictError:
		return &ConflictError{e.Key, Timestamp(e.StartTS), Timestamp(e.OtherStartTS), Timestamp(e.OtherCommitTS), e.Reason}
	case *mvcc.KeyError:
		if e.Cause == ErrKeyExists { //nolint:errorlint // a cause is a sentinel
			return &KeyExistsError{e.Key}
		}
	case *lockwait.DeadlockError:
		chain := make([]Wait, len(e.Chain))
		for i, w := range e.Chain {
			chain[i] = Wait{Timestamp(w.Txn), Timestamp(w.Holder), w.Key}
		}
		return &DeadlockError{chain, e.Error()}
	case *txn.PanicError:
		return &PanicError{e.Value, e.Stack}
	}
	return err
}
