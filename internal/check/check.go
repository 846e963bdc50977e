// Package check looks for damage in one node's data: in the files' checksums, and
// in what the three families must say of each other.
//
// Every write to the engine is atomic and keeps those invariants, so they hold in
// any snapshot, whatever else is going on. They concern one key at a time, so the
// check takes a new snapshot every so many keys, and holds nothing back for long.
package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/span"
)

// A Report covers a part of a check. The reports of several parts, or nodes, add up.
type Report struct {
	Files, FileBytes            int64
	Keys, Locks, Writes, Values int64
	Problems                    []Problem
}

// A Problem is damage to a key's records, or to a file.
type Problem struct {
	// Node is the server's address, which the server fills in.
	Node string
	File string
	Key  []byte
	What string
}

// Run checks all of the engine's files, and the keys in some spans. It gives
// yield a report now and then, until that returns false.
func Run(ctx context.Context, e *engine.Engine, spans []span.Span, yield func(Report) bool) error {
	var damaged []*engine.Table
	more := true
	err := e.VerifyTables(ctx, func(t *engine.Table) bool {
		r := Report{Files: 1, FileBytes: t.Size}
		if t.Damage != nil {
			damaged = append(damaged, t)
			r.Problems = []Problem{{File: t.Name, What: t.Damage.Error()}}
		}
		more = yield(r)
		return more
	})
	for _, in := range span.Merge(slices.Clone(spans)) {
		for more && err == nil && !in.Empty() {
			var s stretch
			rest, failure := s.check(e, in)
			if failure != nil {
				rest = s.skipDamage(failure, in, damaged)
			}
			if in, err = rest, cmp.Or(ctx.Err(), e.Err(), failure.unlessDamage()); err == nil {
				more = yield(s.Report)
			}
		}
	}
	return err
}

// skipDamage reports the keys that cannot be checked, and returns those after them.
func (s *stretch) skipDamage(failure *readFailure, in span.Span, damaged []*engine.Table) (rest span.Span) {
	if s.Keys > 0 {
		_, in = in.Cut(s.key, false)
	}
	lost := in
	if keys, found := nearest(damaged, failure.family, in); found {
		lost.End = keys.End
	}
	what := fmt.Sprintf("the keys from %q on", lost.Start)
	if len(lost.End) > 0 {
		what = fmt.Sprintf("the keys from %q up to %q", lost.Start, lost.End)
	}
	s.Problems = append(s.Problems, Problem{What: fmt.Sprintf("%s cannot all be read: %v", what, failure.err)})
	return in.Beyond(lost, false)
}

// nearest returns the first keys in a span that a damaged table holds.
func nearest(damaged []*engine.Table, f codec.Family, in span.Span) (first span.Span, found bool) {
	for _, t := range damaged {
		if keys := t.Keys(f).Intersect(in); !keys.Empty() && (!found || span.Compare(keys.Start, first.Start, false) < 0) {
			first, found = keys, true
		}
	}
	return first, found
}
