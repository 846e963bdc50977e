package perkv_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/perkv/perkv"
)

func wantConflictIf(t *testing.T, conflict bool, err error) {
	t.Helper()
	if conflict {
		wantErr(t, err, perkv.ErrConflict)
	} else {
		noErr(t, err)
	}
}

func pick[T any](cond bool, yes, no T) T {
	if cond {
		return yes
	}
	return no
}

// twoTxns returns a database and two transactions on it.
func twoTxns(t *testing.T, m mode, pairs ...string) (db *perkv.DB, first, second *perkv.Txn) {
	t.Helper()
	db = openDB(t, pairs...)
	return db, beginTxn(t, db, m.options()...), beginTxn(t, db, m.options()...)
}

// No level mixes two writers. The second loses, or waits and comes after.
func (api) TestDirtyWrite(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		db, t1, t2 := twoTxns(t, m, "x=0", "y=0")
		noErr(t, putPairs(t1, "x=1"))
		if m.locksWrites() {
			second := spawnBlocked(t, func() error { return finish(t2, "x=2", "y=2") })
			noErr(t, finish(t1, "y=1"))
			noErr(t, receive(t, second))
			wantContents(t, db, "x=2 y=2")
			return
		}
		noErr(t, putPairs(t2, "x=2"))
		noErr(t, finish(t1, "y=1"))
		wantErr(t, finish(t2, "y=2"), perkv.ErrConflict)
		wantContents(t, db, "x=1 y=1")
	})
}

// Each sees the other's key unchanged, which only a serializable one cannot commit.
func (api) TestDirtyRead(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		_, t1, t2 := twoTxns(t, m, "x=0", "y=0")
		noErr(t, errors.Join(putPairs(t1, "x=1"), putPairs(t2, "y=2")))
		wantValue(t, t1.Get, "y", "0")
		wantScan(t, t2, perkv.Range{}, "x=0 y=2")
		noErr(t, t1.Commit())
		wantConflictIf(t, m.level == perkv.Serializable, t2.Commit())
	})
}

func (api) TestAbortedRead(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		_, t1, t2 := twoTxns(t, m, "x=0")
		noErr(t, putPairs(t1, "x=1"))
		wantValue(t, t2.Get, "x", "0")
		noErr(t, t1.Rollback())
		wantValue(t, t2.Get, "x", "0")
		noErr(t, finish(t2, "x=2"))
	})
}

// Read committed goes on to see the final value: a read is not repeatable.
func (api) TestIntermediateRead(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		_, t1, t2 := twoTxns(t, m, "x=0")
		noErr(t, putPairs(t1, "x=draft"))
		wantValue(t, t2.Get, "x", "0")
		noErr(t, finish(t1, "x=final"))
		wantValue(t, t2.Get, "x", pick(m.level == perkv.ReadCommitted, "final", "0"))
		noErr(t, t2.Commit())
	})
}

func (api) TestLostUpdate(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		for name, read := range map[string]func(*perkv.Txn) error{
			"get":   func(tx *perkv.Txn) error { return errOf(readKey(tx.Get, "x")) },
			"batch": func(tx *perkv.Txn) error { return errOf(tx.BatchGet([][]byte{[]byte("x")})) },
			"scan":  func(tx *perkv.Txn) error { return errOf(scanPairs(tx, perkv.Range{})) },
		} {
			for _, change := range [][2]string{{"x=0", "x=1"}, {"x", "x=1"}, {"x=0", "x"}} {
				t.Run(fmt.Sprint(name, change), func(t *testing.T) {
					db, t1, t2 := twoTxns(t, m, change[0])
					noErr(t, errors.Join(read(t1), read(t2), finish(t1, change[1])))
					prevented := m.level != perkv.ReadCommitted
					wantConflictIf(t, prevented, finish(t2, "x=2"))
					wantContents(t, db, pick(prevented, pick(change[1] == "x", "", "x=1"), "x=2"))
				})
			}
		}
	})
}

// A conflict is found in the data, so it does not matter that the loser had done
// nothing yet, or how much has happened since.
func (api) TestLostUpdateByATransactionThatStartedIdle(t *testing.T) {
	for _, m := range modes[:4] {
		t.Run(m.String(), func(t *testing.T) {
			db := openDB(t, "k=0")
			idle := beginTxn(t, db, m.options()...)
			commitPairs(t, db, "k=1")
			for i := range rounds(48) { // more than the memory holds
				commitPairs(t, db, numbered(fmt.Sprint("other", i), 100, strings.Repeat("v", 1000))...)
			}
			wantValue(t, idle.Get, "k", "0")
			wantErr(t, finish(idle, "k=2"), perkv.ErrConflict)
		})
	}
}

func (api) TestReadSkew(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		_, t1, t2 := twoTxns(t, m, "x=50", "y=50")
		wantValue(t, t1.Get, "x", "50")
		noErr(t, finish(t2, "x=25", "y=75"))
		wantValue(t, t1.Get, "y", pick(m.level == perkv.ReadCommitted, "75", "50"))
		noErr(t, t1.Commit())
	})
}

func (api) TestPhantom(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		_, t1, t2 := twoTxns(t, m, "a1=1")
		wantScan(t, t1, prefix("a"), "a1=1")
		noErr(t, finish(t2, "a2=2"))
		wantScan(t, t1, prefix("a"), pick(m.level == perkv.ReadCommitted, "a1=1 a2=2", "a1=1"))
		wantConflictIf(t, m.level == perkv.Serializable, finish(t1, "count=1"))
	})
}

func (api) TestWriteSkew(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		for start, pairs := range map[string][]string{"0": {"x=0", "y=0"}, absent: nil} {
			db, t1, t2 := twoTxns(t, m, pairs...)
			wantValue(t, t1.Get, "x", start)
			wantValue(t, t2.Get, "y", start)
			noErr(t, errors.Join(putPairs(t1, "y=1"), putPairs(t2, "x=1"), t1.Commit()))
			prevented := m.level == perkv.Serializable
			wantConflictIf(t, prevented, t2.Commit())
			wantValue(t, beginTxn(t, db).Get, "x", pick(prevented, start, "1"))
		}
	})
}

func (api) TestWriteSkewThroughRanges(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		for name, history := range map[string][][]string{
			"occupied": {{"a1=0", "b1=0"}}, "empty": nil, "only deleted": {{"a1=0", "a2=0", "b1=0"}, {"a1", "a2", "b1"}},
		} {
			for _, reverse := range []bool{false, true} {
				t.Run(fmt.Sprint(name, " reverse=", reverse), func(t *testing.T) {
					db := openDB(t)
					for _, pairs := range history {
						commitPairs(t, db, pairs...)
					}
					t1, t2 := beginTxn(t, db, m.options()...), beginTxn(t, db, m.options()...)
					a, b := prefix("a"), prefix("b")
					a.Reverse, b.Reverse, b.KeysOnly = reverse, reverse, reverse
					noErr(t, errors.Join(errOf(scanPairs(t1, a)), errOf(scanPairs(t2, b))))
					noErr(t, errors.Join(putPairs(t1, "b2=1"), putPairs(t2, "a2=1"), t1.Commit()))
					prevented := m.level == perkv.Serializable
					wantConflictIf(t, prevented, t2.Commit())
					wantValue(t, beginTxn(t, db).Get, "a2", pick(prevented, absent, "1"))
				})
			}
		}
	})
}

// The report shows the deposit without the withdrawal. The withdrawal then charges
// a fee for an overdraft, as if it had come before the deposit.
func (api) TestReadOnlyAnomaly(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		db, withdrawal, deposit := twoTxns(t, m, "checking=0", "savings=0")
		wantValue(t, withdrawal.Get, "checking", "0")
		wantValue(t, withdrawal.Get, "savings", "0")
		noErr(t, finish(deposit, "savings=20"))
		wantContents(t, db, "checking=0 savings=20", m.options()...)
		wantConflictIf(t, m.level == perkv.Serializable, finish(withdrawal, "checking=-11"))
	})
}

func (api) TestDisjointTransactionsNeverConflict(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		db, t1, t2 := twoTxns(t, m, "a1=0", "b=0", "shared=0")
		for p, tx := range map[string]*perkv.Txn{"a": t1, "b": t2} {
			wantValue(t, tx.Get, "shared", "0")
			noErr(t, tx.DeleteRange(prefix(p)))
		}
		noErr(t, errors.Join(finish(t2, "b=2"), finish(t1, "a=1")))
		wantContents(t, db, "a=1 b=2 shared=0")
	})
}
