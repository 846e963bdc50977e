package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/perkv/perkv"
)

func TestOutput(t *testing.T) {
	const want = `order 4 is refused: invoice A-100 is taken
ann's orders, by amount:
  A-102   -800
  A-101   4500
  A-100  12000
the keys, in order:
  table 1 index 1 ("A-100")
  table 1 index 1 ("A-101")
  table 1 index 1 ("A-102")
  table 1 index 2 ("ann", -800, 3)
  table 1 index 2 ("ann", 4500, 2)
  table 1 index 2 ("ann", 12000, 1)
  table 1 row 1
  table 1 row 2
  table 1 row 3
`
	dir := t.TempDir()
	for _, dir := range []string{"", dir, dir} {
		var out strings.Builder
		if err := run(t.Context(), dir, &out); err != nil || out.String() != want {
			t.Errorf("got %v and\n%s", err, &out)
		}
	}
}

func openDB(t *testing.T) *perkv.DB {
	db, err := perkv.Open("", &perkv.Options{InMemory: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return db
}

func TestIndexesAgreeUnderConcurrentChanges(t *testing.T) {
	db := openDB(t)
	var group errgroup.Group
	for seed := range uint64(8) {
		group.Go(func() error {
			r := rand.New(rand.NewPCG(seed, 0))
			for range 100 {
				o, removing := order{r.Int64N(10), fmt.Sprint(r.IntN(15)), fmt.Sprint(r.IntN(3)), r.Int64N(5)}, r.IntN(4) == 0
				err := db.Update(t.Context(), func(tx *perkv.Txn) error {
					if removing {
						return remove(tx, o.ID)
					}
					return save(tx, o)
				})
				if err != nil && !errors.Is(err, perkv.ErrKeyExists) && !errors.Is(err, perkv.ErrNotFound) {
					return err
				}
				if err := db.View(t.Context(), audit); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestAuditNoticesABadIndex(t *testing.T) {
	o := order{1, "A-100", "ann", 5}
	stale := order{1, "A-100", "bob", 5}.entries()[1]
	for want, damage := range map[string]func(*perkv.Txn) error{
		"order 1 is missing":   func(tx *perkv.Txn) error { return tx.Delete(o.entries()[0].Key) },
		"2 entries for 1 rows": func(tx *perkv.Txn) error { return tx.Put(stale.Key, stale.Value) },
	} {
		err := openDB(t).Update(t.Context(), func(tx *perkv.Txn) error { return errors.Join(save(tx, o), damage(tx), audit(tx)) })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
