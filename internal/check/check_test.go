package check

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

// Erasing takes several writes, and a check may come between any two.
func TestEveryStepOfAnEraseIsSound(t *testing.T) {
	e, err := engine.Open(engine.Config{Dir: "db", FS: vfs.NewMem(), Memory: 32 << 20})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	var mods []codec.Mod
	for i := range 2500 {
		key, record := fmt.Append(nil, i), codec.Write{Kind: codec.KindPut, StartTS: 10}
		lock := codec.Lock{Kind: codec.KindPut, Primary: key, StartTS: 30}
		mods = append(mods,
			codec.Mod{Family: codec.FamilyWrite, Key: key, TS: 20, Value: record.Append(nil)}, codec.Mod{Family: codec.FamilyDefault, Key: key, TS: 10},
			codec.Mod{Family: codec.FamilyLock, Key: key, Value: lock.Append(nil)}, codec.Mod{Family: codec.FamilyDefault, Key: key, TS: 30})
	}
	if err := e.Write(mods); err != nil {
		t.Fatal(err)
	}
	steps, last := 0, Report{}
	s, err := store.Open(store.Config{
		Engine: e, Oracle: tso.NewOracle(0, func(tso.Timestamp) error { return nil }, time.Now), Memory: 1 << 20, LockMemory: 1 << 20,
		NewLog: func(e *engine.Engine, apply store.Apply) store.Log {
			return store.NewLocalLog(e, func(lists [][]codec.Mod) {
				apply(lists)
				steps++
				if err := Run(t.Context(), e, []span.Span{{}}, func(r Report) bool {
					last = r
					return len(r.Problems) == 0
				}); err != nil || len(last.Problems) > 0 {
					t.Errorf("after write %d: %d problems, and error %v", steps, len(last.Problems), err)
				}
			})
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(s.Erase(t.Context(), span.Span{}), s.Close()); err != nil || steps < 3 || last.Keys > 0 {
		t.Errorf("%d writes left %d keys, with error %v", steps, last.Keys, err)
	}
}
