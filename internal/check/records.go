package check

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A stretch ends after the key that takes it to one of these.
const (
	stretchEntries  = 1 << 17
	stretchProblems = 256
)

// A stretch is the keys that are checked in one snapshot.
type stretch struct {
	Report
	locks, writes, values *cursor
	// key is the last that was checked.
	key []byte

	// What is known of the current key.
	current []byte
	lock    codec.LockEntry
	// claims lists the long values that its records refer to.
	claims []claim
	// garbled says that a record did not decode, and so may have claimed any value.
	garbled bool
}

type claim struct {
	startTS tso.Timestamp
	// commitTS is zero for a lock.
	commitTS tso.Timestamp
	// met says that the value is there, or need not be.
	met bool
}

// check returns the part of a span that is left for later stretches.
func (s *stretch) check(e *engine.Engine, in span.Span) (rest span.Span, _ *readFailure) {
	snap := e.Snapshot()
	defer snap.Release()
	s.locks, s.writes, s.values = open(&snap, codec.FamilyLock, in), open(&snap, codec.FamilyWrite, in), open(&snap, codec.FamilyDefault, in)
	cursors := []*cursor{s.locks, s.writes, s.values}
	for _, c := range cursors {
		defer c.stop()
	}
	for {
		var first *cursor
		for _, c := range cursors {
			if c.failure != nil {
				return span.None, c.failure
			}
			if c.valid && (first == nil || bytes.Compare(c.key, first.key) < 0) {
				first = c
			}
		}
		if first == nil {
			return span.None, nil
		}
		s.current = append(s.current[:0], first.key...)
		if s.Locks+s.Writes+s.Values >= stretchEntries || len(s.Problems) >= stretchProblems {
			return span.Span{Start: s.current, End: in.End}, nil
		}
		s.checkKey()
	}
}

func (s *stretch) problem(format string, args ...any) {
	// One key can have any number of them, and is named by the first.
	if len(s.Problems) < 2*stretchProblems {
		s.Problems = append(s.Problems, Problem{Key: bytes.Clone(s.current), What: fmt.Sprintf(format, args...)})
	}
}

func (s *stretch) checkKey() {
	s.claims, s.garbled, s.lock.Holders = s.claims[:0], false, s.lock.Holders[:0]
	for c := s.locks; c.at(s.current); c.next() {
		s.Locks++
		s.checkLock(c.value)
	}
	for c := s.writes; c.at(s.current); c.next() {
		s.Writes++
		s.checkWrite(c.ts, c.value)
	}
	if s.locks.failure != nil || s.writes.failure != nil {
		return // its claims may not all be known
	}
	if s.checkValues(); s.values.failure == nil {
		s.Keys++
		s.key, s.current = s.current, s.key
	}
}

func (s *stretch) checkLock(record []byte) {
	if err := s.lock.Decode(record); err != nil {
		s.garbled, s.lock.Holders = true, nil
		s.problem("its lock does not decode: %v", err)
	}
	for i := range s.lock.Holders {
		if l := &s.lock.Holders[i]; l.HasLongValue() {
			s.claims = append(s.claims, claim{startTS: l.StartTS})
		}
	}
}

func (s *stretch) checkWrite(commitTS tso.Timestamp, record []byte) {
	var w codec.Write
	if err := w.Decode(record); err != nil {
		s.garbled = true
		s.problem("its write record at %d does not decode: %v", commitTS, err)
		return
	}
	if w.Kind == codec.KindRollback {
		if commitTS != w.StartTS {
			s.problem("the rollback of transaction %d lies at %d", w.StartTS, commitTS)
		}
		return
	}
	if commitTS <= w.StartTS {
		s.problem("transaction %d committed at %d, which is not after it started", w.StartTS, commitTS)
	}
	if l := s.lock.HeldBy(w.StartTS); l != nil && l.Kind != codec.KindPessimistic {
		s.problem("transaction %d has both locked it and committed it", w.StartTS)
	}
	if w.HasLongValue() {
		// A fenced record can outlive its value. See [codec.Write].
		s.claims = append(s.claims, claim{startTS: w.StartTS, commitTS: commitTS, met: w.Fence != 0})
	}
}

// checkValues matches the claims with the values, which come newest first.
func (s *stretch) checkValues() {
	slices.SortFunc(s.claims, func(a, b claim) int { return cmp.Compare(b.startTS, a.startTS) })
	ahead := s.claims
	for c := s.values; c.at(s.current); c.next() {
		s.Values++
		claimed := s.garbled
		for ; len(ahead) > 0 && ahead[0].startTS >= c.ts; ahead = ahead[1:] {
			if ahead[0].startTS == c.ts {
				ahead[0].met, claimed = true, true
			}
		}
		if !claimed {
			s.problem("no lock or write record refers to its value from transaction %d", c.ts)
		}
	}
	for _, c := range s.claims {
		switch {
		case c.met || s.values.failure != nil:
		case c.commitTS == 0:
			s.problem("the value in the lock of transaction %d is missing", c.startTS)
		default:
			s.problem("the value that transaction %d committed at %d is missing", c.startTS, c.commitTS)
		}
	}
}

// A cursor stands at an entry of one family.
type cursor struct {
	key, value []byte
	ts         tso.Timestamp
	valid      bool
	failure    *readFailure

	pull func() (struct{}, bool)
	stop func()
}

// A readFailure is what ended a cursor early.
type readFailure struct {
	family codec.Family
	err    error
}

// unlessDamage returns the error, if there is one that the check cannot go on after.
func (f *readFailure) unlessDamage() error {
	if f == nil || errors.Is(f.err, errs.ErrCorrupt) {
		return nil
	}
	return f.err
}

func open(snap *engine.Snapshot, f codec.Family, in span.Span) *cursor {
	c := new(cursor)
	c.pull, c.stop = iter.Pull(func(yield func(struct{}) bool) {
		err := snap.Entries(f, in, false, func(key []byte, ts tso.Timestamp, value []byte) bool {
			c.key, c.ts, c.value = key, ts, value
			return yield(struct{}{})
		})
		if err != nil {
			c.failure = &readFailure{f, err}
		}
	})
	c.next()
	return c
}

func (c *cursor) next()              { _, c.valid = c.pull() }
func (c *cursor) at(key []byte) bool { return c.valid && bytes.Equal(c.key, key) }
