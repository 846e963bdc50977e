package txn_test

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/txn"
)

// A tracer does random things to a transaction, and to the map that it should equal.
type tracer struct {
	*cluster
	*rand.Rand
	tx    *txn.Txn
	keys  []string
	model state
}

func (tr *tracer) key() string { return tr.keys[tr.IntN(len(tr.keys))] }

func (tr *tracer) step(depth int) {
	key, value := tr.key(), strconv.Itoa(tr.IntN(1000))
	_, exists := tr.model[key]
	switch n := tr.IntN(100); {
	case n < 40:
		value = []string{value, value, "", long + value}[n%4]
		tr.ok(put(tr.tx, value, key))
		tr.model[key] = value
	case n < 55:
		tr.ok(tr.tx.Delete([]byte(key)))
		delete(tr.model, key)
	case n < 65 && !exists:
		tr.ok(tr.tx.Insert([]byte(key), []byte(value)))
		tr.model[key] = value
	case n < 90:
		get := tr.tx.Get
		if n < 70 {
			get = [](func([]byte) ([]byte, error)){tr.tx.GetForUpdate, tr.tx.GetForShare}[n%2]
		}
		got, err := get([]byte(key))
		if tr.ok(touch(got, err)); string(got) != tr.model[key] || errors.Is(err, errs.ErrNotFound) == exists {
			tr.t.Fatalf("%s is %.8q (%v), want %.8q", key, got, err, tr.model[key])
		}
	case n < 91:
		tr.split(key)
	case depth == 0 || depth == 1 && n < 93:
		tr.scan(depth)
	}
}

// scan goes on with other steps between the rows.
func (tr *tracer) scan(depth int) {
	r := between([]string{"", tr.key()}[tr.IntN(2)], []string{"", tr.key()}[tr.IntN(2)])
	r.Reverse, r.KeysOnly = tr.IntN(2) == 0, tr.IntN(4) == 0
	began := tr.model.within(r)
	want := slices.Sorted(maps.Keys(began))
	if r.Reverse {
		slices.Reverse(want)
	}
	tr.ok(tr.tx.Scan(r, func(key, value []byte) bool {
		if len(want) == 0 || string(key) != want[0] || string(value) != began[want[0]] && !r.KeysOnly {
			tr.t.Fatalf("got %s=%.8q, want the first of %s in %.8v", key, value, want, began)
		}
		want = want[1:]
		clear(key) // the caller's own
		clear(value)
		if tr.IntN(3) == 0 {
			tr.step(depth + 1)
		}
		return true
	}))
	if len(want) > 0 {
		tr.t.Fatalf("the scan missed %s", want)
	}
}

func TestTransactionSeesItsWritesAndAScanThoseBeforeIt(t *testing.T) {
	eachSeed(t, 18, 3, func(c *cluster, connect connector, seed uint64) {
		keys := slices.Concat(numbered("a", 60), numbered("b", 5), numbered("d", 40))
		stored := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key[len(key)-1]%2 == 0 })
		c.load("old", stored...)
		limits := roomy
		limits.Buffer = []int{500, 8000, 1 << 20}[seed%3]
		opts := []txn.Options{optimistic, {Level: txn.SnapshotIsolation}, {Level: txn.ReadCommitted}}[seed/3%3]
		tr := &tracer{c, rand.New(rand.NewPCG(seed, 0)), connect(c, limits).begin(opts), keys, filled("old", stored...)}
		for range 200 {
			tr.step(0)
		}
		c.ok(tr.tx.Commit())
		c.quiesce()
		c.clean(keys...)
		c.same(c.contents(), tr.model)
	})
}

func TestLockedKeysAreLimited(t *testing.T) {
	eachCase(t, bothStores, func(c *cluster, connect connector) {
		keys := numbered("a", 20)
		tx := connect(c, txn.Limits{Buffer: 500, Pinned: 2000, Reads: 200}).begin(pessimistic)
		c.fails(put(tx, "v", keys...), errs.ErrTooLarge)
		c.clean(keys...)
	})
}

// Now and then a key goes back in, perhaps among those already taken.
func TestDrainingAQueueReadsEachKeyAboutOnce(t *testing.T) {
	eachCase(t, map[string]bool{"forward": false, "reverse": true}, func(c *cluster, reverse bool) {
		keys := numbered("a", 300)
		c.load("v", keys...)
		client, model, rng := c.connect(roomy), filled("v", keys...), rand.New(rand.NewPCG(1, 0))
		tx, r, taken := client.begin(optimistic), txn.Range{Reverse: reverse}, 0
		for ; len(model) > 0; taken++ {
			want := slices.Min(slices.Collect(maps.Keys(model)))
			if reverse {
				want = slices.Max(slices.Collect(maps.Keys(model)))
			}
			var head string
			c.ok(tx.Scan(r, func(key, _ []byte) bool { head = string(key); return false }))
			if head != want {
				t.Fatalf("the head is %q, want %q", head, want)
			}
			c.ok(tx.Delete([]byte(head)))
			if delete(model, head); rng.IntN(20) == 0 {
				back := keys[rng.IntN(len(keys))]
				c.ok(put(tx, "v", back))
				model[back] = "v"
			}
		}
		if pages := len(client.log("scan")); pages < taken || pages > 3*taken/2 {
			t.Errorf("taking %d heads read %d pages", taken, pages)
		}
		c.ok(tx.Commit())
		c.quiesce()
		c.same(c.contents(), state{})
	})
}
