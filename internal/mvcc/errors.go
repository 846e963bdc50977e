package mvcc

import (
	"errors"
	"fmt"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

// ErrInvalid refuses a request that contradicts itself.
var ErrInvalid = errors.New("invalid request")

// The causes of a [KeyError].
var (
	ErrTxnNotFound               = errors.New("transaction not found")
	ErrLockNotFound              = errors.New("lock not found")
	ErrLockTypeMismatch          = errors.New("lock type does not match")
	ErrPessimisticLockNotFound   = errors.New("pessimistic lock not found")
	ErrPessimisticLockRolledBack = errors.New("pessimistic lock already rolled back")
)

// A KeyError is a refusal that has no more to tell than its cause, key and
// transaction. The cause is one of those above, or [errs.ErrKeyExists].
type KeyError struct {
	Cause   error
	Key     []byte
	StartTS tso.Timestamp
}

func (e *KeyError) Error() string {
	return fmt.Sprintf("%v: key %q, transaction %d", e.Cause, e.Key, e.StartTS)
}

func (e *KeyError) Unwrap() error { return e.Cause }

// A KeyLock is a key with its lock entry.
type KeyLock struct {
	Key   []byte
	Entry *codec.LockEntry
}

// A LockedError lists the locks that block a command.
type LockedError struct{ Locks []KeyLock }

func locked(key []byte, e *codec.LockEntry) *LockedError { return &LockedError{[]KeyLock{{key, e}}} }

func (e *LockedError) Error() string {
	first := e.Locks[0]
	return fmt.Sprintf("key %q is locked by transaction %d", first.Key, first.Entry.Holders[0].StartTS)
}

// A ConflictReason says which rule found a conflict.
type ConflictReason string

// The reasons for a [ConflictError].
const (
	ReasonOptimistic       ConflictReason = "optimistic"
	ReasonSelfRolledBack   ConflictReason = "self rolled back"
	ReasonLazyCheck        ConflictReason = "lazy uniqueness check"
	ReasonPessimisticRetry ConflictReason = "pessimistic retry"
	ReasonCheckTS          ConflictReason = "read timestamp check"
	ReasonLocked           ConflictReason = "locked"
	ReasonStaleRead        ConflictReason = "stale read"
)

// A ConflictError says that another transaction got to a key first.
type ConflictError struct {
	Reason        ConflictReason
	Key, Primary  []byte
	StartTS       tso.Timestamp
	OtherStartTS  tso.Timestamp
	OtherCommitTS tso.Timestamp // zero if the other has not committed
}

func conflict(reason ConflictReason, key, primary []byte, startTS tso.Timestamp, other *codec.Version) *ConflictError {
	return &ConflictError{reason, key, primary, startTS, other.StartTS, other.CommitTS}
}

func (e *ConflictError) Error() string {
	return fmt.Sprintf("write conflict (%s): key %q, transaction %d, other transaction %d at %d",
		e.Reason, e.Key, e.StartTS, e.OtherStartTS, e.OtherCommitTS)
}

func (e *ConflictError) Unwrap() error { return errs.ErrConflict }

// An AssertionError says that a key did not exist, or did, against the
// mutation's assertion. The timestamps are of the offending record, if any.
type AssertionError struct {
	Key                               []byte
	Assertion                         Assertion
	StartTS                           tso.Timestamp
	ExistingStartTS, ExistingCommitTS tso.Timestamp
}

func (e *AssertionError) Error() string {
	return fmt.Sprintf("assertion failed: key %q, transaction %d, found transaction %d at %d",
		e.Key, e.StartTS, e.ExistingStartTS, e.ExistingCommitTS)
}

// A CommitTSExpiredError says that a reader has pushed a lock past the commit
// timestamp. The commit may be retried with a newer one.
type CommitTSExpiredError struct {
	Key                            []byte
	StartTS, CommitTS, MinCommitTS tso.Timestamp
}

func (e *CommitTSExpiredError) Error() string {
	return fmt.Sprintf("commit timestamp %d is below the minimum of %d: key %q, transaction %d",
		e.CommitTS, e.MinCommitTS, e.Key, e.StartTS)
}

// A CommittedError refuses to roll back a transaction that has committed.
type CommittedError struct {
	Key               []byte
	StartTS, CommitTS tso.Timestamp
}

func (e *CommittedError) Error() string {
	return fmt.Sprintf("already committed at %d: key %q, transaction %d", e.CommitTS, e.Key, e.StartTS)
}

// A PrimaryMismatchError says that a key asked about as a primary is not one.
type PrimaryMismatchError struct{ KeyLock }

func (e *PrimaryMismatchError) Error() string {
	return fmt.Sprintf("key %q is not the primary of its lock", e.Key)
}
