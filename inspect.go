package perkv

import (
	"bytes"
	"context"
	"time"

	"github.com/perkv/perkv/internal/codec"
)

// Records is what is stored for one key, family by family and newest first.
type Records struct {
	// Locks holds one exclusive lock, several shared ones, or none.
	Locks  []LockRecord
	Writes []WriteRecord
	Values []ValueRecord
	// More says that the records take over 32 MiB, and the rest are left out.
	More bool
}

// A LockRecord is a transaction's claim on a key.
type LockRecord struct {
	// Kind is "put", "delete", "lock" or "pessimistic".
	Kind   string
	Shared bool
	// InMemory marks a pessimistic lock that is not on disk.
	InMemory bool
	// Primary is the key whose record decides the transaction.
	Primary []byte
	StartTS Timestamp
	TTL     time.Duration
	// Value is as in [WriteRecord].
	Value []byte
}

// A WriteRecord says how a transaction ended on a key.
type WriteRecord struct {
	// Kind is "put", "delete", "lock" or "rollback".
	Kind              string
	StartTS, CommitTS Timestamp
	// Value is the value of a put if it has at most 255 bytes, and otherwise nil:
	// a longer one is in the [ValueRecord] with the same StartTS.
	Value []byte
}

// A ValueRecord is a long value, in the default family.
type ValueRecord struct {
	StartTS Timestamp
	Value   []byte
}

// Inspect returns a key's records as they are stored, outside any transaction.
// It is for learning and for diagnosis.
func (db *DB) Inspect(ctx context.Context, key []byte) (Records, error) {
	if err := checkKey(ctx, key); err != nil {
		return Records{}, err
	}
	stored, err := db.backend.Inspect(ctx, key)
	if err != nil {
		return Records{}, err
	}
	r := Records{More: stored.More}
	if entry := stored.Lock; entry != nil {
		for _, l := range entry.Holders {
			r.Locks = append(r.Locks, LockRecord{
				Kind: l.Kind.String(), Shared: entry.Shared, InMemory: stored.LockInMemory, Primary: bytes.Clone(l.Primary),
				StartTS: Timestamp(l.StartTS), TTL: time.Duration(l.TTL) * time.Millisecond, Value: bytes.Clone(l.Short),
			})
		}
	}
	for _, w := range stored.Writes {
		record := WriteRecord{Kind: w.Kind.String(), StartTS: Timestamp(w.StartTS), CommitTS: Timestamp(w.CommitTS)}
		if w.Kind == codec.KindPut {
			record.Value = w.Short
		}
		r.Writes = append(r.Writes, record)
	}
	for _, v := range stored.Values {
		r.Values = append(r.Values, ValueRecord{Timestamp(v.StartTS), v.Data})
	}
	return r, nil
}
