package perkv_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/perkv/perkv"
)

func (api) TestListLocks(t *testing.T) {
	db := openDB(t)
	holder, sharer, waiter := beginTxn(t, db), beginTxn(t, db), beginTxn(t, db)
	names := map[perkv.Timestamp]string{holder.StartTS(): "holder", sharer.StartTS(): "sharer", waiter.StartTS(): "waiter"}
	wantValue(t, holder.GetForUpdate, "a", absent)
	wantValue(t, holder.GetForShare, "m", absent)
	wantValue(t, sharer.GetForUpdate, "z", absent)
	wantValue(t, sharer.GetForShare, "m", absent)
	waiting := spawnBlocked(t, func() error { return errOf(readKey(waiter.GetForUpdate, "z")) })
	list := func(r perkv.Range, limit int) (s string) {
		// A remote wait is renewed now and then, and is not in the queue in between.
		locks, err := db.Locks(t.Context(), r, limit)
		for began := time.Now(); err == nil && len(r.Start) == 0 && len(locks.Waits) == 0 && time.Since(began) < patience; {
			locks, err = db.Locks(t.Context(), r, limit)
		}
		noErr(t, err)
		for _, l := range locks.Held {
			s += fmt.Sprintf("%s:%s%s ", l.Key, names[l.StartTS], pick(l.Shared, ",shared", ""))
		}
		for _, w := range locks.Waits {
			s += fmt.Sprintf("%s>%s:%s ", names[w.Txn], w.Key, names[w.Holder])
		}
		return s + pick(locks.More, "more", "end")
	}
	wantEqual(t, list(perkv.Range{}, 3), "a:holder m:holder,shared m:sharer,shared z:sharer waiter>z:sharer end")
	wantEqual(t, list(perkv.Range{}, 1), "a:holder waiter>z:sharer more")
	wantEqual(t, list(prefix("a"), 1), "a:holder end")
	wantErr(t, errOf(db.Locks(t.Context(), perkv.Range{}, 0)), nil, "limit")
	noErr(t, sharer.Rollback())
	noErr(t, receive(t, waiting))
	noErr(t, errors.Join(holder.Rollback(), waiter.Rollback()))
	wantEqual(t, list(perkv.Range{Start: []byte("a")}, 1), "end")
}
