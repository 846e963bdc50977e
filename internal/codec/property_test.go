package codec

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"os"
	"testing"

	"pgregory.net/rapid"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

// TestMain fixes the seed, unless -rapid.seed gives another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

var (
	// Few letters, so that keys share prefixes and resemble padding.
	anyKey = rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 0xf7, 0xff}), 0, 20)
	anyTS  = rapid.Map(rapid.Uint64(), func(n uint64) tso.Timestamp { return tso.Timestamp(n) })

	anyShort = rapid.OneOf(rapid.Just([]byte(nil)), anyKey, rapid.Just(make([]byte, MaxShortValue)))
	anyHint  = rapid.OneOf(rapid.Just(LastChange{}), rapid.Custom(func(t *rapid.T) LastChange {
		return LastChange{anyTS.Draw(t, "ts"), rapid.Uint64Min(1).Draw(t, "distance")}
	}))
)

func anyLock(kinds ...Kind) *rapid.Generator[Lock] {
	return rapid.Custom(func(t *rapid.T) Lock {
		number := func() uint64 { return rapid.Uint64().Draw(t, "number") }
		l := Lock{
			Kind: rapid.SampledFrom(kinds).Draw(t, "kind"), Primary: anyKey.Draw(t, "primary"), StartTS: anyTS.Draw(t, "start"),
			TTL: number(), Short: anyShort.Draw(t, "short"), ForUpdateTS: anyTS.Draw(t, "for update"), TxnSize: number(),
			MinCommitTS: anyTS.Draw(t, "min commit"), Async: rapid.Bool().Draw(t, "async"), LastChange: anyHint.Draw(t, "hint"),
			Source: number(), WithConflict: rapid.Bool().Draw(t, "conflict"), Generation: number(),
		}
		l.RollbackTS = append(l.RollbackTS, rapid.SliceOfN(anyTS, 0, 3).Draw(t, "rollbacks")...)
		if l.Async {
			l.Secondaries = append(l.Secondaries, rapid.SliceOfN(anyKey, 0, 3).Draw(t, "secondaries")...)
		}
		return l
	})
}

func TestKeysSortByKeyThenNewestFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		prefix := anyKey.Draw(t, "prefix")
		var keys, encoded [2][]byte
		var ts [2]tso.Timestamp
		for i := range keys {
			keys[i], ts[i] = append(bytes.Clone(prefix), anyKey.Draw(t, "rest")...), anyTS.Draw(t, "ts")
			encoded[i] = AppendTimestamp(AppendKey(nil, keys[i]), ts[i])
			n := KeySize(keys[i])
			key, err := DecodeKey(nil, encoded[i][:n])
			if got := DecodeTimestamp([TimestampSize]byte(encoded[i][n:])); err != nil || !bytes.Equal(key, keys[i]) || got != ts[i] {
				t.Fatalf("%x decodes as %x at %d, %v", encoded[i], key, got, err)
			}
		}
		if bytes.Compare(encoded[0], encoded[1]) != cmp.Or(bytes.Compare(keys[0], keys[1]), cmp.Compare(ts[1], ts[0])) {
			t.Fatalf("%x and %x are out of order", encoded[0], encoded[1])
		}
	})
}

func TestLockRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		one := exclusive(anyLock(KindPut, KindDelete, KindLock, KindPessimistic).Draw(t, "lock"))
		checkDecodes(t, one.Append(nil), one)
		set := LockEntry{
			Shared: true, ShrinkOnly: rapid.Bool().Draw(t, "shrink only"),
			Holders: rapid.SliceOfN(anyLock(KindLock, KindPessimistic), 1, 3).Draw(t, "holders"),
		}
		checkDecodes(t, set.Append(nil), set)
	})
}

func TestWriteRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := Write{
			Kind: rapid.SampledFrom([]Kind{KindPut, KindDelete, KindLock, KindRollback}).Draw(t, "kind"), StartTS: anyTS.Draw(t, "start"),
			Short: anyShort.Draw(t, "short"), Overlapped: rapid.Bool().Draw(t, "overlapped"), HasFence: rapid.Bool().Draw(t, "fenced"),
			LastChange: anyHint.Draw(t, "hint"), Source: rapid.Uint64().Draw(t, "source"),
		}
		if w.HasFence {
			w.Fence = anyTS.Draw(t, "fence")
		}
		checkDecodes(t, w.Append(nil), w)
	})
}

// fuzzRecord checks that any bytes are either corrupt, or a record that can be
// written again without loss.
func fuzzRecord[T any, P record[T]](f *testing.F, vectors map[string]T) {
	for text := range vectors {
		f.Add(unhex(text))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var r T
		if err := P(&r).Decode(b); err == nil {
			checkDecodes[T, P](t, P(&r).Append(nil), r)
		} else if !errors.Is(err, errs.ErrCorrupt) {
			t.Fatalf("got %v, want corruption", err)
		}
	})
}

func FuzzLock(f *testing.F)  { fuzzRecord(f, lockVectors) }
func FuzzWrite(f *testing.F) { fuzzRecord(f, writeVectors) }

func FuzzKey(f *testing.F) {
	for _, key := range []string{"", "key1", "abcdefgh"} {
		f.Add(AppendKey(nil, []byte(key)))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		key, err := DecodeKey(nil, b)
		if err == nil && !bytes.Equal(AppendKey(nil, key), b) || err != nil && !errors.Is(err, errs.ErrCorrupt) {
			t.Fatalf("decoded as %x, %v", key, err)
		}
	})
}
