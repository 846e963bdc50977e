package perkv_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/tso"
)

func checkAll(t *testing.T, db *perkv.DB, ranges ...perkv.Range) (total perkv.CheckReport) {
	t.Helper()
	for r, err := range db.Check(t.Context(), ranges...) {
		noErr(t, err)
		total = perkv.CheckReport{
			Files: total.Files + r.Files, FileBytes: total.FileBytes + r.FileBytes, Keys: total.Keys + r.Keys, Locks: total.Locks + r.Locks,
			Writes: total.Writes + r.Writes, Values: total.Values + r.Values, Problems: append(total.Problems, r.Problems...),
		}
	}
	return total
}

func (api) TestCheckCounts(t *testing.T) {
	db := openDB(t, "a=1")
	commitPairs(t, db, "a="+strings.Repeat("v", 256))
	commitPairs(t, db, "b=")
	commitPairs(t, db, "c")
	for want, ranges := range map[string][]perkv.Range{
		"3 4 1 []": nil,
		"2 3 1 []": {prefix("c"), prefix("a"), {End: []byte("b")}},
		"0 0 0 []": {{Start: []byte("b"), End: []byte("a")}},
	} {
		r := checkAll(t, db, ranges...)
		wantEqual(t, fmt.Sprint(r.Keys, r.Writes, r.Values, r.Problems), want)
	}
	for _, err := range db.Check(t.Context()) {
		noErr(t, err)
		break // it must stop when told to
	}
	noErr(t, db.Close())
	var failure error
	for _, failure = range db.Check(t.Context()) { //nolint:revive // the last one is wanted
	}
	wantErr(t, failure, perkv.ErrClosed)
}

func plantedDir(t *testing.T, mods ...codec.Mod) string {
	t.Helper()
	dir := t.TempDir()
	e, err := engine.Open(engine.Config{Dir: dir, Memory: 64 << 20})
	noErr(t, err)
	noErr(t, errors.Join(e.Write(mods), e.Close()))
	return dir
}

func plantedWrite(key string, commitTS tso.Timestamp, w codec.Write) codec.Mod {
	return codec.Mod{Family: codec.FamilyWrite, Key: []byte(key), TS: commitTS, Value: w.Append(nil)}
}

func TestCheckNamesEachBadKey(t *testing.T) {
	put := func(key string, startTS, commitTS tso.Timestamp) codec.Mod {
		return plantedWrite(key, commitTS, codec.Write{Kind: codec.KindPut, StartTS: startTS})
	}
	value := func(key string, startTS tso.Timestamp) codec.Mod {
		return codec.Mod{Family: codec.FamilyDefault, Key: []byte(key), TS: startTS, Value: make([]byte, 256)}
	}
	lock := func(key string, kind codec.Kind, startTS tso.Timestamp) codec.Mod {
		return codec.Mod{Family: codec.FamilyLock, Key: []byte(key), Value: (&codec.Lock{Kind: kind, Primary: []byte(key), StartTS: startTS}).Append(nil)}
	}
	dir := plantedDir(t,
		put("fine", 20, 30), put("fine", 10, 40), lock("fine", codec.KindPut, 50), value("fine", 10), value("fine", 20), value("fine", 50),
		plantedWrite("fine/fenced", 20, codec.Write{Kind: codec.KindPut, StartTS: 10, Overlapped: true, HasFence: true, Fence: 30}),
		put("fine/late lock", 10, 20), value("fine/late lock", 10), lock("fine/late lock", codec.KindPessimistic, 10),
		put("backwards", 20, 10), value("backwards", 20),
		put("both", 10, 20), value("both", 10), lock("both", codec.KindPut, 10),
		codec.Mod{Family: codec.FamilyLock, Key: []byte("garbled lock"), Value: []byte("?")},
		codec.Mod{Family: codec.FamilyWrite, Key: []byte("garbled write"), TS: 20, Value: []byte("?")}, value("garbled write", 10),
		put("missing", 10, 20), put("missing", 30, 40), value("missing", 30),
		lock("missing in lock", codec.KindPut, 10),
		value("orphan", 10),
		plantedWrite("rolled back", 10, codec.NewRollback(10, false)), value("rolled back", 10),
		plantedWrite("stray rollback", 20, codec.NewRollback(10, false)),
	)
	var got []string
	for _, p := range checkAll(t, openDir(t, dir, &perkv.Options{ReadOnly: true})).Problems {
		what, _, _ := strings.Cut(p.What, ":")
		got = append(got, fmt.Sprintf("%s: %s", p.Key, what))
	}
	want := `backwards: transaction 20 committed at 10, which is not after it started
both: transaction 10 has both locked it and committed it
garbled lock: its lock does not decode
garbled write: its write record at 20 does not decode
missing: the value that transaction 10 committed at 20 is missing
missing in lock: the value in the lock of transaction 10 is missing
orphan: no lock or write record refers to its value from transaction 10
rolled back: no lock or write record refers to its value from transaction 10
stray rollback: the rollback of transaction 10 lies at 20`
	if got := strings.Join(got, "\n"); got != want {
		t.Errorf("found\n%s", got)
	}
}

func TestCheckNamesThousandsOfBadKeys(t *testing.T) {
	var mods []codec.Mod
	for i := range 2000 {
		mods = append(mods, plantedWrite(fmt.Sprintf("%04d", i), 20, codec.Write{Kind: codec.KindPut, StartTS: 10}))
	}
	report := checkAll(t, openDir(t, plantedDir(t, mods...), &perkv.Options{ReadOnly: true}))
	wantEqual(t, len(report.Problems), len(mods))
	for i, p := range report.Problems {
		wantEqual(t, string(p.Key), string(mods[i].Key))
	}
}

// The check must not be fooled by the cache, nor stop at the damage.
func TestCheckFindsDamagedFile(t *testing.T) {
	dir := closedDir(t)
	for _, key := range []string{"a", "m", "z"} { // a table for each
		db := openDir(t, dir, nil)
		commitPairs(t, db, key+"=the value of "+key)
		noErr(t, db.Close())
	}
	plant(t, dir, plantedWrite("zz", 20, codec.Write{Kind: codec.KindPut, StartTS: 10}))
	warm := openDir(t, dir, &perkv.Options{ReadOnly: true})
	wantEqual(t, len(checkAll(t, warm).Problems), 1)
	var damaged string
	for _, name := range filesOfKind(t, vfs.Default, dir, ".sst") {
		data, err := os.ReadFile(filepath.Join(dir, name))
		noErr(t, err)
		if changed := strings.Replace(string(data), "value of m", "VALUE of m", 1); changed != string(data) {
			damaged = name
			noErr(t, os.WriteFile(filepath.Join(dir, name), []byte(changed), 0o600))
		}
	}
	wantEqual(t, checkAll(t, warm).Problems[0].File, damaged)
	noErr(t, warm.Close())

	problems := checkAll(t, openDir(t, dir, &perkv.Options{ReadOnly: true})).Problems
	if len(problems) != 3 || problems[0].File != damaged || !strings.Contains(problems[1].What, `up to "m\x00" cannot all be read`) || string(problems[2].Key) != "zz" {
		t.Errorf("found %q", problems)
	}
	for _, p := range problems {
		if strings.Contains(p.What, "\n") {
			t.Errorf("a problem has several lines: %q", p.What)
		}
	}
}

func TestCheckBesideWritesAndGC(t *testing.T) {
	db := openDir(t, "", &perkv.Options{InMemory: true, MemoryLimit: smallMemory, Retention: time.Nanosecond})
	var done atomic.Bool
	churn := spawn(func() (err error) {
		defer done.Store(true)
		for i := 0; i < rounds(12) && err == nil; i++ {
			err = db.Update(t.Context(), func(tx *perkv.Txn) error {
				// In turn: in one phase, flushed, flushed and rolled back, and deleted.
				if err := putPairs(tx, bulkPairs([]int{50, 900, 900, 0}[i%4])...); err != nil || i%4 < 2 {
					return err
				}
				return pick(i%4 == 2, errOwn, tx.DeleteRange(prefix("k00")))
			})
			if err == nil || errors.Is(err, errOwn) {
				err = db.GC(t.Context())
			}
		}
		return err
	})
	for last := false; !last; {
		last = done.Load()
		wantEqual(t, fmt.Sprintf("%q", checkAll(t, db).Problems), "[]")
	}
	noErr(t, receive(t, churn))
}
