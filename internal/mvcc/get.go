package mvcc

import (
	"bytes"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// Isolation says what a read makes of locks and of newer versions.
type Isolation uint8

const (
	// SnapshotIsolation is blocked by any lock that could commit at or below the
	// read timestamp.
	SnapshotIsolation Isolation = iota
	// ReadCommitted ignores locks.
	ReadCommitted
	// CheckTS answers only if the read timestamp is as good as the latest: any
	// lock or newer record is a conflict.
	CheckTS
)

// A Read is what every kind of read has in common.
type Read struct {
	TS        tso.Timestamp
	Isolation Isolation
	// NeedCommitTS forbids reading through a lock, whose value has no commit
	// timestamp yet.
	NeedCommitTS bool
	// Provisional lets the store answer from commits that are ordered but not yet
	// durable. The reader must then wait for them before it acts on the answer.
	Provisional bool
	// Passing says that a scan will not come back, so its rows need no place in memory.
	Passing bool
	// Judge, if set, is asked about a lock before it blocks the read.
	Judge Judge

	// The last verdict, since a scan meets many locks of one transaction.
	judged  tso.Timestamp
	verdict Verdict
}

// A Value is what a read found.
type Value struct {
	// Data is nil if the key is absent. It is the caller's own.
	Data     []byte
	CommitTS tso.Timestamp
	// Provisional says that the answer rests on a commit that is not yet durable.
	Provisional bool
}

// Get reads one key. scratch is working space, which saves an allocation.
func Get(snap Snapshot, r *Read, key []byte, scratch *codec.Version) (Value, error) {
	if r.Isolation != ReadCommitted {
		entry, err := snap.Lock(key)
		if err != nil {
			return Value{}, err
		}
		if entry != nil {
			if through, err := r.meet(key, entry); err != nil {
				return Value{}, err
			} else if through {
				data, err := LockedValue(snap, key, entry.Exclusive())
				return Value{Data: data}, err
			}
		}
	}
	v := scratch
	if err := snap.Version(key, r.seekTS(), v); err != nil {
		return Value{}, err
	}
	if err := r.choose(snap, key, v); err != nil || v.Kind != codec.KindPut {
		return Value{}, err
	}
	data, err := valueOf(snap, key, v)
	return Value{Data: data, CommitTS: v.CommitTS}, err
}

// seekTS is where the read starts in a key's history.
func (r *Read) seekTS() tso.Timestamp {
	if r.Isolation == CheckTS {
		return tso.Max
	}
	return r.TS
}

// choose moves v from the record at seekTS to the one that the read sees.
func (r *Read) choose(snap Snapshot, key []byte, v *codec.Version) error {
	if v.CommitTS > r.TS {
		return conflict(ReasonCheckTS, bytes.Clone(key), nil, r.TS, v)
	}
	_, err := descend(snap, key, r.TS, v)
	return err
}

// meet decides what a lock means to the read: nothing, the value itself
// (through), or an error.
func (r *Read) meet(key []byte, entry *codec.LockEntry) (through bool, err error) {
	lock := entry.Exclusive()
	if lock == nil || !lock.Kind.ChangesValue() {
		return false, nil
	}
	if r.Isolation != CheckTS {
		if lock.StartTS > r.TS || lock.MinCommitTS > r.TS {
			return false, nil
		}
		// A lock on an ordinary primary proves that it has not committed.
		if r.TS == tso.Max && !lock.Async && bytes.Equal(key, lock.Primary) {
			return false, nil
		}
	}
	if r.Judge != nil && r.judged != lock.StartTS {
		if r.verdict, err = r.Judge.Judge(lock, r.TS); err != nil {
			return false, err
		}
		r.judged = lock.StartTS
	}
	if r.verdict == Invisible || r.verdict == Visible && !r.NeedCommitTS {
		return r.verdict == Visible, nil
	}
	if r.Isolation == CheckTS {
		return false, &ConflictError{ReasonCheckTS, bytes.Clone(key), lock.Primary, r.TS, lock.StartTS, 0}
	}
	return false, locked(bytes.Clone(key), entry)
}

// LockedValue returns the value that a lock would commit, or nil if it is not a Put.
func LockedValue(snap Snapshot, key []byte, lock *codec.Lock) ([]byte, error) {
	if lock.HasLongValue() {
		return snap.Value(key, lock.StartTS)
	}
	return bytes.Clone(lock.Short), nil
}
