// Package errs holds the kinds of failure that cross every layer on their way
// to the user. Package perkv exports and documents them.
package errs

import (
	"errors"
	"strings"
)

// The kinds of failure, for errors.Is.
var (
	ErrNotFound       = errors.New("key not found")
	ErrKeyExists      = errors.New("key already exists")
	ErrConflict       = errors.New("transaction conflict")
	ErrDeadlock       = errors.New("deadlock")
	ErrSnapshotTooOld = errors.New("snapshot too old")
	ErrEmptyKey       = errors.New("key is empty")
	ErrTooLarge       = errors.New("too large")
	ErrReadOnly       = errors.New("read-only")
	ErrTxnDone        = errors.New("transaction already finished")
	ErrClosed         = errors.New("database is closed")
	ErrInUse          = errors.New("directory is in use")
	ErrDiskFull       = errors.New("disk is full")
	ErrCorrupt        = errors.New("data is corrupt")
	ErrUndetermined   = errors.New("outcome unknown")
)

// Determined returns err less its [ErrUndetermined], for telling a caller whose
// own outcome is not in doubt.
func Determined(err error) error { return determined{err} }

type determined struct{ error }

func (e determined) Error() string {
	return strings.Replace(e.error.Error(), ErrUndetermined.Error()+": ", "", 1)
}

func (e determined) Is(target error) bool {
	return target != ErrUndetermined && errors.Is(e.error, target)
}
