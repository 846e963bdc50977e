package perkv

import (
	"context"
	"iter"

	"github.com/perkv/perkv/internal/check"
	"github.com/perkv/perkv/internal/span"
)

// A CheckReport says what a part of a check has looked at, and what it found.
type CheckReport struct {
	// Files and FileBytes count the files whose checksums were verified.
	Files, FileBytes int64
	// Keys counts the keys that have any record, and the others the entries of
	// the lock, write and default families. In a cluster every replica counts.
	Keys, Locks, Writes, Values int64
	Problems                    []Problem
}

// A Problem is damage that a check has found.
type Problem struct {
	// Node is the address of the server that has it, or empty in a directory.
	Node string
	// File names a damaged file, or Key a key with damaged records. A problem with
	// neither is about more than one key, as when a node is down.
	File string
	Key  []byte
	What string
}

// Check looks for damage while the database is in use, and changes nothing. It
// verifies the checksums of all files. For the keys in the ranges given, or else
// for all, it verifies that every record decodes, that every long value is there,
// and that none is orphaned.
//
// It yields reports as it goes, which add up to the whole. Damage is a [Problem].
// An error, which comes last, means that the check could not finish.
func (db *DB) Check(ctx context.Context, ranges ...Range) iter.Seq2[CheckReport, error] {
	return func(yield func(CheckReport, error) bool) {
		err := db.backend.Check(ctx, spansOf(ranges), func(r check.Report) bool {
			report := CheckReport{r.Files, r.FileBytes, r.Keys, r.Locks, r.Writes, r.Values, nil}
			for _, p := range r.Problems {
				report.Problems = append(report.Problems, Problem(p))
			}
			return yield(report, nil)
		})
		if err != nil {
			yield(CheckReport{}, err)
		}
	}
}

// spansOf takes no ranges to mean all keys.
func spansOf(ranges []Range) []span.Span {
	spans := make([]span.Span, max(len(ranges), 1))
	for i, r := range ranges {
		spans[i] = r.internal().Span
	}
	return spans
}
