package perkv_test

import (
	"context"
	"errors"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv"
)

// keyCalls makes every call that takes a key.
func keyCalls(tx *perkv.Txn, key []byte) []error {
	return append(writeCalls(tx, key), errOf(tx.Get(key)), errOf(tx.BatchGet([][]byte{[]byte("k"), key})))
}

func writeCalls(tx *perkv.Txn, key []byte) []error {
	return []error{errOf(tx.GetForShare(key)), errOf(tx.GetForUpdate(key)), tx.Put(key, nil), tx.Insert(key, nil), tx.Delete(key)}
}

func wantUnusable(t *testing.T, tx *perkv.Txn, cause error) {
	t.Helper()
	for _, err := range append(keyCalls(tx, []byte("k")), errOf(scanPairs(tx, perkv.Range{})), tx.DeleteRange(perkv.Range{}), tx.Commit()) {
		wantErr(t, err, cause)
	}
	noErr(t, tx.Rollback())
}

func (api) TestRefusedArgumentLeavesTheTransactionAsItWas(t *testing.T) {
	long := make([]byte, perkv.MaxValueSize+1)
	eachMode(t, func(t *testing.T, m mode) {
		db := openDB(t)
		tx := beginTxn(t, db, m.options()...)
		noErr(t, putPairs(tx, "k=1"))
		for _, err := range append(keyCalls(tx, nil), keyCalls(tx, []byte{})...) {
			wantErr(t, err, perkv.ErrEmptyKey)
		}
		for _, err := range keyCalls(tx, long[:perkv.MaxKeySize+1]) {
			wantErr(t, err, perkv.ErrTooLarge, "key")
		}
		wantErr(t, tx.Put([]byte("k"), long), perkv.ErrTooLarge, "value")
		wantErr(t, tx.Insert([]byte("new"), long), perkv.ErrTooLarge, "value")
		commitPairs(t, db, "new=1")
		noErr(t, tx.Commit())
		wantContents(t, db, "k=1 new=1")
	})
}

func (api) TestUnknownIsolationLevel(t *testing.T) {
	db := openDB(t)
	wantErr(t, errOf(db.Begin(t.Context(), perkv.WithIsolation(7))), nil, "isolation level 7")
	noErr(t, errOf(db.Begin(t.Context(), perkv.TxnOption{})))
}

func (api) TestViewRefusesWrites(t *testing.T) {
	db := openDB(t, "k=1")
	noErr(t, db.View(t.Context(), func(tx *perkv.Txn) error {
		for _, err := range append(writeCalls(tx, []byte("k")), tx.DeleteRange(prefix("none"))) {
			wantErr(t, err, perkv.ErrReadOnly)
		}
		return nil
	}))
	wantContents(t, db, "k=1")
}

func (api) TestFinishedTransaction(t *testing.T) {
	db := openDB(t)
	committed, undone := beginTxn(t, db), beginTxn(t, db)
	noErr(t, errors.Join(finish(committed, "k=1"), putPairs(undone, "k=2"), undone.Rollback()))
	finished := []*perkv.Txn{committed, undone}
	keep := func(tx *perkv.Txn) error {
		finished = append(finished, tx)
		return nil
	}
	noErr(t, errors.Join(db.Update(t.Context(), keep), db.View(t.Context(), keep)))
	for _, tx := range finished {
		wantUnusable(t, tx, perkv.ErrTxnDone)
	}
	wantContents(t, db, "k=1")
}

func (api) TestTransactionFinishedDuringItsScan(t *testing.T) {
	tx := beginTxn(t, openDB(t, "a=1", "b=1"))
	var got []error
	for _, err := range tx.Scan(perkv.Range{}) {
		got = append(got, err)
		noErr(t, tx.Rollback())
	}
	wantEqual(t, len(got), 2)
	wantErr(t, got[1], perkv.ErrTxnDone)
}

func (api) TestClosureThatEndsBadlyLeavesNothing(t *testing.T) {
	type ending func(*perkv.Txn, context.CancelFunc) error
	for name, c := range map[string]struct {
		end  ending
		want error
		says string
	}{
		"error":    {func(*perkv.Txn, context.CancelFunc) error { return errOwn }, errOwn, ""},
		"conflict": {func(*perkv.Txn, context.CancelFunc) error { return perkv.ErrConflict }, perkv.ErrConflict, ""},
		"panic":    {func(*perkv.Txn, context.CancelFunc) error { panic(errOwn) }, errOwn, "misuse_test.go"},
		"cancel":   {func(_ *perkv.Txn, cancel context.CancelFunc) error { cancel(); return nil }, context.Canceled, ""},
		"commit":   {func(tx *perkv.Txn, _ context.CancelFunc) error { return tx.Commit() }, nil, "returning nil"},
		"rollback": {func(tx *perkv.Txn, _ context.CancelFunc) error { return tx.Rollback() }, perkv.ErrTxnDone, ""},
		"goexit":   {func(*perkv.Txn, context.CancelFunc) error { runtime.Goexit(); return nil }, nil, "never returned"},
	} {
		t.Run(name, func(t *testing.T) {
			db := openDB(t, "a=1")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			done := make(chan error, 1)
			go func() {
				err := errors.New("never returned")
				defer func() { done <- err }()
				err = db.Update(ctx, func(tx *perkv.Txn) error {
					if err := errors.Join(errOf(tx.GetForUpdate([]byte("a"))), putPairs(tx, "a=2", "b="+strings.Repeat("v", flushSize), "c=2")); err != nil {
						return err
					}
					return c.end(tx, cancel)
				})
			}()
			err := receive(t, done)
			wantErr(t, err, c.want, c.says)
			_, panicked := errors.AsType[*perkv.PanicError](err)
			wantEqual(t, panicked, name == "panic")
			wantContents(t, db, "a=1")
			commitPairs(t, db, "a", "b", "c")
		})
	}
}

func (api) TestCancelledContext(t *testing.T) {
	db := openDB(t, "k=1")
	ctx, cancel := context.WithCancel(t.Context())
	tx, err := db.Begin(ctx)
	noErr(t, err)
	noErr(t, putPairs(tx, "k=2"))
	cancel()
	wantUnusable(t, tx, context.Canceled)
	wantNoTransactions(ctx, t, db, context.Canceled)
	wantContents(t, db, "k=1")
}

func wantNoTransactions(ctx context.Context, t *testing.T, db *perkv.DB, cause error) {
	t.Helper()
	ran := func(*perkv.Txn) error { return errOwn }
	for _, err := range []error{db.Update(ctx, ran), db.View(ctx, ran), errOf(db.Begin(ctx)), errOf(db.Inspect(ctx, []byte("k")))} {
		wantErr(t, err, cause)
	}
}

func (api) TestClosedDB(t *testing.T) {
	db := openDB(t, "k=1")
	reader, writer, holder, waiter := beginTxn(t, db), beginTxn(t, db), beginTxn(t, db), beginTxn(t, db)
	noErr(t, putPairs(writer, "other=1"))
	wantValue(t, holder.GetForUpdate, "k", "1")
	waiting := spawnBlocked(t, func() error { return errOf(waiter.GetForUpdate([]byte("k"))) })
	noErr(t, db.Close())
	for _, err := range []error{
		receive(t, waiting), errOf(reader.Get([]byte("k"))), errOf(scanPairs(reader, perkv.Range{})), writer.Commit(), holder.Commit(),
	} {
		wantErr(t, err, perkv.ErrClosed)
	}
	wantNoTransactions(t.Context(), t, db, perkv.ErrClosed)
	noErr(t, db.Close())
}

func TestCloseRacesWithTransactions(t *testing.T) {
	for i := range rounds(8) {
		disk, l := vfs.NewMem(), new(ledger)
		db, err := openFS(disk, false, 0)
		noErr(t, err)
		closed := spawn(func() error {
			for l.known().total < 5*i {
				time.Sleep(50 * time.Microsecond)
			}
			return db.Close()
		})
		failures := l.run(t, db, math.MaxInt)
		noErr(t, receive(t, closed))
		for i, err := range failures {
			if i < len(clerks) || err != nil {
				wantErr(t, err, perkv.ErrClosed)
			}
		}
		wantEqual(t, checkLedger(t, disk, false, l.told).commits, l.told.commits)
	}
}
