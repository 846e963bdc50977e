package mvcc

import (
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// Secondaries is the state of an async commit on some of its keys: all their
// locks, or else its commit timestamp, which is zero if it is rolled back.
type Secondaries struct {
	Locks    []KeyLock
	CommitTS tso.Timestamp
}

// CheckSecondaries stops at the first key that decides the transaction. A key
// that has not been prewritten decides it: the prewrite is forbidden for good.
// The caller must have raised max_ts to startTS.
func CheckSecondaries(snap Snapshot, keys [][]byte, startTS tso.Timestamp) (Secondaries, []codec.Mod, error) {
	var locks []KeyLock
	for _, key := range keys {
		entry, err := snap.Lock(key)
		if err != nil {
			return Secondaries{}, nil, err
		}
		c := command{snap: snap}
		if lock := entry.Exclusive(); lock != nil && lock.StartTS == startTS {
			if lock.Kind != codec.KindPessimistic {
				locks = append(locks, KeyLock{key, entry})
				continue
			}
			c.setEntry(key, nil)
		}
		f, err := findFate(snap, key, startTS)
		if err == nil && !f.known() {
			c.forbid(key, entry, startTS, &f)
			err = c.collapse(key, startTS)
		}
		mods, err := c.finish(err)
		return Secondaries{CommitTS: f.commitTS}, mods, err
	}
	return Secondaries{Locks: locks}, nil, nil
}

// Outcome is the commit timestamp, or zero for a rollback, that follows if s
// covers all the transaction's keys. If a lock is not async, the transaction
// fell back to two phases, and only its primary can decide.
func (s *Secondaries) Outcome() (commitTS tso.Timestamp, decided bool) {
	commitTS = s.CommitTS
	for _, l := range s.Locks {
		lock := l.Entry.Exclusive()
		if !lock.Async {
			return 0, false
		}
		commitTS = max(commitTS, lock.MinCommitTS)
	}
	return commitTS, true
}
