package perkv_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/perkv/perkv"
)

// An event is a value read from a key, or written to it.
type event struct {
	write      bool
	key, value string
}

// randomSteps does a few things at random, and returns what it saw and wrote.
func randomSteps(tx *perkv.Txn, rng *rand.Rand, readOnly bool) (events []event, err error) {
	for left := 1 + rng.IntN(5); left > 0 && err == nil; left-- {
		e := event{key: modelKeys[rng.IntN(len(modelKeys))]}
		switch step := rng.IntN(pick(readOnly, 3, 9)); step {
		case 0:
			r := perkv.Range{Start: []byte(e.key), End: []byte(modelKeys[rng.IntN(len(modelKeys))]), Reverse: rng.IntN(2) == 0}
			seen := state{}
			for p, err := range tx.Scan(r) {
				if err != nil {
					return nil, err
				}
				seen[string(p.Key)] = string(p.Value)
			}
			for _, key := range keysIn(r) {
				events = append(events, event{key: key, value: seen.get(key)})
			}
			continue
		case 1, 2, 3, 4:
			e.value, err = readKey([]getter{tx.Get, tx.Get, tx.GetForUpdate, tx.GetForShare}[step-1], e.key)
		case 5:
			e.write, e.value, err = true, absent, tx.Delete([]byte(e.key))
		default:
			e.write, e.value = true, fmt.Sprint(rng.Uint64(), strings.Repeat(".", pick(rng.IntN(30) == 0, flushSize, rng.IntN(2)*300)))
			err = tx.Put([]byte(e.key), []byte(e.value))
		}
		events = append(events, e)
		runtime.Gosched() // interleaves them however few cores there are
	}
	return events, err
}

// Run one at a time in timestamp order, the transactions must read what they did.
func (api) TestConcurrentHistoryIsSerializable(t *testing.T) {
	type record struct {
		ts, snapshot perkv.Timestamp
		events       []event
	}
	var mu sync.Mutex
	var history []record
	db := openDB(t)
	together(t, 8, func(w int) error {
		rng := rand.New(rand.NewPCG(*seed, uint64(w)))
		for range roundsIn(t, 400) {
			var last *perkv.Txn
			var events []event
			how, opts := rng.IntN(5), modes[rng.IntN(2)].options()
			fn := func(tx *perkv.Txn) (err error) {
				last = tx
				events, err = randomSteps(tx, rng, how == 0)
				return err
			}
			var err error
			switch how {
			case 0:
				err = db.View(t.Context(), fn, opts...)
			case 1, 2:
				if err = runOnce(db, fn, opts...); isLoss(err) {
					continue
				}
			default:
				err = db.Update(t.Context(), fn, opts...)
			}
			if err != nil {
				return err
			}
			mu.Lock()
			history = append(history, record{cmp.Or(last.CommitTS(), last.StartTS()), last.StartTS(), events})
			mu.Unlock()
		}
		return nil
	})

	// A snapshot can be at a commit's very timestamp, and then follows it.
	slices.SortFunc(history, func(a, b record) int {
		return cmp.Or(cmp.Compare(a.ts, b.ts), cmp.Compare(a.snapshot, b.snapshot))
	})
	now := state{}
	for _, r := range history {
		for _, e := range r.events {
			if e.write {
				now[e.key] = e.value
			} else if want := now.get(e.key); e.value != want {
				t.Fatalf("the transaction at %d read %q=%.20s, but in order it reads %.20s", r.ts, e.key, e.value, want)
			}
		}
	}
	for _, key := range modelKeys {
		wantValue(t, beginTxn(t, db).Get, key, now.get(key))
	}
}
