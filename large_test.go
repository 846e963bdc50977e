package perkv_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/perkv/perkv"
)

// manyPairs takes several flushes. Its values are short and long by turns.
func manyPairs(tag string) []string {
	pairs := make([]string, 1500)
	for i := range pairs {
		pairs[i] = fmt.Sprintf("k%04d=%s%s", i, tag, strings.Repeat(".", i%2*600))
	}
	return pairs
}

// wantFlushed waits for the flush under way, and requires that key is a lock on disk.
func wantFlushed(t *testing.T, db *perkv.DB, tx *perkv.Txn, key string) {
	t.Helper()
	noErr(t, errOf(scanPairs(tx, prefix(key))))
	records, err := db.Inspect(t.Context(), []byte(key))
	if noErr(t, err); len(records.Locks) != 1 || records.Locks[0].InMemory || records.Locks[0].StartTS != tx.StartTS() {
		t.Fatalf("%s was not flushed: %+v", key, records.Locks)
	}
}

func (api) TestLargeTransactionSeesItsFlushedWrites(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		db := openDB(t, "k0001=old", "k0003=old", "k0700=old", "locked=old")
		before, tx := beginTxn(t, db), beginTxn(t, db, m.options()...)
		wantValue(t, tx.GetForUpdate, "k0700", "old")
		wantValue(t, tx.GetForShare, "locked", "old")
		noErr(t, putPairs(tx, manyPairs("draft")...))
		want := manyPairs("new")
		noErr(t, errors.Join(putPairs(tx, "k0001"), putPairs(tx, want[2:]...), putPairs(tx, "k0000")))
		if !m.locksWrites() {
			wantFlushed(t, db, tx, "k0002")
		}
		want = append(want[2:], "locked=old")

		wantValue(t, tx.Get, "k0001", absent)
		wantValue(t, tx.GetForUpdate, "k0002", "new")
		wantValue(t, tx.GetForShare, "k0003", "new"+strings.Repeat(".", 600))
		wantErr(t, tx.Insert([]byte("k0004"), nil), perkv.ErrKeyExists)
		values, err := tx.BatchGet([][]byte{[]byte("k0000"), []byte("k0001"), []byte("k0004"), []byte("k0700"), []byte("k1498")})
		noErr(t, err)
		wantEqual(t, fmt.Sprintf("%s", values), "map[k0004:new k0700:new k1498:new]")
		backward := slices.Clone(want)
		slices.Reverse(backward)
		wantScan(t, tx, perkv.Range{Reverse: true}, strings.Join(backward, " "))

		// Readers on this very goroutine would hang if they waited.
		const old = "k0001=old k0003=old k0700=old locked=old"
		wantContents(t, db, old)
		wantValue(t, beginTxn(t, db).Get, "k0003", "old")
		noErr(t, tx.Commit())
		wantContents(t, db, strings.Join(want, " "))
		wantScan(t, before, perkv.Range{}, old)
		commitPairs(t, db, "k0000", "k0002", "k0700", "k1499", "locked")
	})
}

func (api) TestLargeTransactionRewritesWhatItScans(t *testing.T) {
	for _, reverse := range []bool{false, true} {
		db := openDB(t)
		tx, drafts, finals := beginTxn(t, db), manyPairs("draft"), manyPairs("final")
		noErr(t, putPairs(tx, drafts...))
		n := 0
		for p, err := range tx.Scan(perkv.Range{Reverse: reverse}) {
			noErr(t, err)
			i := pick(reverse, len(drafts)-1-n, n)
			wantEqual(t, string(p.Key)+"="+string(p.Value), drafts[i])
			noErr(t, putPairs(tx, finals[len(drafts)-1-i])) // from the other end, so half lie ahead
			n++
		}
		noErr(t, tx.Commit())
		wantContents(t, db, strings.Join(finals, " "))
	}
}

func (api) TestLargeTransactionScansItsWritesInReverse(t *testing.T) {
	tx, pairs := beginTxn(t, openDB(t)), numbered("m", 5000, "v")
	noErr(t, putPairs(tx, pairs...))
	slices.Reverse(pairs)
	wantScan(t, tx, perkv.Range{Reverse: true}, strings.Join(pairs, " "))
}

func (api) TestLockingReadWaitsUntilTheFlushHoldsTheKey(t *testing.T) {
	db := openDB(t)
	for i := range 20 {
		tx, key := beginTxn(t, db), fmt.Append(nil, i)
		noErr(t, errors.Join(tx.Put(key, make([]byte, flushSize+1)), errOf(tx.GetForUpdate(key))))
		wantErr(t, finish(beginTxn(t, db), string(key)), perkv.ErrConflict)
		noErr(t, tx.Commit())
	}
}

func (api) TestLargeDeleteRange(t *testing.T) {
	db := openDB(t, numbered(strings.Repeat("k", 100), 4000, "v")...)
	noErr(t, db.Update(t.Context(), func(tx *perkv.Txn) error { return tx.DeleteRange(perkv.Range{}) }))
	wantContents(t, db, "")
}

func (api) TestLargeRollback(t *testing.T) {
	db := openDB(t, "k0001=old")
	tx := beginTxn(t, db)
	noErr(t, putPairs(tx, manyPairs("undone")...))
	wantFlushed(t, db, tx, "k0001")
	wantErr(t, finish(beginTxn(t, db), "k0001=rival"), perkv.ErrConflict)
	noErr(t, tx.Rollback())
	wantContents(t, db, "k0001=old")
	records, err := db.Inspect(t.Context(), []byte("k0001"))
	noErr(t, err)
	wantEqual(t, len(records.Locks)+len(records.Values), 0)
	commitPairs(t, db, manyPairs("next")...)
}

func (api) TestLargeTransactionLosesAConflict(t *testing.T) {
	for _, key := range []string{"k0000", "k0700", "k1499", "read"} {
		t.Run(key, func(t *testing.T) {
			db := openDB(t)
			tx := beginTxn(t, db)
			wantValue(t, tx.Get, "read", absent)
			commitPairs(t, db, key+"=rival")
			wantErr(t, finish(tx, manyPairs("lost")...), perkv.ErrConflict, key)
			wantContents(t, db, key+"=rival")
			commitPairs(t, db, manyPairs("next")...)
		})
	}
}

func (api) TestLargeInsertOfAnExistingKey(t *testing.T) {
	db := openDB(t, "k0700=old")
	wantErr(t, db.Update(t.Context(), func(tx *perkv.Txn) error {
		for _, pair := range manyPairs("new") {
			key, value, _ := strings.Cut(pair, "=")
			_ = tx.Insert([]byte(key), []byte(value)) // a late refusal ends the transaction, heeded or not
		}
		return nil
	}), perkv.ErrKeyExists, "k0700")
	wantContents(t, db, "k0700=old")
}

func (api) TestUpdateRerunsALargeTransaction(t *testing.T) {
	db, pairs := openDB(t), manyPairs("new")
	var rivals []<-chan error
	runs := 0
	noErr(t, db.Update(t.Context(), func(tx *perkv.Txn) error {
		// Each rival strikes further on, where the last run never got to.
		if runs++; runs > 5 {
			return errors.New("no progress")
		}
		key := fmt.Sprintf("k%04d", min(700*(runs-1), 1498))
		rivals = append(rivals, spawnUntilBlocked(t, func() error {
			return db.Update(t.Context(), func(rival *perkv.Txn) error { return putPairs(rival, key+"=new") })
		}))
		return putPairs(tx, pairs...)
	}))
	for _, done := range rivals {
		noErr(t, receive(t, done))
	}
	wantEqual(t, runs > 1, true)
	wantContents(t, db, strings.Join(pairs, " "))
}

func (api) TestTooManyLockedBytes(t *testing.T) {
	db := openDB(t)
	tx, value := beginTxn(t, db, perkv.Pessimistic()), make([]byte, perkv.MaxValueSize)
	var err error
	for i := 0; i < 8 && err == nil; i++ {
		err = tx.Put(fmt.Append(nil, i), value)
	}
	wantErr(t, err, perkv.ErrTooLarge, "locked")
	commitPairs(t, db, "0=1")
	wantContents(t, db, "0=1")
}

// The cuts fall between any two syncs: during the flushes, at the commit point,
// and while the secondaries are committed.
func TestLargeTransactionIsAllOrNothingAtEverySync(t *testing.T) {
	disk := vfs.NewCrashableMem()
	var mu sync.Mutex
	var cuts []*vfs.MemFS
	created, err := openFS(disk, false, 0)
	noErr(t, err)
	noErr(t, created.Close())
	db, err := openFS(intercept(disk, func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && strings.HasSuffix(op.Path, ".log") {
			mu.Lock()
			defer mu.Unlock()
			cuts = append(cuts, disk.CrashClone(vfs.CrashCloneCfg{}))
		}
		return nil
	}), false, 0)
	noErr(t, err)
	tx, pairs := beginTxn(t, db), manyPairs("new")
	wantValue(t, tx.GetForUpdate, "k0700", absent)
	noErr(t, errors.Join(finish(tx, pairs...), db.Close()))

	committed := false
	for _, left := range cuts {
		for _, readOnly := range []bool{true, false} {
			db, err := openFS(left, readOnly, 0)
			noErr(t, err)
			first, err := readKey(beginTxn(t, db).Get, "k0000")
			noErr(t, err)
			committed = committed || readOnly && first != absent
			if wantContents(t, db, pick(committed, strings.Join(pairs, " "), "")); !readOnly {
				commitPairs(t, db, "k0000", "k0700", "k1499") // no lock is left to run out
			}
			noErr(t, db.Close())
		}
	}
	wantEqual(t, committed, true)
}
