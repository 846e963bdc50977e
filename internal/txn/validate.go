package txn

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// validate checks, by reads alone, that the transaction would have read the same
// at commitTS. Its snapshot never changes, so what it read need not be remembered,
// only where.
func (c *committer) validate(commitTS tso.Timestamp) error {
	reads, now := c.txn.toValidate(), c.txn.snapshotAt(commitTS)
	if err := c.validateKeys(now, reads.Keys); err != nil {
		return err
	}
	for _, in := range reads.Spans {
		if err := c.validateSpan(now, in); err != nil {
			return err
		}
	}
	return nil
}

func (c *committer) stale(row *mvcc.Row) error {
	return &mvcc.ConflictError{Reason: mvcc.ReasonStaleRead, Key: row.Key, StartTS: c.startTS, OtherCommitTS: row.CommitTS}
}

// staleInScan is stale for a row of a scan, which does not say who wrote it.
func (c *committer) staleInScan(now *snapshot, row *mvcc.Row) error {
	// The conflict stands whatever becomes of this read.
	if rows, _ := c.txn.batchGet(now, [][]byte{row.Key}, true, c.yield); len(rows) > 0 {
		row = &rows[0]
	}
	return c.stale(row)
}

func (c *committer) validateKeys(now *snapshot, keys [][]byte) error {
	t := c.txn
	rows, err := t.batchGet(now, slices.Clone(keys), true, c.yield)
	if err != nil {
		return err
	}
	exists := make(map[string]bool, len(rows))
	for i := range rows {
		if exists[string(rows[i].Key)] = true; rows[i].CommitTS > t.snap.ts {
			return c.stale(&rows[i])
		}
	}
	// An absent key has no timestamp to go by, so it must have been absent before.
	absent := slices.DeleteFunc(keys, func(key []byte) bool { return exists[string(key)] })
	if rows, err = t.batchGet(&t.snap, absent, false, c.yield); len(rows) > 0 {
		return c.stale(&rows[0])
	}
	return err
}

func (c *committer) validateSpan(now *snapshot, in span.Span) error {
	t := c.txn
	before, after := t.snapshotSource(&t.snap, Range{Span: in}, new([]mvcc.Row), c.yield), t.snapshotSource(now, Range{Span: in}, new([]mvcc.Row), c.yield)
	for ; ; before.rows, after.rows = before.rows[1:], after.rows[1:] {
		was, errBefore := before.peek()
		is, errAfter := after.peek()
		switch {
		case errBefore != nil || errAfter != nil || was == nil && is == nil:
			return cmp.Or(errBefore, errAfter)
		case was == nil || is != nil && bytes.Compare(is.Key, was.Key) < 0:
			return c.staleInScan(now, is)
		case is == nil || !bytes.Equal(was.Key, is.Key) || !bytes.Equal(was.Data, is.Data):
			return c.staleInScan(now, was)
		}
	}
}
