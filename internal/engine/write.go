package engine

import (
	"cmp"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/perkv/perkv/internal/codec"
)

// Write applies the lists in order, atomically, and returns once they are
// durable. After an error they may or may not survive a reopen.
func (e *Engine) Write(lists ...[]codec.Mod) error {
	e.awaitCompactions()
	e.writing.Lock()
	defer e.writing.Unlock()
	return e.commit(func(b *pebble.Batch) {
		if entry, needed := e.journal.entry(lists); needed {
			add(b, &entry)
		}
		// Family by family, because the memtable inserts neighbours fastest.
		for _, f := range [...]codec.Family{codec.FamilyLocal, codec.FamilyDefault, codec.FamilyLock, codec.FamilyWrite} {
			for _, mods := range lists {
				for i := range mods {
					if m := &mods[i]; m.Family == f {
						add(b, m)
					}
				}
			}
		}
	})
}

func (e *Engine) commit(fill func(*pebble.Batch)) error {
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
	err := errors.Join(b.Commit(pebble.Sync), b.Close())
	e.meter.writes.Observe(time.Since(began))
	e.meter.writing.Stop()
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
