package engine

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

type entry struct {
	key   string
	ts    tso.Timestamp
	value string
}

// Keys have more versions than a cursor steps over, spread over tables and memtable.
func TestReadsAgainstModel(t *testing.T) {
	rng, e := newRand(), open(t, struct{ vfs.FS }{vfs.NewMem()}) // wrapped, to get the tables of a real disk
	defer e.Close()
	const maxTS = 5 * maxSteps
	model := map[entry]string{}
	for round := range 8 {
		var mods []codec.Mod
		for range 30 {
			key := randomKey(rng)
			for range 1 + rng.IntN(2)*rng.IntN(maxTS) {
				m := codec.Mod{Family: codec.FamilyWrite, Key: key, TS: 1 + tso.Timestamp(rng.IntN(maxTS)), Delete: rng.IntN(4) == 0}
				if at := (entry{key: string(key), ts: m.TS}); m.Delete {
					delete(model, at)
				} else {
					m.Value = noise(rng, rng.IntN(40))
					model[at] = string(m.Value)
				}
				mods = append(mods, m)
			}
			mods = append(mods, codec.Mod{Family: codec.FamilyDefault, Key: key, TS: 1}, codec.Mod{Family: codec.FamilyLock, Key: key})
		}
		noErr(t, e.Write(mods[:len(mods)/2], mods[len(mods)/2:]))
		if round%2 == 1 {
			noErr(t, e.db.Flush())
		}
		all := slices.SortedFunc(maps.Keys(model), func(a, b entry) int { return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(b.ts, a.ts)) })
		for i := range all {
			all[i].value = model[all[i]]
		}
		snap := e.Snapshot()
		for range 100 {
			in := span.Span{Start: randomKey(rng), End: randomKey(rng)}
			in.Start, in.End = in.Start[:len(in.Start)*rng.IntN(2)], in.End[:len(in.End)*rng.IntN(2)]
			ts := tso.Timestamp(rng.IntN(maxTS + 2))
			checkWalks(t, &snap, all, in, ts, 1+rng.IntN(len(all))>>rng.IntN(6))
			checkSeek(t, &snap, all, randomKey(rng), ts)
		}
		snap.Release()
	}
}

func checkWalks(t *testing.T, snap *Snapshot, all []entry, in span.Span, ts tso.Timestamp, limit int) {
	t.Helper()
	var entries, newest []entry
	for _, e := range all {
		if in.Contains([]byte(e.key)) {
			if entries = append(entries, e); e.ts <= ts && (newest == nil || newest[len(newest)-1].key != e.key) {
				newest = append(newest, e)
			}
		}
	}
	for _, reverse := range []bool{false, true} {
		var got []entry
		visit := func(key []byte, ts tso.Timestamp, value []byte) bool {
			got = append(got, entry{string(key), ts, string(value)})
			return len(got) < limit
		}
		check := func(name string, want []entry, err error) {
			t.Helper()
			if want = want[:min(limit, len(want))]; err != nil || !slices.Equal(got, want) {
				t.Fatalf("%s of %x at %d, reverse %v: %v\ngot  %x\nwant %x", name, in, ts, reverse, err, got, want)
			}
			got = nil
		}
		_, err := snap.Newest(in, reverse, ts, visit)
		check("Newest", newest, err)
		check("Entries", entries, snap.Entries(codec.FamilyWrite, in, reverse, visit))
		slices.Reverse(entries)
		slices.Reverse(newest)
	}
}

func checkSeek(t *testing.T, snap *Snapshot, all []entry, key []byte, ts tso.Timestamp) {
	t.Helper()
	i := slices.IndexFunc(all, func(e entry) bool { return e.key == string(key) && e.ts <= ts })
	at, value, found, err := snap.Seek(codec.FamilyWrite, key, ts)
	if err != nil || found != (i >= 0) || found && all[i] != (entry{string(key), at, string(value)}) {
		t.Fatalf("Seek of %x at %d gave %x at %d, %v, %v", key, ts, value, at, found, err)
	}
	if _, exact, err := snap.Get(codec.FamilyWrite, key, ts); err != nil || exact != (found && at == ts) {
		t.Fatalf("Get of %x at %d gave %v, %v", key, ts, exact, err)
	}
}

func TestSnapshotHoldsStillUntilReleased(t *testing.T) {
	e := open(t, struct{ vfs.FS }{vfs.NewMem()}) // wrapped, to get the tables of a real disk
	snap := e.Snapshot()
	want := func(value string) {
		t.Helper()
		_, point, _, err := snap.Seek(codec.FamilyWrite, []byte("k"), tso.Max)
		noErr(t, err)
		got := [][]byte{bytes.Clone(point)}
		_, err = snap.Newest(span.Span{}, false, tso.Max, func(_ []byte, _ tso.Timestamp, value []byte) bool {
			got = append(got, bytes.Clone(value))
			return true
		})
		noErr(t, err)
		if string(bytes.Join(got, nil)) != value+value {
			t.Fatalf("read %q, want %q twice", got, value)
		}
	}
	noErr(t, e.Write(version("k", 1, []byte("old"))))
	want("old")
	noErr(t, e.Write(version("k", 2, []byte("new"))))
	want("old")
	snap.Release()
	want("new")
	snap.Release()

	noErr(t, e.Close())
	_, _, readErr := snap.Get(codec.FamilyWrite, []byte("k"), 1)
	if writeErr := e.Write(version("k", 3, nil)); !errors.Is(readErr, errs.ErrClosed) || !errors.Is(writeErr, errs.ErrClosed) {
		t.Fatalf("after Close a read gave %v and a write %v", readErr, writeErr)
	}
}
