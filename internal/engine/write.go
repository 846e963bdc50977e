package engine

import (
	"cmp"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
)

// Write applies the lists in order, atomically, and returns once they are
// durable. After an error they may or may not survive a reopen.
func (e *Engine) Write(lists ...[]codec.Mod) error {
	e.AwaitCompactions()
	return e.Commit(Batch{Lists: lists})
}

// A Batch is an atomic write.
type Batch struct {
	Lists [][]codec.Mod
	// Clear is emptied afterwards.
	Clear []Extent
	// Lazy lets a power cut undo the batch, until a later one is durable.
	Lazy bool
}

// An Extent is a span of one family.
type Extent struct {
	Family codec.Family
	Span   span.Span
}

// Commit is Write for a caller that must not be held up, and so waits for
// compactions before it takes on work.
func (e *Engine) Commit(batch Batch) error {
	e.writing.Lock()
	defer e.writing.Unlock()
	return e.commit(!batch.Lazy, func(b *pebble.Batch) {
		if entry, needed := e.journal.entry(batch.Lists); needed {
			add(b, &entry)
		}
		// Family by family, because the memtable inserts neighbours fastest.
		for _, f := range [...]codec.Family{codec.FamilyLocal, codec.FamilyMember, codec.FamilyDefault, codec.FamilyLock, codec.FamilyWrite} {
			for _, mods := range batch.Lists {
				for i := range mods {
					if m := &mods[i]; m.Family == f {
						add(b, m)
					}
				}
			}
		}
		for _, x := range batch.Clear {
			clearExtent(b, x)
		}
	})
}

func clearExtent(b *pebble.Batch, x Extent) {
	lower, upper := bounds(x.Family, x.Span)
	_ = b.DeleteRange(lower, upper, nil) // fails only in an indexed batch
}

func (e *Engine) commit(sync bool, fill func(*pebble.Batch)) error {
	if e.readOnly {
		return errReadOnly
	}
	if err := e.enter(); err != nil {
		return err
	}
	defer e.inUse.RUnlock()
	b := e.db.NewBatch()
	fill(b)
	began := time.Now()
	e.meter.writing.Start()
	err := errors.Join(b.Commit(&pebble.WriteOptions{Sync: sync}), b.Close())
	if e.meter.writing.Stop(); sync {
		e.meter.writes.Observe(time.Since(began))
	}
	return cmp.Or(e.Err(), err)
}

// add encodes m straight into the batch, which has no index to update.
func add(b *pebble.Batch, m *codec.Mod) {
	var op *pebble.DeferredBatchOp
	if size := keySize(m.Family, m.Key); m.Delete {
		op = b.DeleteDeferred(size)
	} else {
		op = b.SetDeferred(size, len(m.Value))
		copy(op.Value, m.Value)
	}
	appendKey(op.Key[:0], m.Family, m.Key, m.TS)
}
