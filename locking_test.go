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

// eachLockingRead runs a test in every mode, with GetForUpdate and with GetForShare.
func eachLockingRead(t *testing.T, test func(t *testing.T, m mode, lock func(*perkv.Txn) getter)) {
	eachMode(t, func(t *testing.T, m mode) {
		t.Run("update", func(t *testing.T) { test(t, m, func(tx *perkv.Txn) getter { return tx.GetForUpdate }) })
		t.Run("share", func(t *testing.T) { test(t, m, func(tx *perkv.Txn) getter { return tx.GetForShare }) })
	})
}

func awaitLock(t *testing.T, get getter, key, want string) <-chan error {
	t.Helper()
	return spawnBlocked(t, func() error {
		got, err := readKey(get, key)
		if err == nil && got != want {
			err = fmt.Errorf("locked %s=%s, want %s", key, got, want)
		}
		return err
	})
}

func (api) TestLockingReadReturnsTheNewestValue(t *testing.T) {
	eachLockingRead(t, func(t *testing.T, m mode, lock func(*perkv.Txn) getter) {
		db, tx, _ := twoTxns(t, m, "changed=0", "deleted=0")
		commitPairs(t, db, "changed=1", "deleted", "added=1", "unlocked=1")
		for key, want := range map[string]string{"changed": "1", "deleted": absent, "added": "1"} {
			wantValue(t, lock(tx), key, want)
			wantValue(t, tx.Get, key, want)
		}
		wantScan(t, tx, perkv.Range{End: []byte("e")}, "added=1 changed=1")
		wantValue(t, tx.Get, "unlocked", pick(m.level == perkv.ReadCommitted, "1", absent))
		wantConflictIf(t, m.level == perkv.Serializable, tx.Commit())
	})
}

func (api) TestLockingReadAloneCommitsOverANewerValue(t *testing.T) {
	eachLockingRead(t, func(t *testing.T, m mode, lock func(*perkv.Txn) getter) {
		db, tx, _ := twoTxns(t, m, "k=0")
		commitPairs(t, db, "k=1")
		wantValue(t, lock(tx), "k", "1")
		noErr(t, finish(tx, "k=2"))
		wantContents(t, db, "k=2")
	})
}

// Where a level shows two values of one key, the caller has asked for the second.
func (api) TestLockingAKeyThatChangedSinceItWasRead(t *testing.T) {
	eachLockingRead(t, func(t *testing.T, m mode, lock func(*perkv.Txn) getter) {
		db, tx, _ := twoTxns(t, m, "k=0")
		wantValue(t, tx.Get, "k", "0")
		commitPairs(t, db, "k=1")
		got, err := readKey(lock(tx), "k")
		if m.level == perkv.Serializable || m == (mode{perkv.SnapshotIsolation, true}) {
			wantErr(t, err, perkv.ErrConflict)
			commitPairs(t, db, "k=2")
			return
		}
		noErr(t, errors.Join(err, finish(tx, "k=2")))
		wantEqual(t, got, "1")
	})
}

func (api) TestSerializableValidatesMixedReadsWithoutWrites(t *testing.T) {
	eachLockingRead(t, func(t *testing.T, m mode, lock func(*perkv.Txn) getter) {
		db, tx, _ := twoTxns(t, m, "x=50", "y=50")
		wantValue(t, tx.Get, "x", "50")
		commitPairs(t, db, "x=25", "y=75")
		wantValue(t, lock(tx), "y", "75")
		wantConflictIf(t, m.level == perkv.Serializable, tx.Commit())
	})
}

func (api) TestLockKeepsOutWritersButNotReaders(t *testing.T) {
	eachLockingRead(t, func(t *testing.T, m mode, lock func(*perkv.Txn) getter) {
		for key, value := range map[string]string{"present": "0", "missing": absent} {
			db, holder, waiter := twoTxns(t, m, "present=0")
			wantValue(t, lock(holder), key, value)
			wantContents(t, db, "present=0")
			wantErr(t, finish(beginTxn(t, db), key+"=1"), perkv.ErrConflict, "locked")
			waiting := awaitLock(t, waiter.GetForUpdate, key, value)
			noErr(t, errors.Join(holder.Commit(), receive(t, waiting), finish(waiter, key+"=2")))
			wantValue(t, beginTxn(t, db).Get, key, "2")
		}
	})
}

func (api) TestWriterIsNotStarvedBySharers(t *testing.T) {
	db := openDB(t, "k=0")
	sharers := []*perkv.Txn{beginTxn(t, db), beginTxn(t, db), beginTxn(t, db)}
	for _, tx := range sharers {
		wantValue(t, tx.GetForShare, "k", "0")
	}
	writer, late, later := beginTxn(t, db), beginTxn(t, db), beginTxn(t, db)
	writing := awaitLock(t, writer.GetForUpdate, "k", "0")
	first, second := awaitLock(t, late.GetForShare, "k", "1"), awaitLock(t, later.GetForShare, "k", "1")
	noErr(t, errors.Join(sharers[0].Commit(), sharers[1].Rollback()))
	wantEqual(t, len(writing), 0)
	noErr(t, errors.Join(sharers[2].Commit(), receive(t, writing), finish(writer, "k=1")))
	noErr(t, errors.Join(receive(t, first), receive(t, second), late.Commit(), later.Commit()))
}

func (api) TestOneOfTwoSharersGetsToWrite(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		db, t1, t2 := twoTxns(t, m, "k=0")
		wantValue(t, t1.GetForShare, "k", "0")
		wantValue(t, t2.GetForShare, "k", "0")
		first := spawnBlocked(t, func() error { return finish(t1, "k=1") })
		second := spawn(func() error { return finish(t2, "k=2") })
		noErr(t, receive(t, first))
		wantErr(t, receive(t, second), perkv.ErrConflict)
		wantContents(t, db, "k=1")
	})
}

func (api) TestOldestWaiterGoesFirst(t *testing.T) {
	db := openDB(t)
	txns := make([]*perkv.Txn, 8)
	for i := range txns {
		txns[i] = beginTxn(t, db)
	}
	holder := beginTxn(t, db)
	wantValue(t, holder.GetForUpdate, "turn", absent)
	var waiting []<-chan error
	for _, i := range rand.New(rand.NewPCG(*seed, 0)).Perm(len(txns)) {
		waiting = append(waiting, spawnBlocked(t, func() error {
			turn, err := addOne(txns[i], txns[i].GetForUpdate, "turn")
			if err == nil && turn != i+1 {
				err = fmt.Errorf("transaction %d had turn %d", i+1, turn)
			}
			return errors.Join(err, txns[i].Commit())
		}))
	}
	noErr(t, holder.Rollback())
	for _, done := range waiting {
		noErr(t, receive(t, done))
	}
}

func (api) TestWaitEndsWithItsContext(t *testing.T) {
	eachLockingRead(t, func(t *testing.T, m mode, lock func(*perkv.Txn) getter) {
		db, holder, _ := twoTxns(t, m, "k=0")
		wantValue(t, holder.GetForUpdate, "k", "0")
		ctx, cancel := context.WithCancel(t.Context())
		waiting := spawnBlocked(t, func() error {
			return db.Update(ctx, func(tx *perkv.Txn) error {
				return errors.Join(errOf(readKey(lock(tx), "own")), errOf(lock(tx)([]byte("k"))))
			}, m.options()...)
		})
		cancel()
		wantErr(t, receive(t, waiting), context.Canceled)
		noErr(t, holder.Commit())
		commitPairs(t, db, "k=1", "own=1")
	})
}

func (api) TestAbandonedTransactionFreesItsLocksWithItsContext(t *testing.T) {
	db := openDB(t, "k=0")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	abandoned, err := db.Begin(ctx)
	noErr(t, err)
	wantValue(t, abandoned.GetForUpdate, "k", "0")
	wantValue(t, abandoned.GetForShare, "shared", absent)
	noErr(t, abandoned.Put([]byte("flushed"), make([]byte, flushSize+1)))
	noErr(t, errOf(scanPairs(abandoned, perkv.Range{}))) // waits for the flush
	var waiting []<-chan error
	for key, want := range map[string]string{"k": "0", "shared": absent, "flushed": absent} {
		waiting = append(waiting, awaitLock(t, beginTxn(t, db).GetForUpdate, key, want))
	}
	cancel()
	for _, done := range waiting {
		noErr(t, receive(t, done))
	}
	wantErr(t, abandoned.Commit(), context.Canceled)
	wantContents(t, db, "k=0")
}

func (api) TestDeadlockHasOneVictim(t *testing.T) {
	for n := 2; n <= 10; n++ {
		t.Run(strconv.Itoa(n), func(t *testing.T) {
			db, txns := openDB(t), make([]*perkv.Txn, n)
			key := func(i int) string { return strconv.Itoa(i % n) }
			for i := range txns {
				txns[i] = beginTxn(t, db, perkv.Pessimistic())
				wantValue(t, pick[getter](i%3 == 2, txns[i].GetForShare, txns[i].GetForUpdate), key(i), absent)
			}
			var survivors []<-chan error
			for i, tx := range txns[:n-1] {
				survivors = append(survivors, spawnBlocked(t, func() error { return finish(tx, key(i+1)+"=1") }))
			}
			err := receive(t, spawn(func() error { return finish(txns[n-1], key(0)+"=1") }))
			wantErr(t, err, perkv.ErrDeadlock)
			deadlock, _ := errors.AsType[*perkv.DeadlockError](err)
			wantEqual(t, len(deadlock.Chain), n)
			for i, got := range deadlock.Chain {
				want := perkv.Wait{Txn: txns[i].StartTS(), Holder: txns[(i+1)%n].StartTS(), Key: []byte(key(i + 1))}
				wantEqual(t, fmt.Sprint(got), fmt.Sprint(want))
			}
			for _, done := range survivors {
				noErr(t, receive(t, done))
			}
			wantErr(t, txns[n-1].Commit(), perkv.ErrDeadlock)
			wantValue(t, beginTxn(t, db).Get, key(0), absent)
		})
	}
}
