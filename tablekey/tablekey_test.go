package tablekey

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestMain fixes the seed, unless -rapid.seed gives another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

func decimal(number string, precision, scale int) Datum {
	d, err := Decimal(number, precision, scale)
	if err != nil {
		panic(err)
	}
	return d
}

func keyOf(key, _ []byte) []byte { return key }

func TestKnownBytes(t *testing.T) {
	const table, index = "74 800000000000007b", "74 800000000000007b 5f69 8000000000000002"
	for _, c := range []struct {
		key        []byte
		hex, shown string
	}{
		{Row(123, 1), table + "5f72 8000000000000001", "table 123 row 1"},
		{Row(123, -1), table + "5f72 7fffffffffffffff", "table 123 row -1"},
		{ClusteredRow(123, Uint(5)), table + "5f72 04 0000000000000005", "table 123 row (5)"},
		{ClusteredRow(123, decimal("1", 2, 0)), table + "5f72 06020081 0000000000", "table 123 row (1)"},
		{keyOf(Index(123, 2, 1, String("ab"))), index + "016162000000000000f9 038000000000000001", `table 123 index 2 ("ab", 1)`},
		{keyOf(UniqueIndex(123, 2, 1, String("\x1b\xff"))), index + "011bff000000000000f9", `table 123 index 2 ("\x1b\xff")`},
		{keyOf(UniqueIndex(123, 2, 1, Null())), index + "00 038000000000000001", "table 123 index 2 (NULL, 1)"},
		{IndexPrefix(123, 2, Float(1), Float(-1), Float(math.Copysign(0, -1))), index + "05bff0000000000000 05400fffffffffffff 058000000000000000", "table 123 index 2 (1, -1, 0)"},
		{IndexPrefix(123, 2, Duration(time.Second), Max()), index + "07800000003b9aca00 fa", "table 123 index 2 (1s, MAX)"},
		{IndexPrefix(123, 2, decimal("1234567890.1234", 14, 4)), index + "060e04 810dfb38d204d2", "table 123 index 2 (1234567890.1234)"},
		{IndexPrefix(123, 2, decimal("-1234567890.1234", 14, 4)), index + "060e04 7ef204c72dfb2d", "table 123 index 2 (-1234567890.1234)"},
		{IndexPrefix(123, 2, decimal("-0.0", 2, 2)), index + "060202 80", "table 123 index 2 (0.00)"},
	} {
		k, err := Decode(c.key)
		if got := hex.EncodeToString(c.key); got != strings.ReplaceAll(c.hex, " ", "") || err != nil || k.String() != c.shown {
			t.Errorf("%s: got %s, shown as %v (%v)", c.shown, got, k, err)
		}
	}
	if _, value := UniqueIndex(1, 1, 258, Int(0)); hex.EncodeToString(value) != "0000000000000102" {
		t.Errorf("a unique entry has the value %x", value)
	}
}

// A pair is two datums of one column, and how their values compare.
type pair struct {
	a, b  Datum
	order int
}

// pairOf checks on the way that each datum gives back its value.
func pairOf[T any](values *rapid.Generator[T], datum func(T) Datum, compare func(a, b T) int) *rapid.Generator[pair] {
	return rapid.Custom(func(t *rapid.T) pair {
		a := values.Draw(t, "a")
		b := rapid.OneOf(values, rapid.Just(a)).Draw(t, "b")
		if got := datum(a).Value().(T); compare(got, a) != 0 {
			t.Fatalf("%v came back as %v", a, got)
		}
		switch rapid.IntRange(0, 9).Draw(t, "bound") {
		case 8:
			return pair{datum(a), Null(), 1}
		case 9:
			return pair{datum(a), Max(), -1}
		}
		return pair{datum(a), datum(b), compare(a, b)}
	})
}

var decimalPairs = rapid.Custom(func(t *rapid.T) pair {
	precision := rapid.IntRange(1, maxPrecision).Draw(t, "precision")
	scale := rapid.IntRange(0, min(precision, maxScale)).Draw(t, "scale")
	numbers := rapid.StringMatching(fmt.Sprintf(`-?0[0-9]{0,%d}\.[0-9]{0,%d}0`, precision-scale, scale))
	exact := func(s string) *big.Rat {
		r, _ := new(big.Rat).SetString(s)
		return r
	}
	return pairOf(numbers, func(s string) Datum { return decimal(s, precision, scale) },
		func(a, b string) int { return exact(a).Cmp(exact(b)) }).Draw(t, "decimals")
})

var pairs = rapid.OneOf(
	pairOf(rapid.Int64(), Int, cmp.Compare),
	pairOf(rapid.Uint64(), Uint, cmp.Compare),
	pairOf(rapid.Float64Range(math.Inf(-1), math.Inf(1)), Float, cmp.Compare),
	pairOf(rapid.Make[time.Duration](), Duration, cmp.Compare),
	pairOf(rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 0xff}), 0, 18), Bytes, bytes.Compare),
	decimalPairs,
)

func TestKeysSortAsTheirPartsAndDecode(t *testing.T) {
	ids := pairOf(rapid.Int64(), Int, cmp.Compare).Filter(func(p pair) bool { return p.b.flag == flagInt })
	id := func(d Datum) int64 { return d.Value().(int64) }
	rapid.Check(t, func(t *rapid.T) {
		table, index, row := ids.Draw(t, "table"), ids.Draw(t, "index"), ids.Draw(t, "row")
		var a, b []Datum
		order := 0
		for _, p := range rapid.SliceOfN(pairs, 1, 4).Draw(t, "columns") {
			a, b, order = append(a, p.a), append(b, p.b), cmp.Or(order, p.order)
		}
		check := func(keyA, keyB []byte, order int, want Key) {
			t.Helper()
			if got := bytes.Compare(keyA, keyB); got != order {
				t.Fatalf("%x and %x compare as %d, want %d", keyA, keyB, got, order)
			}
			if got, err := Decode(keyA); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("%x is %v (%v), want %v", keyA, got, err, want)
			}
		}
		check(Row(id(table.a), id(row.a)), Row(id(table.b), id(row.b)), cmp.Or(table.order, row.order), Key{KindRow, id(table.a), id(row.a), nil})
		check(ClusteredRow(1, a...), ClusteredRow(1, b...), order, Key{KindClusteredRow, 1, 0, a})
		check(keyOf(Index(1, id(index.a), id(row.a), a...)), keyOf(Index(1, id(index.b), id(row.b), b...)),
			cmp.Or(index.order, order, row.order), Key{KindIndex, 1, id(index.a), append(slices.Clip(a), row.a)})
		check(keyOf(UniqueIndex(1, 2, id(row.a), a...)), keyOf(UniqueIndex(1, 2, id(row.b), b...)), order, Key{KindIndex, 1, 2, a})

		for _, entry := range []func(table, index, rowID int64, columns ...Datum) (key, value []byte){Index, UniqueIndex} {
			key, value := entry(1, 2, id(row.a), b...)
			if got, err := IndexedRow(key, value); err != nil || got != id(row.a) || !bytes.HasPrefix(key, IndexPrefix(1, 2, b[0])) {
				t.Fatalf("%x=%x gives row %d (%v)", key, value, got, err)
			}
		}
		if !bytes.HasPrefix(ClusteredRow(1, a...), RowPrefix(1, a[0])) {
			t.Fatalf("%v is not under its first column", a)
		}
	})
}

func TestDamagedKeysAreRefusedOrShownSafely(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key := IndexPrefix(1, 2, pairs.Draw(t, "first").a, pairs.Draw(t, "second").a)
		for i := range key {
			changed := bytes.Clone(key)
			changed[i] = rapid.Byte().Draw(t, "byte")
			for _, damaged := range [][]byte{key[:i], changed} {
				k, err := Decode(damaged)
				if err != nil && !errors.Is(err, ErrMalformed) || strings.ContainsFunc(k.String(), func(r rune) bool { return !strconv.IsPrint(r) }) {
					t.Fatalf("%x gives %q and %v", damaged, k, err)
				}
				if err == nil && k.Kind == KindIndex && !bytes.Equal(IndexPrefix(k.Table, k.ID, k.Columns...), damaged) {
					t.Fatalf("%x was read as %v", damaged, k)
				}
			}
		}
	})
}

func TestRefusals(t *testing.T) {
	for _, key := range []string{"", "t", "user/1", "time_series/2024/05/01", string(RowPrefix(1)), string(IndexPrefix(1, 2)) + "\x06\x01\x00\x8a"} {
		if k, err := Decode([]byte(key)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%q gives %v and %v", key, k, err)
		}
	}
	for _, key := range [][]byte{Row(1, 1), IndexPrefix(1, 2), IndexPrefix(1, 2, String("a"))} {
		if id, err := IndexedRow(key, []byte("0")); !errors.Is(err, ErrMalformed) {
			t.Errorf("%x gives row %d and %v", key, id, err)
		}
	}
	for _, number := range []string{"", "-", ".", "1e2", "1.2.3", "--1", "100", "0.001"} {
		if d, err := Decimal(number, 4, 2); err == nil {
			t.Errorf("%q gives %v", number, d)
		}
	}
	for _, c := range [][2]int{{0, 0}, {66, 0}, {40, 31}, {2, 3}, {2, -1}} {
		if _, err := Decimal("0", c[0], c[1]); err == nil {
			t.Errorf("DECIMAL%v is accepted", c)
		}
	}
}
