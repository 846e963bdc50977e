package perkv

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/perkv/perkv/internal/txn"
)

// Options configure a [DB]. The zero value is the default.
type Options struct {
	// InMemory keeps everything in memory, for tests. The directory is ignored.
	InMemory bool
	// ReadOnly changes and collects nothing in the directory, which must exist. Several
	// read-only DBs can share one directory, but not with one that writes.
	ReadOnly bool
	// MemoryLimit is the budget, in bytes, of the caches, write buffers and lock
	// tables. It is taken only as needed. The default is 1 GiB, and the least is
	// 8 MiB.
	MemoryLimit int64
	// Retention is how long history stays readable with [AsOf]. It is stored with
	// the data, and zero keeps the stored value: 10 minutes in a new directory.
	Retention time.Duration
	// Logger receives reports of faults and of background work. Nil is silent.
	Logger *slog.Logger
}

func (o *Options) check() error {
	switch {
	case o.Retention < 0:
		return fmt.Errorf("retention of %v is negative", o.Retention)
	case o.InMemory && o.ReadOnly:
		return fmt.Errorf("an in-memory database cannot be %w", ErrReadOnly)
	}
	return nil
}

// An Isolation level says which effects of concurrent transactions a
// transaction can see.
type Isolation int

const (
	// Serializable transactions behave as if they ran one at a time. Each reads
	// a snapshot, and commits only if all that it read, absent keys and scanned
	// ranges included, is still the same.
	Serializable Isolation = iota
	// SnapshotIsolation reads a snapshot too, but conflicts only on keys that both
	// transactions write. It allows write skew.
	SnapshotIsolation
	// ReadCommitted takes a new snapshot for each read, and locks each key that it
	// writes. It allows lost updates, unless they read with [Txn.GetForUpdate].
	ReadCommitted
)

// A TxnOption configures one transaction.
type TxnOption struct {
	apply func(txn.Options) (txn.Options, error)
}

// WithIsolation sets the isolation level. The default is [Serializable].
func WithIsolation(level Isolation) TxnOption {
	return TxnOption{func(o txn.Options) (txn.Options, error) {
		switch level {
		case Serializable:
			o.Level = txn.Serializable
		case SnapshotIsolation:
			o.Level = txn.SnapshotIsolation
		case ReadCommitted:
			o.Level = txn.ReadCommitted
		default:
			return o, fmt.Errorf("unknown isolation level %d", level)
		}
		return o, nil
	}}
}

// Pessimistic makes every write lock its key at once, waiting for it if need be,
// instead of risking a conflict at commit.
func Pessimistic() TxnOption {
	return TxnOption{func(o txn.Options) (txn.Options, error) {
		o.Pessimistic = true
		return o, nil
	}}
}

// AsOf makes the transaction read-only, and lets it see the data as it was at a
// past timestamp. One older than [Options.Retention] gives [ErrSnapshotTooOld],
// unless a transaction or a [DB.Hold] has kept it.
func AsOf(ts Timestamp) TxnOption {
	return TxnOption{func(o txn.Options) (txn.Options, error) {
		o.AsOf = max(ts.internal(), 1) // zero would mean now
		return o, nil
	}}
}
