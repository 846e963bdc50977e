package gc_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

// A history is a letter for each of 10, 20, 30...: Put, long Value, Delete, Lock,
// Rollback, or protected rollback (X). The safe point is 45.
func TestRule(t *testing.T) {
	cases := []struct{ history, writes, values, reads string }{
		{"P", "k@10", "", "10"},
		{"V", "k@10", "k@9", long},
		{"PPPP", "k@40", "", "40"},
		{"VVPP", "k@40", "", "40"},
		{"VVVVVV", "k@60 k@50 k@40", "k@59 k@49 k@39", long},
		{"PVLR", "k@20", "k@19", long},
		{"PLXL", "k@10", "", "10"},
		{"LRXL", "", "", absent},
		{"VPVD", "", "", absent},
		{"VDLX", "", "", absent},
		{"PDPL", "k@30", "", "30"},
		{"PPPDP", "k@50", "", absent},
		{"PPPPDLX", "k@70 k@60 k@50 k@40", "", "40"},
	}
	for _, c := range cases {
		t.Run(c.history, func(t *testing.T) {
			eachPath(t, func(r *rig) {
				for i, letter := range c.history {
					switch ts := tso.Timestamp(10 * (i + 1)); letter {
					case 'R', 'X':
						r.plant([]codec.Mod{record("k", ts, codec.NewRollback(ts, letter == 'X'))})
					default:
						r.commit(ts, map[rune]mvcc.Mutation{'P': put("k", fmt.Sprint(ts)), 'V': put("k", long), 'D': del("k"), 'L': touch("k")}[letter])
					}
				}
				r.collect(45)
				r.holds(codec.FamilyWrite, c.writes)
				r.holds(codec.FamilyDefault, c.values)
				r.reads("k", 45, c.reads)
			})
		})
	}
}

func TestLockAndRollbackAreNotTheValue(t *testing.T) {
	eachPath(t, func(r *rig) {
		r.commit(40, put("k", "v"))
		r.commit(50, touch("k"))
		r.must(r.Store.Rollback(r.Context(), keys("k"), 55))
		r.collect(60)
		r.reads("k", 70, "v")
		r.holds(codec.FamilyWrite, "k@40")
	})
}

func TestDeleteGoesLast(t *testing.T) {
	const versions = 9000
	eachPath(t, func(r *rig) {
		var mods []codec.Mod
		for ts := range tso.Timestamp(versions) {
			mods = append(mods, record("k", ts+2, codec.Write{Kind: codec.KindPut, StartTS: ts + 1, Short: []byte("v")}))
		}
		r.plant(mods)
		r.commit(versions+10, del("k"))
		batches := 0
		r.onBatch(func() {
			batches++
			r.reads("k", versions+30, absent)
		})
		r.collect(versions + 20)
		if r.holds(codec.FamilyWrite, ""); batches < 3 {
			r.Errorf("it took %d batches, so it never stopped half-way", batches)
		}
	})
}

// A replica may apply the rewrite of a record after collecting it and the Delete above it.
func TestFencedRecordStaysDead(t *testing.T) {
	eachPath(t, func(r *rig) {
		r.commit(100, put("k", long))
		r.commit(120, del("k"))
		r.must(r.Store.Cleanup(r.Context(), []byte("k"), 100, tso.Max))
		stored, err := r.Store.Inspect(r.Context(), []byte("k"))
		r.must(err)
		r.reads("k", 110, long)
		r.collect(130)
		r.holds(codec.FamilyWrite, "")
		r.plant([]codec.Mod{record("k", 100, stored.Writes[1].Write)})
		r.reads("k", 140, absent)
		if history, err := r.Store.History(r.Context(), []byte("k"), 140, 10, 1<<20); len(history) > 0 || err != nil {
			r.Errorf("history is %v and %v", history, err)
		}
		r.must(r.prewrite(141, mvcc.Mutation{Key: []byte("k"), Op: mvcc.OpCheckNotExists}))
		r.collect(150)
		r.holds(codec.FamilyWrite, "")
	})
}

func TestDeleteDuringARoundStays(t *testing.T) {
	eachPath(t, func(r *rig) {
		r.commit(90, put("k", long))
		r.commit(100, put("k", long))
		r.onBatch(func() {
			r.beforeBatch.Store(nil)
			r.commit(110, del("k"))
		})
		r.collect(105)
		r.reads("k", 105, long)
		r.reads("k", 110, absent)
		r.collect(120)
		r.reads("k", 120, absent)
		r.holds(codec.FamilyWrite, "")
		r.holds(codec.FamilyDefault, "")
	})
}

// halfCommit leaves b locked by a committed transaction, whose primary has been
// overwritten since.
func (r *rig) halfCommit() {
	r.commit(10, put("b", "old"))
	r.must(r.prewrite(20, put("a", "1"), put("b", long)))
	r.must(r.Store.Commit(r.Context(), keys("a"), 20, 30))
	r.commit(40, put("a", "2"))
}

func TestLocksAreResolvedFirst(t *testing.T) {
	eachPath(t, func(r *rig) {
		r.halfCommit()
		r.must(r.prewrite(45, put("c", long), put("d", long)))
		r.must(r.prewrite(100, put("e", "running")))
		r.collect(100)
		r.reads("b", 100, long)
		r.holds(codec.FamilyLock, "e@0")
		r.holds(codec.FamilyWrite, "a@40 b@30")
		r.holds(codec.FamilyDefault, "b@20")
	})
}

func TestHistoryShowsAnUnresolvedCommit(t *testing.T) {
	r := newRig(t, vfs.NewMem())
	r.halfCommit()
	r.must(r.prewrite(45, put("a", "running")))
	for _, c := range []struct {
		key  string
		ts   tso.Timestamp
		want string
	}{{"b", 50, "30:" + long + " 10:old "}, {"b", 29, "10:old "}, {"a", 50, "40:2 30:1 "}} {
		versions, err := r.Store.History(t.Context(), []byte(c.key), c.ts, 10, 1<<20)
		got := ""
		for _, v := range versions {
			got += fmt.Sprintf("%d:%s%s ", v.CommitTS, v.Short, v.Long)
		}
		if got != c.want || err != nil {
			t.Errorf("%s at %d: got %q and %v", c.key, c.ts, got, err)
		}
	}
}

// A slowJudge lets something happen in the middle of a read that has met a lock.
type slowJudge struct {
	store.Embedded
	meanwhile func()
}

func (j slowJudge) Judge(lock *codec.Lock, ts tso.Timestamp) (mvcc.Verdict, error) {
	j.meanwhile()
	return j.Embedded.Judge(lock, ts)
}

func TestCollectionDuringARead(t *testing.T) {
	for name, read := range map[string]func(store.Embedded, mvcc.Read) ([]byte, error){
		"get": func(s store.Embedded, read mvcc.Read) ([]byte, error) {
			value, err := s.Get(t.Context(), read, []byte("b"))
			return value.Data, err
		},
		"batch get": func(s store.Embedded, read mvcc.Read) ([]byte, error) {
			rows, _, err := s.BatchGet(t.Context(), read, keys("b"))
			return append(rows, mvcc.Row{})[0].Data, err
		},
		"scan": func(s store.Embedded, read mvcc.Read) ([]byte, error) {
			page, err := s.Scan(t.Context(), &mvcc.ScanRequest{Read: read, Span: span.Point([]byte("b")), Limit: 1})
			return append(page.Rows, mvcc.Row{})[0].Data, err
		},
	} {
		for _, ts := range []tso.Timestamp{25, 100} {
			r := newRig(t, vfs.NewMem())
			r.halfCommit()
			s := store.Embedded{Store: r.Store}
			got, err := read(s, mvcc.Read{TS: ts, Judge: slowJudge{s, sync.OnceFunc(func() { r.collect(100) })}})
			if ts < 100 && !errors.Is(err, errs.ErrSnapshotTooOld) || ts == 100 && (err != nil || string(got) != long) {
				t.Errorf("%s at %d: got %.10q and %v", name, ts, got, err)
			}
		}
	}
}

func TestLateWritesAreRefused(t *testing.T) {
	r := newRig(t, vfs.NewMem())
	r.commit(20, del("k"))
	r.must(r.Store.Rollback(t.Context(), keys("k"), 50))
	r.collect(50)
	if err := r.prewrite(10, put("k", "v")); !errors.Is(err, errs.ErrSnapshotTooOld) {
		t.Errorf("prewrite under a collected Delete: %v", err)
	}
	req := &store.CommitRequest{PrewriteRequest: *request(10, put("k", "v"))}
	if _, err := (store.Embedded{Store: r.Store}).CommitValidated(t.Context(), req); !errors.Is(err, errs.ErrSnapshotTooOld) {
		t.Errorf("commit under a collected Delete: %v", err)
	}
	if err := r.prewrite(50, put("k", "v")); !errors.Is(err, errs.ErrConflict) {
		t.Errorf("prewrite of a transaction rolled back at the safe point: %v", err)
	}
	r.collect(51)
	r.holds(codec.FamilyWrite, "")
}
