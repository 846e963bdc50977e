package txn_test

import (
	"cmp"
	"testing"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
)

func TestInsertOfAnExistingKeyFailsWhateverFollows(t *testing.T) {
	key := []byte("b")
	eachCase(t, map[string]func(*txn.Txn) error{
		"nothing": func(*txn.Txn) error { return nil },
		"put":     func(tx *txn.Txn) error { return tx.Put(key, nil) },
		"delete":  func(tx *txn.Txn) error { return tx.Delete(key) },
		"lock":    func(tx *txn.Txn) error { return touch(tx.GetForUpdate(key)) },
		"flush":   func(tx *txn.Txn) error { return put(tx, long, "a1", "c", "d") },
	}, func(c *cluster, then func(*txn.Txn) error) {
		c.load("old", "b")
		tx := c.connect(tiny).begin(optimistic)
		c.fails(cmp.Or(put(tx, "new", "a"), tx.Insert(key, []byte("new")), then(tx), tx.Commit()), errs.ErrKeyExists)
		c.clean("a", "a1", "b", "c", "d")
		c.same(c.contents(), filled("old", "b"))
	})
}

func TestLostLockNeverLosesAnUpdate(t *testing.T) {
	eachCase(t, map[string][]string{
		"written":        {"a"},
		"only read":      {"b"},
		"before a flush": {"b", "c", "d"},
	}, func(c *cluster, writes []string) {
		tx := c.connect(tiny).begin(optimistic)
		c.ok(touch(tx.GetForUpdate([]byte("a"))))
		c.ok(c.node.Store.Unlock(c.ctx, asKeys("a"), tx.ReadTS(), tso.Max))
		c.load("other", "a")
		c.fails(cmp.Or(put(tx, "mine", writes...), tx.Commit()), errs.ErrConflict)
		c.clean("a", "b", "c", "d")
		c.same(c.contents(), filled("other", "a"))
	})
}
