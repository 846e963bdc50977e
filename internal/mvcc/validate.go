package mvcc

import (
	"bytes"
	"cmp"
	"math"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A ReadSet is what a transaction has read at one timestamp, present or absent.
type ReadSet struct {
	TS    tso.Timestamp
	Keys  [][]byte
	Spans []span.Span
}

// Empty reports whether the set holds nothing.
func (r *ReadSet) Empty() bool { return len(r.Keys) == 0 && len(r.Spans) == 0 }

// A Validation checks that what a transaction read at ReadTS is unchanged at
// Until, which makes it serializable if it commits just after Until.
type Validation struct {
	StartTS, ReadTS, Until tso.Timestamp
	Judge                  Judge
}

// Key checks one key. It fails with a conflict, or with the lock of a
// transaction that may yet commit in the interval.
func (c *Validation) Key(snap Snapshot, key []byte) error {
	entry, err := snap.Lock(key)
	if err != nil {
		return err
	}
	if err := c.checkLock(key, entry); err != nil || !snap.MaybeWritten(key, c.ReadTS+1) {
		return err
	}
	var v codec.Version
	if err := snap.Version(key, c.Until, &v); err != nil {
		return err
	}
	return c.checkVersion(snap, key, &v)
}

// SpanLocks is the half of [Validation.Key] that looks at locks, for a span.
func (c *Validation) SpanLocks(snap RangeSnapshot, s span.Span) error {
	var failure error
	err := snap.Locks(s, false, func(key []byte, entry *codec.LockEntry) bool {
		failure = c.checkLock(key, entry)
		return failure == nil
	})
	return cmp.Or(err, failure)
}

// SpanVersions is the other half. It finds keys that have appeared, too.
func (c *Validation) SpanVersions(snap RangeSnapshot, s span.Span) error {
	var failure error
	err := snap.Versions(codec.Query{Span: s, TS: c.Until, Rows: math.MaxInt, KeysOnly: true, DeletesAbove: c.ReadTS}, func(key []byte, v *codec.Version) bool {
		failure = c.checkVersion(snap, key, v)
		return failure == nil
	})
	return cmp.Or(err, failure)
}

func (c *Validation) checkLock(key []byte, entry *codec.LockEntry) error {
	if entry == nil || entry.HeldBy(c.StartTS) != nil {
		return nil
	}
	// A committed transaction's lock is a change if the read could not yet see it.
	now, err := (&Read{TS: c.Until, Judge: c.Judge}).meet(key, entry)
	if !now {
		return err
	}
	then, err := (&Read{TS: c.ReadTS, Judge: c.Judge}).meet(key, entry)
	if err == nil && !then {
		return &ConflictError{Reason: ReasonStaleRead, Key: bytes.Clone(key), StartTS: c.StartTS, OtherStartTS: entry.Holders[0].StartTS}
	}
	return err
}

func (c *Validation) checkVersion(snap Snapshot, key []byte, v *codec.Version) error {
	if v.CommitTS <= c.ReadTS {
		return nil
	}
	// A hint cannot be followed here: "no value" may stand for a recent Delete.
	var err error
	for ; err == nil && v.CommitTS > c.ReadTS; err = older(snap, key, v) {
		if v.Kind.ChangesValue() {
			return conflict(ReasonStaleRead, bytes.Clone(key), nil, c.StartTS, v)
		}
	}
	return err
}
