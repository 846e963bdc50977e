package mvcc

import (
	"slices"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// A Verdict is what a lock's transaction means to a read.
type Verdict uint8

const (
	// Undecided blocks the read.
	Undecided Verdict = iota
	// Invisible is for a transaction that rolled back, or commits above the read.
	Invisible
	// Visible is for one that committed at or below it. Its lock holds the value.
	Visible
)

// A Judge knows more of a lock's transaction than the lock says.
type Judge interface {
	Judge(lock *codec.Lock, readTS tso.Timestamp) (Verdict, error)
}

// Verdicts is the Judge of a client that has asked about the locks it met. It
// lists start timestamps, and holds for one read timestamp.
type Verdicts struct{ Invisible, Visible []tso.Timestamp }

// Judge looks the lock up in the lists.
func (v *Verdicts) Judge(lock *codec.Lock, _ tso.Timestamp) (Verdict, error) {
	switch {
	case slices.Contains(v.Invisible, lock.StartTS):
		return Invisible, nil
	case slices.Contains(v.Visible, lock.StartTS):
		return Visible, nil
	}
	return Undecided, nil
}

// CommitTSOf returns the commit timestamp of a lock's transaction, or zero if
// it has not committed so far. The snapshot must hold all its keys.
func CommitTSOf(snap Snapshot, lock *codec.Lock) (tso.Timestamp, error) {
	entry, err := snap.Lock(lock.Primary)
	if err != nil {
		return 0, err
	}
	primary := entry.HeldBy(lock.StartTS)
	if primary == nil {
		f, err := findFate(snap, lock.Primary, lock.StartTS)
		return f.commitTS, err
	}
	if !primary.Async {
		return 0, nil
	}
	state, _, err := CheckSecondaries(snap, append([][]byte{lock.Primary}, primary.Secondaries...), lock.StartTS)
	commitTS, _ := state.Outcome()
	return commitTS, err
}
