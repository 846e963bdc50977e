package codec

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func exclusive(l Lock) LockEntry { return LockEntry{Holders: []Lock{l}} }

// The vectors are TiKV's bytes. Changing one changes the format on disk.
var lockVectors = map[string]LockEntry{
	"50 04706b 64 b817 76026869 740000000000000002 630000000000000065": exclusive(Lock{
		Kind: KindPut, Primary: []byte("pk"), StartTS: 100, TTL: 3000, Short: []byte("hi"), TxnSize: 2, MinCommitTS: 101,
	}),
	"50 0261 64 b817 7600 66000000000000006e 630000000000000079 61020262046364 72010000000000000082": exclusive(Lock{
		Kind: KindPut, Primary: []byte("a"), StartTS: 100, TTL: 3000, Short: []byte{}, ForUpdateTS: 110, MinCommitTS: 121,
		Async: true, Secondaries: [][]byte{[]byte("b"), []byte("cd")}, RollbackTS: []tso.Timestamp{130},
	}),
	"53 04706b ac02 a09c01 660000000000000136 6c000000000000013601 46": exclusive(Lock{
		Kind: KindPessimistic, Primary: []byte("pk"), StartTS: 300, TTL: 20000, ForUpdateTS: 310,
		LastChange: LastChange{310, 1}, WithConflict: true,
	}),
	"44 0261 01 00 6100 7305 670000000000000007": exclusive(Lock{
		Kind: KindDelete, Primary: []byte("a"), StartTS: 1, Async: true, Source: 5, Generation: 7,
	}),
	"48 6901 6801 20 5304706b64b817660000000000000064": {Shared: true, ShrinkOnly: true, Holders: []Lock{
		{Kind: KindPessimistic, Primary: []byte("pk"), StartTS: 100, TTL: 3000, ForUpdateTS: 100},
	}},
}

var writeVectors = map[string]Write{
	"50 64 76026869":                    {Kind: KindPut, StartTS: 100, Short: []byte("hi")},
	"52 ac02 760170":                    NewRollback(300, true),
	"50 5a 52 460000000000000078":       {Kind: KindPut, StartTS: 90, Overlapped: true, HasFence: true, Fence: 120},
	"44 5a 52 460000000000000000":       {Kind: KindDelete, StartTS: 90, Overlapped: true, HasFence: true},
	"4c ac02 6c000000000000007809 5301": {Kind: KindLock, StartTS: 300, LastChange: LastChange{120, 9}, Source: 1},
	"4c 01 6c000000000000000001":        {Kind: KindLock, StartTS: 1, LastChange: NoValue},
}

func TestKeyVectors(t *testing.T) {
	ts := tso.At(time.UnixMilli(1700000000000)) + 5
	for want, got := range map[string][]byte{
		"6b65793100000000fb fffffffffffffffc":   AppendTimestamp(AppendKey(nil, []byte("key1")), 3),
		"0000000000000000f7":                    AppendKey(nil, nil),
		"6162636465666768ff 0000000000000000f7": AppendKey(nil, []byte("abcdefgh")),
		"f9d0c06a5ffffffa":                      AppendTimestamp(nil, ts),
		"52 85808080daf2cf9706":                 new(NewRollback(ts, false)).Append(nil),
		"7480000000000000ff 7b5f728000000000ff 0000010000000000fa fffffffffffffff5": AppendTimestamp(
			AppendKey(nil, unhex("74 800000000000007b 5f72 8000000000000001")), 10),
		"6162000000000000f9": AppendKey(nil, []byte("ab")),
	} {
		if !bytes.Equal(got, unhex(want)) {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}

func TestLongestKeyFillsEightKiB(t *testing.T) {
	if fits, next := KeySize(make([]byte, MaxKeySize)), KeySize(make([]byte, MaxKeySize+1)); fits > 8<<10 || next <= 8<<10 {
		t.Errorf("the longest key takes %d bytes, and the next %d", fits, next)
	}
}

// A record is a pointer to a type that this package encodes.
type record[T any] interface {
	*T
	Append([]byte) []byte
	Decode([]byte) error
}

type fataler interface{ Fatalf(string, ...any) }

func checkDecodes[T any, P record[T]](t fataler, b []byte, want T) {
	var got T
	if err := P(&got).Decode(b); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%x: got %+v, %v; want %+v", b, got, err, want)
	}
}

func checkVectors[T any, P record[T]](t *testing.T, vectors map[string]T) {
	for text, want := range vectors {
		b := unhex(text)
		if got := P(&want).Append(nil); !bytes.Equal(got, b) {
			t.Errorf("%+v: got %x, want %s", want, got, text)
		}
		checkDecodes[T, P](t, b, want)
		// An unknown tag ends the record, even if a known one follows it.
		checkDecodes[T, P](t, append(b, "Tv\xff"...), want)
		for n := range b {
			// A cut between fields leaves a good record, but never an invented one.
			var cut T
			if err := P(&cut).Decode(b[:n]); err != nil && !errors.Is(err, errs.ErrCorrupt) {
				t.Errorf("%x: got %v, want corruption", b[:n], err)
			} else if err == nil && !bytes.Equal(bytes.TrimRight(P(&cut).Append(nil), "\x00"), bytes.TrimRight(b[:n], "\x00")) {
				t.Errorf("%x: decoded as %+v", b[:n], cut)
			}
		}
	}
}

func TestLockVectors(t *testing.T)  { checkVectors(t, lockVectors) }
func TestWriteVectors(t *testing.T) { checkVectors(t, writeVectors) }

func TestLockWithoutTTL(t *testing.T) {
	checkDecodes(t, unhex("4c 0261 64"), exclusive(Lock{Kind: KindLock, Primary: []byte("a"), StartTS: 100}))
}

func TestDamageIsCorruption(t *testing.T) {
	huge := hex.EncodeToString(binary.AppendUvarint(nil, 1<<62))
	key := func(b []byte) error { _, err := DecodeKey(nil, b); return err }
	lock, write := new(LockEntry).Decode, new(Write).Decode
	for name, c := range map[string]struct {
		decode func([]byte) error
		bytes  string
	}{
		"empty key":                {key, ""},
		"short group":              {key, "6100000000000000"},
		"no last group":            {key, "6162636465666768ff"},
		"padding beyond a group":   {key, "0000000000000000f6"},
		"padding that is not zero": {key, "6100000000000001f8"},
		"bytes after the key":      {key, "6100000000000000f8 00"},
		"empty lock":               {lock, ""},
		"lock of kind rollback":    {lock, "52 0261 64 00"},
		"negative length":          {lock, "50 0361 64 00"},
		"huge primary":             {lock, "50" + huge},
		"huge list of secondaries": {lock, "50 0261 64 00 61" + huge},
		"short list of rollbacks":  {lock, "50 0261 64 00 7202 0000000000000001"},
		"set without holders":      {lock, "48 6800"},
		"unknown set flag":         {lock, "48 6902 6801 0a 5302616400"},
		"holder that writes":       {lock, "48 6801 0a 5002616400"},
		"set within a set":         {lock, "48 6801 12 48 6801 0a 5302616400"},
		"empty write":              {write, ""},
		"write of kind pessimist":  {write, "53 64"},
		"overlong varint":          {write, "50 ffffffffffffffffffff01"},
		"value past the end":       {write, "50 64 760361"},
		"value without a length":   {write, "50 64 76"},
	} {
		if err := c.decode(unhex(c.bytes)); !errors.Is(err, errs.ErrCorrupt) {
			t.Errorf("%s: got %v, want corruption", name, err)
		}
	}
}

func TestExpiryDoesNotOverflow(t *testing.T) {
	at := func(ms int64) tso.Timestamp { return tso.At(time.UnixMilli(ms)) }
	for _, c := range []struct {
		ttl  uint64
		now  tso.Timestamp
		want bool
	}{{5, at(16) - 1, false}, {5, at(16), true}, {0, at(9), false}, {1<<64 - 1, at(20), false}, {5, tso.Max, true}} {
		if got := (&Lock{StartTS: at(10) + 7, TTL: c.ttl}).Expired(c.now); got != c.want {
			t.Errorf("TTL %d at %d: expired is %t", c.ttl, c.now, got)
		}
	}
}

// Entries are shared between goroutines.
func TestChangingASetCopiesIt(t *testing.T) {
	holder := func(startTS tso.Timestamp, ttl uint64) *Lock {
		return &Lock{Kind: KindLock, StartTS: startTS, TTL: ttl}
	}
	set := (*LockEntry)(nil).WithShared(holder(1, 0)).WithShared(holder(2, 0))
	before := set.Append(nil)
	replaced, less := set.WithShared(holder(1, 9)), set.Without(1)
	if len(replaced.Holders) != 2 || replaced.HeldBy(1).TTL != 9 || less.HeldBy(1) != nil || less.Without(2) != nil {
		t.Errorf("replaced: %+v; without the first holder: %+v", replaced, less)
	}
	if !bytes.Equal(set.Append(nil), before) {
		t.Errorf("the original became %+v", set)
	}
}
