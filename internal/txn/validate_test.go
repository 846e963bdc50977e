package txn_test

import (
	"errors"
	"testing"
	"time"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/txn"
)

func TestValidation(t *testing.T) {
	type step = func(*txn.Txn) error
	get := func(key string) step { return func(tx *txn.Txn) error { return touch(tx.Get([]byte(key))) } }
	batch := func(keys ...string) step {
		return func(tx *txn.Txn) error {
			_, err := tx.BatchGet(asKeys(keys...))
			return err
		}
	}
	all := func(start, end string) step {
		return func(tx *txn.Txn) error { return tx.Scan(between(start, end), func(_, _ []byte) bool { return true }) }
	}
	first := func(reverse bool) step {
		return func(tx *txn.Txn) error {
			return tx.Scan(txn.Range{Reverse: reverse}, func(_, _ []byte) bool { return false })
		}
	}
	set := func(key string) step { return func(tx *txn.Txn) error { return put(tx, "new", key) } }
	remove := func(key string) step { return func(tx *txn.Txn) error { return tx.Delete([]byte(key)) } }

	// The store holds a1, b1 and d1. c1 has been deleted.
	cases := map[string]struct {
		read, meanwhile step
		stale           bool
	}{
		"write skew":               {get("b1"), set("b1"), true},
		"key deleted":              {get("b1"), remove("b1"), true},
		"absent key appears":       {get("b2"), set("b2"), true},
		"batch key changed":        {batch("a1", "b1", "c1"), set("c1"), true},
		"other key changed":        {batch("a1", "b2", "c1"), set("b1"), false},
		"phantom":                  {all("a", "e"), set("b2"), true},
		"phantom at the end":       {all("a", "e"), set("d2"), true},
		"phantom in an empty span": {all("b2", "b9"), set("b5"), true},
		"phantom over a deletion":  {all("c", "d"), set("c1"), true},
		"row changed":              {all("a", "e"), set("d1"), true},
		"row deleted":              {all("a", "e"), remove("b1"), true},
		"last row deleted":         {all("a", "e"), remove("d1"), true},
		"write at the span's end":  {all("a", "b1"), set("b1"), false},
		"before the row consumed":  {first(false), set("a0"), true},
		"past the row consumed":    {first(false), set("a2"), false},
		"before it in reverse":     {first(true), set("d2"), true},
		"past it in reverse":       {first(true), set("d0"), false},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			eachCase(t, bothStores, func(c *cluster, connect connector) {
				w := connect(c, roomy)
				c.ok(w.run(optimistic, func(tx *txn.Txn) error { return put(tx, "old", "a1", "b1", "c1", "d1") }))
				c.ok(w.run(optimistic, remove("c1")))
				strict, lax := w.begin(optimistic), w.begin(txn.Options{Level: txn.SnapshotIsolation})
				c.ok(errors.Join(tc.read(strict), tc.read(lax), put(strict, long, "x"), put(lax, long, "y")))
				c.ok(w.run(optimistic, tc.meanwhile))
				c.quiesce()
				if err := strict.Commit(); tc.stale {
					c.fails(err, errs.ErrConflict)
				} else {
					c.ok(err)
				}
				c.ok(lax.Commit())
				c.clean("x", "y")
				if _, written := c.contents()["x"]; written == tc.stale {
					c.t.Fatalf("written is %v", written)
				}
			})
		})
	}
}

func TestOfTwoValidatorsTheOlderGivesWay(t *testing.T) {
	eachCase(t, map[string]bool{"keys": false, "spans": true}, func(c *cluster, spans bool) {
		prepare := func(reads, writes string) (client, *txn.Txn) {
			w := c.connect(roomy)
			tx := w.begin(optimistic)
			var err error
			if spans {
				_, err = scan(tx, between(reads, reads+"z"))
			} else {
				err = touch(tx.Get([]byte(reads)))
			}
			c.ok(errors.Join(err, put(tx, "v", writes)))
			return w, tx
		}
		olderWire, older := prepare("a", "b")
		_, younger := prepare("b", "a")
		release := olderWire.hold("timestamp") // between its prewrite and its validation
		olderDone, youngerDone := start(older.Commit), start(younger.Commit)
		if len(youngerDone) > 0 {
			c.t.Fatalf("the younger did not wait: %v", <-youngerDone)
		}
		began := time.Now()
		release()
		c.fails(<-olderDone, errs.ErrConflict)
		c.ok(<-youngerDone)
		if waited := time.Since(began); waited > time.Millisecond {
			c.t.Fatalf("they took %v", waited)
		}
		c.same(c.contents(), filled("v", "a"))
	})
}

func TestPushedPrimaryIsValidatedAgain(t *testing.T) {
	eachCase(t, map[string]string{"read changed": bystander, "read unchanged": "e"}, func(c *cluster, changed string) {
		w := c.connect(tiny)
		large := w.begin(optimistic)
		c.ok(touch(large.Get([]byte(bystander))))
		c.ok(put(large, long, threeRegions...))
		release := w.hold("commit")
		done := start(large.Commit)

		c.load("other", changed)
		reader := c.connect(roomy).begin(readOnly)
		_, err := reader.Get([]byte("b"))
		c.fails(err, errs.ErrNotFound)
		release()
		if err := <-done; changed == bystander {
			c.fails(err, errs.ErrConflict)
		} else if c.ok(err); large.CommitTS() <= reader.ReadTS() {
			c.t.Fatalf("committed at %d, under a reader at %d", large.CommitTS(), reader.ReadTS())
		}
		c.clean(threeRegions...)
	})
}
