package mvcc

import (
	"fmt"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

// A LockKey is one key of a [LockRequest].
type LockKey struct {
	Key          []byte
	Shared       bool
	MustNotExist bool
}

// A LockRequest takes pessimistic locks: all of them, or none.
type LockRequest struct {
	Keys    []LockKey
	Primary []byte
	StartTS tso.Timestamp
	// ForUpdateTS is the newest commit that the transaction is ready to write over.
	ForUpdateTS tso.Timestamp
	TTL         uint64
	MinCommitTS tso.Timestamp
	// ReturnValues reads the keys; CheckExistence only says whether they exist.
	ReturnValues, CheckExistence bool
	// OnlyIfExists leaves absent keys unlocked. It needs ReturnValues.
	OnlyIfExists bool
	// Force locks a single key even over a commit newer than ForUpdateTS.
	Force bool
	// MaxBytes, if set, fails a request whose values come to more.
	MaxBytes int
}

// Reads reports whether the request reads at ForUpdateTS, and so raises max_ts.
func (r *LockRequest) Reads() bool {
	for _, k := range r.Keys {
		if k.MustNotExist {
			return true
		}
	}
	return r.ReturnValues || r.CheckExistence
}

// Check refuses a request that is malformed or past a limit.
func (r *LockRequest) Check() error {
	switch {
	case r.StartTS == 0 || r.ForUpdateTS == 0 || r.StartTS == tso.Max || r.ForUpdateTS == tso.Max:
		return fmt.Errorf("%w: timestamp out of range", ErrInvalid)
	case r.OnlyIfExists && !r.ReturnValues:
		return fmt.Errorf("%w: locking only keys that exist needs their values returned", ErrInvalid)
	case r.Force && len(r.Keys) != 1:
		return fmt.Errorf("%w: a forced lock takes one key", ErrInvalid)
	}
	for _, k := range r.Keys {
		if err := CheckSize(k.Key, nil); err != nil {
			return err
		}
	}
	return nil
}

// A LockResult is the answer for one key. Its Value is filled in as far as the
// request asked, and wholly if the lock was forced.
type LockResult struct {
	Value
	// ForcedOver is the lock's for-update timestamp, if a newer commit raised it.
	ForcedOver tso.Timestamp
}

// Lock takes pessimistic locks. The request must have passed its Check.
//
// An exclusive request that finds a shared set closes the set to newcomers, and
// returns that modification together with its [LockedError].
func Lock(snap Snapshot, req *LockRequest) ([]LockResult, []codec.Mod, error) {
	l := locker{LockRequest: req, command: command{snap: snap}}
	results, size := make([]LockResult, len(req.Keys)), 0
	for i, k := range req.Keys {
		entry, err := snap.Lock(k.Key)
		if err != nil {
			return nil, nil, err
		}
		switch own := entry.HeldBy(req.StartTS); {
		case entry != nil && entry.Shared && !k.Shared && !entry.ShrinkOnly:
			closed := &codec.LockEntry{Holders: entry.Holders, Shared: true, ShrinkOnly: true}
			var b batch
			b.setEntry(k.Key, closed)
			return nil, b.mods, locked(k.Key, closed)
		case entry != nil && (entry.Shared != k.Shared || own == nil && (!entry.Shared || entry.ShrinkOnly)):
			err = locked(k.Key, entry)
		case own != nil:
			results[i], err = l.reenter(k, entry, own)
		default:
			results[i], err = l.acquire(k, entry)
		}
		if size += len(results[i].Data); req.MaxBytes > 0 && size > req.MaxBytes {
			err = fmt.Errorf("values to return are %w: the limit is %d bytes; lock fewer keys at once", errs.ErrTooLarge, req.MaxBytes)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return results, l.mods, nil
}

type locker struct {
	*LockRequest
	command
	version codec.Version
}

func (l *locker) acquire(k LockKey, entry *codec.LockEntry) (result LockResult, err error) {
	v := &l.version
	if err := l.snap.Version(k.Key, tso.Max, v); err != nil {
		return result, err
	}
	var forced error // what the request would have failed with
	if v.CommitTS > l.ForUpdateTS {
		if forced = conflict(ReasonPessimisticRetry, k.Key, l.Primary, l.StartTS, v); !l.Force {
			return result, forced
		}
		result.ForcedOver = v.CommitTS
	}
	if rolledBack, err := l.rolledBack(k.Key); err != nil {
		return result, err
	} else if rolledBack {
		return result, &KeyError{ErrPessimisticLockRolledBack, k.Key, l.StartTS}
	}
	lastChange, err := nextLastChange(l.snap, k.Key, v)
	if err != nil {
		return result, err
	}
	if _, err := descend(l.snap, k.Key, tso.Max, v); err != nil {
		return result, err
	}
	exists := v.Kind == codec.KindPut
	switch leave := !exists && l.OnlyIfExists && !k.Shared; {
	case forced != nil && (leave || exists && k.MustNotExist):
		return result, forced
	case exists && k.MustNotExist:
		return result, &KeyError{errs.ErrKeyExists, k.Key, l.StartTS}
	case leave:
		return result, nil
	}
	l.store(k, entry, max(l.ForUpdateTS, result.ForcedOver), lastChange, forced != nil)
	return result, l.read(k.Key, &result)
}

// rolledBack looks under l.version, the key's newest record, for this
// transaction's Rollback.
func (l *locker) rolledBack(key []byte) (bool, error) {
	if l.version.CommitTS <= l.StartTS {
		return rollsBack(&l.version, l.StartTS), nil
	}
	var v codec.Version
	err := l.snap.Version(key, l.StartTS, &v)
	return rollsBack(&v, l.StartTS), err
}

// reenter answers a request for a lock that the transaction already holds.
func (l *locker) reenter(k LockKey, entry *codec.LockEntry, own *codec.Lock) (result LockResult, err error) {
	if own.Kind != codec.KindPessimistic {
		return result, &KeyError{ErrLockTypeMismatch, k.Key, l.StartTS}
	}
	if l.ForUpdateTS > own.ForUpdateTS {
		l.store(k, entry, l.ForUpdateTS, own.LastChange, own.WithConflict)
	} else if l.Force && l.ForUpdateTS < own.ForUpdateTS {
		result.ForcedOver = own.ForUpdateTS
	}
	v := &l.version
	if err := visible(l.snap, k.Key, max(l.ForUpdateTS, result.ForcedOver), v); err != nil {
		return result, err
	}
	if v.Kind == codec.KindPut && k.MustNotExist {
		if v.CommitTS > l.ForUpdateTS {
			return result, conflict(ReasonPessimisticRetry, k.Key, l.Primary, l.StartTS, v)
		}
		return result, &KeyError{errs.ErrKeyExists, k.Key, l.StartTS}
	}
	return result, l.read(k.Key, &result)
}

// read fills in the result from l.version.
func (l *locker) read(key []byte, result *LockResult) (err error) {
	switch v := &l.version; {
	case v.Kind != codec.KindPut:
	case l.ReturnValues || result.ForcedOver != 0:
		result.CommitTS = v.CommitTS
		result.Data, err = valueOf(l.snap, key, v)
	case l.CheckExistence:
		result.Data = []byte{}
	}
	return err
}

func (l *locker) store(k LockKey, entry *codec.LockEntry, forUpdateTS tso.Timestamp, hint codec.LastChange, forced bool) {
	lock := codec.Lock{
		Kind: codec.KindPessimistic, Primary: l.Primary, StartTS: l.StartTS, TTL: l.TTL,
		ForUpdateTS: forUpdateTS, MinCommitTS: l.MinCommitTS, LastChange: hint, WithConflict: forced,
	}
	if k.Shared {
		l.setEntry(k.Key, entry.WithShared(&lock))
	} else {
		l.setLock(k.Key, &lock)
	}
}

// Unlock removes a transaction's pessimistic locks on keys, if they were taken
// at or before forUpdateTS. It leaves no record, so they can be taken again.
func Unlock(snap Snapshot, keys [][]byte, startTS, forUpdateTS tso.Timestamp) ([]codec.Mod, error) {
	return eachKey(snap, keys, func(c *command, key []byte, entry *codec.LockEntry) error {
		if own := entry.HeldBy(startTS); own != nil && own.Kind == codec.KindPessimistic && own.ForUpdateTS <= forUpdateTS {
			c.setEntry(key, entry.Without(startTS))
		}
		return nil
	})
}
