package perkv_test

import (
	"testing"

	"github.com/perkv/perkv"
)

// A rerun that waits for a lock must not hold up one that needs only the gate.
func (api) TestWaitingRerunDoesNotHoldUpOthers(t *testing.T) {
	db, ctx := openDB(t), t.Context()
	scanAndPut := func(prefix, key string, meanwhile func()) error {
		return db.Update(ctx, func(tx *perkv.Txn) error {
			for _, err := range tx.Scan(perkv.Prefix([]byte(prefix))) {
				if err != nil {
					return err
				}
			}
			meanwhile()
			return tx.Put([]byte(key), nil)
		})
	}
	holder, err := db.Begin(ctx, perkv.Pessimistic())
	noErr(t, err)
	noErr(t, holder.Put([]byte("a"), nil))
	waiting := spawnUntilBlocked(t, func() error { return scanAndPut("x", "a", func() {}) })

	runs := 0
	noErr(t, scanAndPut("y", "b", func() {
		if runs++; runs == 1 {
			noErr(t, db.Update(ctx, func(tx *perkv.Txn) error { return tx.Put([]byte("y1"), nil) }))
		}
	}))
	if runs != 2 {
		t.Errorf("the closure ran %d times, want 2", runs)
	}
	noErr(t, holder.Rollback())
	noErr(t, <-waiting)
}
