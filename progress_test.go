package perkv_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/perkv/perkv"
)

func (api) TestUpdateRetriesAsAVictim(t *testing.T) {
	db := openDB(t)
	rival := beginTxn(t, db, perkv.Pessimistic())
	noErr(t, putPairs(rival, "b=1"))
	var rivalDone <-chan error
	runs := 0
	noErr(t, db.Update(t.Context(), func(tx *perkv.Txn) error {
		noErr(t, putPairs(tx, "a=2"))
		if runs++; runs == 1 {
			rivalDone = spawnBlocked(t, func() error { return finish(rival, "a=1") })
			wantErr(t, putPairs(tx, "b=2"), perkv.ErrDeadlock)
			return nil // swallowing the error must not commit half
		}
		return putPairs(tx, "b=2")
	}, perkv.Pessimistic()))
	noErr(t, receive(t, rivalDone))
	wantEqual(t, runs, 2)
	wantContents(t, db, "a=2 b=2")
}

func (api) TestHotCounter(t *testing.T) {
	const writers = 16
	each := roundsIn(t, 60)
	eachMode(t, func(t *testing.T, m mode) {
		db := openDB(t)
		together(t, writers, func(w int) (err error) {
			for i := 0; i < each && err == nil; i++ {
				runs := 0
				err = db.Update(t.Context(), func(tx *perkv.Txn) error {
					if runs++; runs > 2 {
						return errors.New("lost again while holding the lock")
					}
					return errOf(addOne(tx, pick[getter](m.level == perkv.ReadCommitted || w%4 == 0, tx.GetForUpdate, tx.Get), "n"))
				}, m.options()...)
			}
			return err
		})
		wantContents(t, db, fmt.Sprint("n=", writers*each))
	})
}

func (api) TestTransfersAmongFewKeys(t *testing.T) {
	db := openDB(t)
	together(t, 12, func(w int) (err error) {
		rng, m := rand.New(rand.NewPCG(*seed, uint64(w))), modes[w%4]
		for i := 0; i < roundsIn(t, 60) && err == nil; i++ {
			accounts, how := rng.Perm(5)[:2], rng.IntN(3)
			err = db.Update(t.Context(), func(tx *perkv.Txn) error {
				for j, account := range accounts {
					n, err := readNumber([]getter{tx.Get, tx.GetForUpdate, tx.GetForShare}[how], []byte(strconv.Itoa(account)))
					if err = errors.Join(err, putPairs(tx, fmt.Sprint(account, "=", n+2*j-1))); err != nil {
						return err
					}
				}
				return nil
			}, m.options()...)
		}
		return err
	})
	tx, sum := beginTxn(t, db), 0
	for account := range 5 {
		n, err := readNumber(tx.Get, []byte(strconv.Itoa(account)))
		noErr(t, err)
		sum += n
	}
	wantEqual(t, sum, 0)
}

// updateAgainstRival runs fn in Update. In each run a rival commits the pair that
// fn returns, unless the run has made it wait.
func updateAgainstRival(t *testing.T, db *perkv.DB, fn func(tx *perkv.Txn, run int) (rivalPair string, err error)) (runs int) {
	t.Helper()
	var rivals []<-chan error
	noErr(t, db.Update(t.Context(), func(tx *perkv.Txn) error {
		if runs++; runs > 10 {
			return errors.New("no progress")
		}
		pair, err := fn(tx, runs)
		if err == nil {
			rivals = append(rivals, spawnUntilBlocked(t, func() error {
				return db.Update(context.Background(), func(rival *perkv.Txn) error { return putPairs(rival, pair) })
			}))
		}
		return err
	}))
	for _, done := range rivals {
		noErr(t, receive(t, done))
	}
	return runs
}

func (api) TestScanFinishesUnderConstantWrites(t *testing.T) {
	needsGate(t)
	db := openDB(t)
	wantEqual(t, updateAgainstRival(t, db, func(tx *perkv.Txn, run int) (string, error) {
		seen, err := scanPairs(tx, prefix("k"))
		return fmt.Sprintf("k%d=v", run), errors.Join(err, putPairs(tx, "saw="+seen))
	}), 2)
	wantContents(t, db, "k1=v k2=v saw=k1=v")
}

func (api) TestScanFinishesOverAHotKey(t *testing.T) {
	db := openDB(t, "k1=0")
	wantEqual(t, updateAgainstRival(t, db, func(tx *perkv.Txn, run int) (string, error) {
		seen, err := scanPairs(tx, prefix("k"))
		return fmt.Sprint("k1=", run), errors.Join(err, putPairs(tx, "saw="+seen))
	}), 2)
	wantContents(t, db, "k1=2 saw=k1=1")
}

func (api) TestUpdateThatTouchesOtherKeysEachRunFinishes(t *testing.T) {
	needsGate(t)
	for name, readsOnly := range map[string]bool{"reads": true, "writes": false} {
		t.Run(name, func(t *testing.T) {
			db := openDB(t)
			runs := updateAgainstRival(t, db, func(tx *perkv.Txn, run int) (string, error) {
				key := fmt.Sprint("k", run)
				return key + "=rival", errors.Join(errOf(readKey(tx.Get, key)), putPairs(tx, pick(readsOnly, "out", key)+"=own"))
			})
			wantValue(t, beginTxn(t, db).Get, fmt.Sprint("k", runs), "rival")
		})
	}
}

func (api) TestScansThatOvertakeEachOtherAllFinish(t *testing.T) {
	db := openDB(t)
	const writers, each = 8, 15
	together(t, writers, func(w int) (err error) {
		for i := 0; i < each && err == nil; i++ {
			err = db.Update(t.Context(), func(tx *perkv.Txn) error {
				n := 0
				for _, err := range tx.Scan(perkv.Range{KeysOnly: true}) {
					if n++; err != nil {
						return err
					}
				}
				return putPairs(tx, fmt.Sprintf("%d/%d=%d", w, i, n))
			}, modes[w%2].options()...)
		}
		return err
	})
	counts := map[string]bool{}
	for p, err := range beginTxn(t, db).Scan(perkv.Range{}) {
		noErr(t, err)
		counts[string(p.Value)] = true
	}
	wantEqual(t, len(counts), writers*each)
}
