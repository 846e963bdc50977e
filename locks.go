package perkv

import (
	"context"
	"fmt"
	"time"

	"github.com/perkv/perkv/internal/backend"
)

// MaxLocks is the most keys that one call of [DB.Locks] lists.
const MaxLocks = backend.MaxLocks

// Locks is who holds and who waits, at about one moment.
type Locks struct {
	// Held is in key order. A shared lock is there once for each holder.
	Held []HeldLock
	// More says that the range has locked keys after these.
	More bool
	// Waits has every wait in the range, whatever the limit.
	Waits []Wait
}

// A HeldLock is one transaction's lock on a key.
type HeldLock struct {
	Key []byte
	// Kind, Shared, Primary and StartTS are as in [LockRecord].
	Kind    string
	Shared  bool
	Primary []byte
	StartTS Timestamp
	// Age is how long ago the transaction started, by the database's clock.
	Age time.Duration
}

// Locks lists the locks on the first locked keys of a range, up to a limit of 1 to
// [MaxLocks] keys, and the transactions that are waiting. It is for diagnosis.
func (db *DB) Locks(ctx context.Context, r Range, limit int) (Locks, error) {
	if limit < 1 || limit > MaxLocks {
		return Locks{}, fmt.Errorf("limit of %d locks is not from 1 to %d", limit, MaxLocks)
	}
	found, err := db.backend.Locks(ctx, spansOf([]Range{r}), limit)
	if err != nil {
		return Locks{}, err
	}
	locks := Locks{More: found.More}
	for _, l := range found.Held {
		locks.Held = append(locks.Held, HeldLock{l.Key, l.Kind.String(), l.Shared, l.Primary, Timestamp(l.StartTS), l.Age})
	}
	for _, w := range found.Waits {
		locks.Waits = append(locks.Waits, Wait{Timestamp(w.Txn), Timestamp(w.Holder), w.Key})
	}
	return locks, nil
}
