package mvcc

import (
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A Snapshot is the three families, key by key. The versions and values that it
// returns are the caller's own; lock entries are shared and must not be changed.
type Snapshot interface {
	// Lock returns the key's lock entry, or nil.
	Lock(key []byte) (*codec.LockEntry, error)
	// Version sets v to the key's newest write record at or below ts, or to the
	// zero Version.
	Version(key []byte, ts tso.Timestamp, v *codec.Version) error
	// Value returns the long value written by a transaction. Its absence is
	// corruption.
	Value(key []byte, startTS tso.Timestamp) ([]byte, error)
	// MaybeWritten is a shortcut: false means that the key has no write record
	// at or above ts.
	MaybeWritten(key []byte, ts tso.Timestamp) bool
}

// A RangeSnapshot can also be walked in key order. Visitors may use the snapshot.
type RangeSnapshot interface {
	Snapshot
	// Locks visits the lock entries in a span, until visit returns false. The key
	// is valid only until then.
	Locks(s span.Span, reverse bool, visit func(key []byte, e *codec.LockEntry) bool) error
	// MaybeLocked is a shortcut: false means that Locks would visit nothing.
	MaybeLocked(s span.Span) bool
	Versions(q codec.Query, visit codec.Visitor) error
}
