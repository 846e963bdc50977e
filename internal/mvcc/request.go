package mvcc

import (
	"bytes"
	"fmt"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

// An Op is what a mutation does to its key.
type Op uint8

const (
	// OpPut sets the value.
	OpPut Op = iota
	// OpDelete removes the value.
	OpDelete
	// OpLock changes nothing, but conflicts with concurrent writers.
	OpLock
	// OpInsert is OpPut for a key that must not exist.
	OpInsert
	// OpCheckNotExists requires that the key not exist, and leaves no lock.
	OpCheckNotExists
	// OpSharedLock is OpLock for a key held with a shared pessimistic lock.
	OpSharedLock
)

// MustNotExist reports whether the op reads the key, and fails if it is there.
func (op Op) MustNotExist() bool { return op == OpInsert || op == OpCheckNotExists }

func (op Op) kind() codec.Kind {
	switch op {
	case OpPut, OpInsert:
		return codec.KindPut
	case OpDelete:
		return codec.KindDelete
	default:
		return codec.KindLock
	}
}

// An Assertion is what the client believes of a key. A false one means a bug in
// the client.
type Assertion uint8

// The assertions.
const (
	AssertNothing Assertion = iota
	AssertExists
	AssertNotExists
)

// An AssertionLevel says how much a prewrite will do to check assertions.
type AssertionLevel uint8

const (
	// AssertionsOff checks none.
	AssertionsOff AssertionLevel = iota
	// AssertionsFast checks those whose keys the prewrite reads anyway.
	AssertionsFast
	// AssertionsStrict checks all.
	AssertionsStrict
)

// A Guard says how a pessimistic transaction has protected a key so far.
type Guard uint8

const (
	// GuardNone is for a key that another key's lock protects.
	GuardNone Guard = iota
	// GuardLocked is for a key that holds the transaction's pessimistic lock.
	GuardLocked
	// GuardLazy is for a key whose conflict check was put off until the prewrite.
	GuardLazy
)

// A Mutation is one key of a prewrite.
type Mutation struct {
	Key, Value []byte
	Op         Op
	Assertion  Assertion
	Guard      Guard
	// LockedAt, if set, is the for-update timestamp that the key's pessimistic
	// lock must have. Another means that the lock was lost and taken again.
	LockedAt tso.Timestamp
}

// A PrewriteRequest locks some of a transaction's keys and stages their values.
type PrewriteRequest struct {
	// Mutations are in ascending order of key.
	Mutations []Mutation
	Primary   []byte
	StartTS   tso.Timestamp
	// ForUpdateTS is set if the transaction is pessimistic.
	ForUpdateTS  tso.Timestamp
	TTL, TxnSize uint64
	Source       uint64
	MinCommitTS  tso.Timestamp
	// MaxCommitTS, if set, bounds a computed commit timestamp. Past it the
	// request falls back to two-phase commit.
	MaxCommitTS tso.Timestamp
	// Async asks for async commit. Secondaries goes with the primary's request.
	Async       bool
	Secondaries [][]byte
	// OnePhase asks to commit at once. The request must hold every key.
	OnePhase bool
	// UniqueCommitTS promises that no other transaction gets the same commit
	// timestamp, which lets holders of a shared lock commit in one phase.
	UniqueCommitTS bool
	// Generation, if set, makes the request a flush: it replaces the locks of
	// earlier generations.
	Generation     uint64
	AssertionLevel AssertionLevel
	// SkipConflictCheck lets an optimistic request write over newer versions.
	SkipConflictCheck bool
	// Retry says that the request may have been sent before.
	Retry bool
}

func (r *PrewriteRequest) pessimistic() bool { return r.ForUpdateTS != 0 }

// Check refuses a request that is malformed or past a limit.
func (r *PrewriteRequest) Check() error {
	switch {
	case r.StartTS == 0 || r.StartTS == tso.Max || r.ForUpdateTS == tso.Max:
		return fmt.Errorf("%w: timestamp out of range", ErrInvalid)
	case r.Generation > 0 && (r.pessimistic() || r.Async || r.OnePhase):
		return fmt.Errorf("%w: a flush is optimistic and two-phase", ErrInvalid)
	}
	for i := range r.Mutations {
		m := &r.Mutations[i]
		if err := CheckSize(m.Key, m.Value); err != nil {
			return err
		}
		switch {
		case i > 0 && bytes.Compare(r.Mutations[i-1].Key, m.Key) >= 0:
			return fmt.Errorf("%w: key %q is repeated or out of order", ErrInvalid, m.Key)
		case m.Op == OpCheckNotExists && r.pessimistic():
			return fmt.Errorf("%w: existence check of key %q in a pessimistic prewrite", ErrInvalid, m.Key)
		case m.Guard != GuardNone && !r.pessimistic():
			return fmt.Errorf("%w: pessimistic action on key %q in an optimistic prewrite", ErrInvalid, m.Key)
		case m.Op == OpSharedLock && (r.Generation > 0 || r.Async || r.OnePhase && !r.UniqueCommitTS):
			return fmt.Errorf("%w: shared lock on key %q needs two-phase commit", ErrInvalid, m.Key)
		}
	}
	return nil
}

// CheckSize refuses a key or value past its limit.
func CheckSize(key, value []byte) error {
	switch {
	case len(key) > codec.MaxKeySize:
		return fmt.Errorf("key %w: %d bytes, and the limit is %d", errs.ErrTooLarge, len(key), codec.MaxKeySize)
	case len(value) > codec.MaxValueSize:
		return fmt.Errorf("value %w: %d bytes, and the limit is %d", errs.ErrTooLarge, len(value), codec.MaxValueSize)
	}
	return nil
}
