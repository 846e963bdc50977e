package mvcc

import (
	"errors"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

// A PrewriteResult holds the timestamps of the modes that were asked for and
// granted. Both are zero after a fallback to two-phase commit.
type PrewriteResult struct {
	// MinCommitTS is this request's bound on an async commit. The transaction
	// commits at the greatest bound of all its requests.
	MinCommitTS tso.Timestamp
	// CommitTS is when a one-phase commit happened.
	CommitTS tso.Timestamp
}

// Prewrite checks each key for conflicts and then locks them all, or with
// OnePhase commits them. The request must have passed its Check.
//
// For async and one-phase commit it calls reserve, once the checks have passed.
// reserve returns the lowest commit timestamp that no read has been served at,
// and must keep later reads from overtaking the modifications.
//
// A flush that meets locks returns them as its error, together with the
// modifications for its other keys.
func Prewrite(snap Snapshot, req *PrewriteRequest, reserve func() (tso.Timestamp, error)) (PrewriteResult, []codec.Mod, error) {
	p := &prewriter{PrewriteRequest: req, command: command{snap: snap}}
	var blocked []KeyLock
	var assertion error
	for i := range req.Mutations {
		m := &req.Mutations[i]
		err := p.check(i, m)
		if err == nil {
			continue
		}
		if _, ok := errors.AsType[*AssertionError](err); ok {
			if assertion == nil {
				assertion = err
			}
			continue
		}
		// What is in the way may be this very transaction's commit, or follow it.
		if commitTS, fateErr := p.committedBefore(m.Key, err); fateErr != nil || commitTS != 0 {
			return p.result(commitTS), nil, fateErr
		}
		l, ok := errors.AsType[*LockedError](err)
		if !ok {
			return PrewriteResult{}, nil, err
		}
		blocked = append(blocked, l.Locks...)
		p.note(i).skip = true
	}
	switch {
	case assertion != nil:
		return PrewriteResult{}, nil, assertion
	case blocked != nil && req.Generation == 0:
		return PrewriteResult{}, nil, &LockedError{blocked}
	}
	result, err := p.write(reserve)
	if err != nil {
		return PrewriteResult{}, nil, err
	}
	if blocked != nil {
		err = &LockedError{blocked}
	}
	return result, p.mods, err
}

type prewriter struct {
	*PrewriteRequest
	command
	notes  []keyNote // by mutation; nil until some key needs one
	newest codec.Version
}

// A keyNote is what checking a key learned that writing it needs.
type keyNote struct {
	entry      *codec.LockEntry // if it holds this transaction's lock
	lastChange codec.LastChange
	skip       bool // leave the key as it is
}

func (p *prewriter) note(i int) *keyNote {
	if p.notes == nil {
		p.notes = make([]keyNote, len(p.Mutations))
	}
	return &p.notes[i]
}

func (p *prewriter) keyError(cause error, m *Mutation) error {
	return &KeyError{cause, m.Key, p.StartTS}
}

func (p *prewriter) result(ts tso.Timestamp) (r PrewriteResult) {
	if p.Async {
		r.MinCommitTS = ts
	}
	if p.OnePhase {
		r.CommitTS = ts
	}
	return r
}

// committedBefore returns the transaction's commit timestamp if refusal is one
// that a repeat of a committed request would get.
func (p *prewriter) committedBefore(key []byte, refusal error) (tso.Timestamp, error) {
	_, isLocked := errors.AsType[*LockedError](refusal)
	if !isLocked && !errors.Is(refusal, errs.ErrConflict) && !errors.Is(refusal, ErrPessimisticLockNotFound) {
		return 0, nil
	}
	f, err := findFate(p.snap, key, p.StartTS)
	return f.commitTS, err
}

func (p *prewriter) check(i int, m *Mutation) error {
	entry, err := p.snap.Lock(m.Key)
	if err != nil {
		return err
	}
	own, err := p.checkLock(m, entry)
	if err != nil {
		return err
	}
	reflush := false
	if own != nil {
		n := p.note(i)
		n.entry, n.lastChange = entry, own.LastChange
		if own.Kind != codec.KindPessimistic {
			reflush = p.Generation > own.Generation
			if n.skip = !reflush; n.skip {
				return nil
			}
		}
	}
	loaded, err := p.checkHistory(m, own)
	if err != nil {
		return err
	}
	if loaded && m.Op.kind() == codec.KindLock {
		if p.note(i).lastChange, err = nextLastChange(p.snap, m.Key, &p.newest); err != nil {
			return err
		}
	}
	if reflush {
		return nil
	}
	return p.checkAssertion(m, loaded)
}

// checkLock returns the transaction's own lock on the key, if the entry lets
// the mutation go on.
func (p *prewriter) checkLock(m *Mutation, entry *codec.LockEntry) (*codec.Lock, error) {
	own, shared := entry.HeldBy(p.StartTS), m.Op == OpSharedLock
	switch {
	case shared && entry.Exclusive() != nil:
		return nil, locked(m.Key, entry)
	case shared && own == nil:
		return nil, p.keyError(ErrPessimisticLockNotFound, m)
	case entry == nil:
		return nil, nil
	case own == nil:
		return nil, p.foreignLock(m, entry)
	case entry.Shared != shared:
		return nil, p.keyError(ErrLockTypeMismatch, m)
	case own.Kind != codec.KindPessimistic:
		stale := p.Generation > 0 && p.Generation <= own.Generation
		if !stale && own.Generation > 0 && own.Kind == codec.KindPut && m.Op.MustNotExist() {
			return nil, p.keyError(errs.ErrKeyExists, m)
		}
	case !p.pessimistic():
		return nil, p.keyError(ErrLockTypeMismatch, m)
	case m.LockedAt != 0 && m.LockedAt != own.ForUpdateTS:
		return nil, p.keyError(ErrPessimisticLockNotFound, m)
	}
	return own, nil
}

func (p *prewriter) foreignLock(m *Mutation, entry *codec.LockEntry) error {
	switch {
	case entry.Shared || !p.pessimistic():
		return locked(m.Key, entry)
	case m.Guard == GuardLocked:
		return p.keyError(ErrPessimisticLockNotFound, m)
	}
	// A TTL of zero tells a pessimistic client to resolve the lock, not to wait.
	lock := *entry.Exclusive()
	lock.TTL = 0
	return locked(m.Key, &codec.LockEntry{Holders: []codec.Lock{lock}})
}

// checkHistory looks for records that forbid the mutation. It reports whether
// p.newest now holds the key's newest record.
func (p *prewriter) checkHistory(m *Mutation, own *codec.Lock) (loaded bool, err error) {
	switch {
	case m.Guard == GuardLocked && own != nil:
		return false, nil
	case m.Guard == GuardLocked:
		// The lock was lost. That is harmless if nobody has come by since.
		if err = p.snap.Version(m.Key, tso.Max, &p.newest); err == nil && p.newest.CommitTS >= p.StartTS {
			err = p.keyError(ErrPessimisticLockNotFound, m)
		}
		return true, err
	case p.trusts(m):
		// Even so, a late request must not revive a transaction that has ended.
		if f, err := findFate(p.snap, m.Key, p.StartTS); err != nil || !f.known() {
			return false, err
		}
	case m.Assertion == AssertNothing && (m.Op == OpPut || m.Op == OpDelete) && !p.snap.MaybeWritten(m.Key, p.StartTS):
		return false, nil
	}
	return true, p.checkNewer(m)
}

// trusts reports whether the client has vouched that the key has no conflict.
func (p *prewriter) trusts(m *Mutation) bool {
	if p.pessimistic() {
		return m.Guard == GuardNone && !p.Retry
	}
	return p.SkipConflictCheck && p.Generation == 0
}

func (p *prewriter) checkNewer(m *Mutation) error {
	if err := p.snap.Version(m.Key, tso.Max, &p.newest); err != nil {
		return err
	}
	for v := &p.newest; v.Found(); {
		switch {
		case rollsBack(v, p.StartTS):
			return conflict(ReasonSelfRolledBack, m.Key, p.Primary, p.StartTS, v)
		case v.CommitTS > p.StartTS && !p.pessimistic():
			return conflict(ReasonOptimistic, m.Key, p.Primary, p.StartTS, v)
		case v.CommitTS > p.StartTS && m.Guard == GuardLazy:
			return conflict(ReasonLazyCheck, m.Key, p.Primary, p.StartTS, v)
		case !p.pessimistic() || v.CommitTS <= p.ForUpdateTS:
			return p.checkBelow(m, v)
		case v.Kind != codec.KindRollback:
			return p.keyError(ErrPessimisticLockNotFound, m)
		}
		v = new(*v)
		if err := older(p.snap, m.Key, v); err != nil {
			return err
		}
	}
	return nil
}

// checkBelow checks the history from v down, none of which is too new.
func (p *prewriter) checkBelow(m *Mutation, v *codec.Version) error {
	if v.CommitTS > p.StartTS {
		// The for-update timestamp covers v, but this transaction may have ended under it.
		switch f, err := findFate(p.snap, m.Key, p.StartTS); {
		case err != nil:
			return err
		case f.known():
			return conflict(ReasonSelfRolledBack, m.Key, p.Primary, p.StartTS, v)
		}
	}
	if !m.Op.MustNotExist() {
		return nil
	}
	v = new(*v)
	_, err := descend(p.snap, m.Key, tso.Max, v)
	if err == nil && v.Kind == codec.KindPut {
		return p.keyError(errs.ErrKeyExists, m)
	}
	return err
}

func (p *prewriter) checkAssertion(m *Mutation, loaded bool) error {
	if m.Assertion == AssertNothing || p.AssertionLevel == AssertionsOff || p.AssertionLevel == AssertionsFast && !loaded {
		return nil
	}
	var v codec.Version
	if err := visible(p.snap, m.Key, tso.Max, &v); err != nil {
		return err
	}
	if exists := v.Kind == codec.KindPut; exists == (m.Assertion == AssertExists) {
		return nil
	}
	if v.Kind == codec.KindDelete && (!loaded || v.CommitTS != p.newest.CommitTS) {
		v = codec.Version{}
	}
	if !loaded { // a conflict is the better explanation
		if err := p.checkNewer(m); err != nil {
			return err
		}
	}
	return &AssertionError{m.Key, m.Assertion, p.StartTS, v.StartTS, v.CommitTS}
}
