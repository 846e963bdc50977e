package mvcc

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

// A Rollback record makes a dead transaction's delayed prewrite fail.
//
// Any newer record fails an optimistic prewrite too, so most Rollbacks can be
// collapsed: the next one deletes them. One that has decided a transaction's
// fate is protected from that, because a pessimistic request steps over newer
// records, and would revive a transaction that others know to be dead.
//
// A computed commit timestamp can equal another transaction's start timestamp,
// so a Rollback and a commit can want the same engine key. The commit stays,
// and is marked as standing for both.

// Rollback undoes a transaction on keys, whether or not it has locked them yet.
func Rollback(snap Snapshot, keys [][]byte, startTS tso.Timestamp) ([]codec.Mod, error) {
	return eachKey(snap, keys, func(c *command, key []byte, entry *codec.LockEntry) error {
		return c.rollback(key, entry, startTS, false)
	})
}

// Cleanup undoes a transaction on one key, unless its lock is still alive at
// now. A zero now ignores the TTL. The caller must have raised max_ts to startTS.
func Cleanup(snap Snapshot, key []byte, startTS, now tso.Timestamp) ([]codec.Mod, error) {
	return eachKey(snap, [][]byte{key}, func(c *command, key []byte, entry *codec.LockEntry) error {
		if own := entry.HeldBy(startTS); own != nil && now != 0 && !own.Expired(now) {
			return locked(key, entry)
		}
		return c.rollback(key, entry, startTS, true)
	})
}

func (c *command) rollback(key []byte, entry *codec.LockEntry, startTS tso.Timestamp, protect bool) error {
	if own := entry.HeldBy(startTS); own != nil {
		return c.undo(key, entry, own, !protect)
	}
	switch f, err := findFate(c.snap, key, startTS); {
	case err != nil || f.rolledBack:
		return err
	case f.commitTS != 0:
		return &CommittedError{key, startTS, f.commitTS}
	case protect:
		c.forbid(key, entry, startTS, &f)
		return nil
	default:
		c.writeRollback(key, startTS, &f, false)
		return c.collapse(key, startTS)
	}
}

// undo removes a transaction's own lock and leaves a Rollback in its place.
func (c *command) undo(key []byte, entry *codec.LockEntry, own *codec.Lock, collapse bool) error {
	f, err := findFate(c.snap, key, own.StartTS)
	switch {
	case err != nil:
		return err
	case f.commitTS != 0 && own.Kind != codec.KindPessimistic:
		return fmt.Errorf("%w: key %q is both locked and committed by transaction %d", errs.ErrCorrupt, key, own.StartTS)
	case f.commitTS != 0: // a late lock request has landed above its own commit
		return &CommittedError{key, own.StartTS, f.commitTS}
	case !f.rolledBack:
		if own.HasLongValue() {
			c.delete(codec.FamilyDefault, key, own.StartTS)
		}
		protect := !entry.Shared && (bytes.Equal(key, own.Primary) || own.Generation > 0)
		if c.writeRollback(key, own.StartTS, &f, protect); collapse {
			err = c.collapse(key, own.StartTS)
		}
	}
	c.setEntry(key, entry.Without(own.StartTS))
	return err
}

// forbid writes a protected Rollback for a transaction that has no lock on key.
func (c *command) forbid(key []byte, entry *codec.LockEntry, startTS tso.Timestamp, f *fate) {
	c.writeRollback(key, startTS, f, true)
	// Another transaction's async commit could land on the Rollback. Tell it.
	if other := entry.Exclusive(); other != nil && other.Async && other.MinCommitTS <= startTS {
		marked := *other
		marked.RollbackTS = append(slices.Clip(other.RollbackTS), startTS)
		c.setLock(key, &marked)
	}
}

func (c *command) writeRollback(key []byte, startTS tso.Timestamp, f *fate, protect bool) {
	switch {
	case f.occupant == nil:
		c.setWrite(key, startTS, new(codec.NewRollback(startTS, protect)))
	case protect:
		w := *f.occupant
		w.Overlapped, w.HasFence, w.Fence = true, true, f.fence
		c.setWrite(key, startTS, &w)
	}
}

// collapse deletes the unprotected Rollback, if any, that a new one at startTS
// makes redundant.
func (c *command) collapse(key []byte, startTS tso.Timestamp) error {
	var v codec.Version
	err := c.snap.Version(key, startTS, &v)
	if err == nil && v.Kind == codec.KindRollback && !v.Protected() {
		c.delete(codec.FamilyWrite, key, v.CommitTS)
	}
	return err
}
