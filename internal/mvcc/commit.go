package mvcc

import (
	"fmt"
	"slices"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// Commit turns a transaction's locks on keys into write records at commitTS.
func Commit(snap Snapshot, keys [][]byte, startTS, commitTS tso.Timestamp) ([]codec.Mod, error) {
	if err := checkCommitTS(startTS, commitTS); err != nil {
		return nil, err
	}
	return eachKey(snap, keys, func(c *command, key []byte, entry *codec.LockEntry) error {
		if own := entry.HeldBy(startTS); own != nil {
			return c.commit(key, entry, own, commitTS)
		}
		f, err := findFate(snap, key, startTS)
		if err == nil && f.commitTS == 0 {
			return &KeyError{ErrLockNotFound, key, startTS}
		}
		return err
	})
}

func checkCommitTS(startTS, commitTS tso.Timestamp) error {
	if commitTS <= startTS {
		return fmt.Errorf("%w: commit timestamp %d is not after start timestamp %d", ErrInvalid, commitTS, startTS)
	}
	return nil
}

func (c *command) commit(key []byte, entry *codec.LockEntry, own *codec.Lock, commitTS tso.Timestamp) error {
	if commitTS < own.MinCommitTS {
		return &CommitTSExpiredError{key, own.StartTS, commitTS, own.MinCommitTS}
	}
	// A pessimistic lock that was never prewritten is only a leftover.
	if own.Kind != codec.KindPessimistic {
		c.setWrite(key, commitTS, &codec.Write{
			Kind: own.Kind, StartTS: own.StartTS, Short: own.Short, LastChange: own.LastChange, Source: own.Source,
			Overlapped: slices.Contains(own.RollbackTS, commitTS),
		})
	}
	c.setEntry(key, entry.Without(own.StartTS))
	return nil
}
