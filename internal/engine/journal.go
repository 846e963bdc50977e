package engine

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// The journal says where garbage may be, so that collection never has to search
// for it. Each write that sets write records adds one entry, which lists their
// keys. Entries are stamped in rising order, and no lower than those records.

func journalKey(stamp tso.Timestamp) []byte { return binary.BigEndian.AppendUint64(nil, uint64(stamp)) }

// journalSpan holds the entries stamped in (after, upTo].
func journalSpan(after, upTo tso.Timestamp) span.Span {
	return span.Span{Start: span.Next(journalKey(after)), End: span.Next(journalKey(upTo))}
}

// journal is the entry being built.
type journal struct {
	stamp tso.Timestamp
	keys  []byte
}

// entry returns the modification that journals a write, if it needs one.
func (j *journal) entry(lists [][]codec.Mod) (mod codec.Mod, needed bool) {
	j.keys = j.keys[:0]
	stamp := j.stamp + 1
	for _, mods := range lists {
		for i := range mods {
			if m := &mods[i]; m.Family == codec.FamilyWrite && !m.Delete {
				j.keys = append(binary.AppendUvarint(j.keys, uint64(len(m.Key))), m.Key...)
				stamp = max(stamp, m.TS)
			}
		}
	}
	if len(j.keys) == 0 {
		return mod, false
	}
	j.stamp = stamp
	return codec.Mod{Family: codec.FamilyJournal, Key: journalKey(stamp), Value: j.keys}, true
}

// resumeJournal continues after the last entry.
func (e *Engine) resumeJournal() error {
	return e.walkJournal(span.Span{}, true, func(stamp tso.Timestamp, _ []byte) bool {
		e.journal.stamp = stamp
		return false
	})
}

func (e *Engine) walkJournal(in span.Span, reverse bool, visit func(stamp tso.Timestamp, keys []byte) bool) error {
	snap := e.Snapshot()
	defer snap.Release()
	var failure error
	err := snap.Entries(codec.FamilyJournal, in, reverse, func(key []byte, _ tso.Timestamp, keys []byte) bool {
		if len(key) != 8 {
			failure = fmt.Errorf("%w: journal key %x", errs.ErrCorrupt, key)
			return false
		}
		return visit(tso.Timestamp(binary.BigEndian.Uint64(key)), keys)
	})
	return cmp.Or(err, failure)
}

// ReadJournal visits the entries stamped in (after, upTo], oldest first, until
// visit returns false. The keys are valid until it returns.
func (e *Engine) ReadJournal(after, upTo tso.Timestamp, visit func(stamp tso.Timestamp, keys [][]byte) bool) error {
	var keys [][]byte
	var failure error
	err := e.walkJournal(journalSpan(after, upTo), false, func(stamp tso.Timestamp, list []byte) bool {
		for keys = keys[:0]; len(list) > 0; {
			size, n := binary.Uvarint(list)
			if n <= 0 || size > uint64(len(list)-n) {
				failure = fmt.Errorf("%w: journal entry %d", errs.ErrCorrupt, stamp)
				return false
			}
			keys, list = append(keys, list[n:n+int(size)]), list[n+int(size):]
		}
		return visit(stamp, keys)
	})
	return cmp.Or(err, failure)
}

// TrimJournal removes the entries stamped at or below upTo.
func (e *Engine) TrimJournal(upTo tso.Timestamp) error {
	return e.commit(true, func(b *pebble.Batch) { clearExtent(b, Extent{codec.FamilyJournal, journalSpan(0, upTo)}) })
}
