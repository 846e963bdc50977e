package perkv_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/perkv/perkv"
)

func (api) TestOwnBytes(t *testing.T) {
	scribble := func(b []byte) {
		for i := range b[:cap(b)] {
			b[:cap(b)][i] = '!'
		}
	}
	eachMode(t, func(t *testing.T, m mode) {
		for _, size := range []int{3, 300, flushSize + 1} {
			db, want := openDB(t), strings.Repeat("v", size)
			readAndScribble := func(tx *perkv.Txn, gets ...getter) {
				for range 2 {
					for _, get := range gets {
						key := []byte("a")
						value, err := get(key)
						noErr(t, err)
						wantEqual(t, string(value), want)
						scribble(key)
						scribble(value)
					}
					keys := [][]byte{[]byte("b"), []byte("a")}
					values, err := tx.BatchGet(keys)
					noErr(t, err)
					wantEqual(t, string(keys[0])+string(keys[1]), "ba")
					for _, value := range values {
						wantEqual(t, string(value), want)
						scribble(value)
					}
					seen, r := "", perkv.Range{Start: []byte("a"), End: []byte("c")}
					for p, err := range tx.Scan(r) {
						noErr(t, err)
						seen += string(p.Key)
						scribble(p.Key)
						wantEqual(t, string(p.Value), want)
						scribble(p.Value)
						r.End[0] = '!'
					}
					wantEqual(t, seen, "ab")
				}
			}
			tx := beginTxn(t, db, m.options()...)
			for key, write := range map[string]func(key, value []byte) error{"a": tx.Put, "b": tx.Insert} {
				key, value := []byte(key), []byte(want)
				noErr(t, write(key, value))
				scribble(key)
				scribble(value)
			}
			readAndScribble(tx, tx.Get, tx.GetForUpdate)
			noErr(t, tx.Commit())
			tx = beginTxn(t, db, m.options()...)
			readAndScribble(tx, tx.Get, tx.GetForShare, tx.GetForUpdate)
			noErr(t, tx.Commit())
			wantContents(t, db, "a="+want+" b="+want)
		}
	})
}

func (api) TestOwnWrites(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		db := openDB(t, "a=1", "c=1", "e=1")
		tx := beginTxn(t, db, m.options()...)
		noErr(t, putPairs(tx, "b=2", "c", "e=2", "d=2", "d", "f", "f=3"))
		wantValue(t, tx.Get, "c", absent)
		wantValue(t, tx.Get, "e", "2")
		values, err := tx.BatchGet(bytes.Fields([]byte("a b c d e e z a")))
		noErr(t, err)
		wantEqual(t, fmt.Sprintf("%s", values), "map[a:1 b:2 e:2]")
		wantScan(t, tx, perkv.Range{Reverse: true}, "f=3 e=2 b=2 a=1")
		noErr(t, tx.Commit())
		wantContents(t, db, "a=1 b=2 e=2 f=3")
	})
}

func (api) TestEmptyValueIsAValue(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		db := openDB(t)
		tx := beginTxn(t, db, m.options()...)
		noErr(t, errors.Join(tx.Put([]byte("a"), nil), tx.Put([]byte("b"), []byte{}), tx.Insert([]byte("c"), nil)))
		for range 2 {
			wantScan(t, tx, perkv.Range{}, "a= b= c=")
			values, err := tx.BatchGet(bytes.Fields([]byte("a b c d")))
			noErr(t, err)
			wantEqual(t, len(values), 3)
			wantValue(t, tx.Get, "a", "")
			wantValue(t, tx.GetForShare, "b", "")
			wantValue(t, tx.GetForUpdate, "c", "")
			wantErr(t, tx.Insert([]byte("c"), nil), perkv.ErrKeyExists)
			noErr(t, tx.Commit())
			tx = beginTxn(t, db, m.options()...)
		}
	})
}

func (api) TestLargestKeyAndValue(t *testing.T) {
	wantEqual(t, [2]int{perkv.MaxKeySize, perkv.MaxValueSize}, [2]int{7279, 8 << 20})
	key, value := strings.Repeat("\xff", perkv.MaxKeySize), strings.Repeat("v", perkv.MaxValueSize)
	for _, m := range modes[:2] {
		db := openDB(t)
		noErr(t, finish(beginTxn(t, db, m.options()...), key+"="+value, "\x00=0"))
		wantValue(t, beginTxn(t, db).Get, key, value)
		wantScan(t, beginTxn(t, db), perkv.Range{Reverse: true, KeysOnly: true}, key+"= \x00=")
	}
}

func (api) TestScanRanges(t *testing.T) {
	pairs := []string{"a=1", "a\x00=2", "ab=3", "a\xff=4", "a\xff\xff=5", "b=6", "\xff=7", "\xff\xff=8"}
	between := func(start, end string) perkv.Range { return perkv.Range{Start: []byte(start), End: []byte(end)} }
	buffered := beginTxn(t, openDB(t))
	noErr(t, putPairs(buffered, pairs...))
	for _, tx := range []*perkv.Txn{buffered, beginTxn(t, openDB(t, pairs...))} {
		for _, c := range []struct {
			r        perkv.Range
			from, to int
		}{
			{perkv.Range{}, 0, 8}, {between("", ""), 0, 8}, {perkv.Prefix(nil), 0, 8},
			{between("a", "ab"), 0, 2}, {between("a\x00", "b"), 1, 5}, {between("", "a"), 0, 0}, {between("b", ""), 5, 8},
			{between("b", "b"), 0, 0}, {between("b", "a"), 0, 0},
			{prefix("a"), 0, 5}, {prefix("a\xff"), 3, 5}, {prefix("\xff"), 6, 8}, {prefix("c"), 0, 0},
		} {
			want := slices.Clone(pairs[c.from:c.to])
			wantScan(t, tx, c.r, strings.Join(want, " "))
			slices.Reverse(want)
			c.r.Reverse = true
			wantScan(t, tx, c.r, strings.Join(want, " "))
			c.r.KeysOnly = true
			for p, err := range tx.Scan(c.r) {
				noErr(t, err)
				if p.Value != nil || !strings.HasPrefix(want[0], string(p.Key)+"=") {
					t.Fatalf("a keys-only scan gave %q, want the key of %q", p, want[0])
				}
				want = want[1:]
			}
			wantEqual(t, len(want), 0)
		}
	}
}

// numbered returns n pairs, in key order, whose keys start with p.
func numbered(p string, n int, value string) []string {
	pairs := make([]string, n)
	for i := range pairs {
		pairs[i] = fmt.Sprintf("%s%04d=%s", p, i, value)
	}
	return pairs
}

func (api) TestScanDependsOnlyOnWhatItConsumed(t *testing.T) {
	for _, c := range []struct {
		reverse  bool
		write    string
		conflict bool
	}{
		{false, "a=x", true}, {false, "c=x", true}, {false, "d", true}, {false, "d\x00=x", false}, {false, "f", false},
		{true, "z=x", true}, {true, "e=x", true}, {true, "d", true}, {true, "c=x", false}, {true, "b", false},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			db := openDB(t, "b=1", "d=1", "f=1")
			tx := beginTxn(t, db)
			for p, err := range tx.Scan(perkv.Range{Reverse: c.reverse}) {
				if noErr(t, err); string(p.Key) == "d" {
					break
				}
			}
			commitPairs(t, db, c.write)
			wantConflictIf(t, c.conflict, finish(tx, "out=1"))
		})
	}
}

func (api) TestScanDoesNotSeeWritesMadeDuringIt(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		const n = 150 // several pages
		db := openDB(t, numbered("k", n, "old")...)
		tx := beginTxn(t, db, m.options()...)
		noErr(t, putPairs(tx, numbered("k", n/2, "old")...))
		var seen []string
		for p, err := range tx.Scan(perkv.Range{}) {
			noErr(t, err)
			seen = append(seen, string(p.Key)+"="+string(p.Value))
			noErr(t, putPairs(tx, string(p.Key)+"+=new", fmt.Sprintf("k%04d", len(seen))))
		}
		wantEqual(t, strings.Join(seen, " "), strings.Join(numbered("k", n, "old"), " "))
		wantScan(t, tx, perkv.Range{End: []byte("k0002")}, "k0000=old k0000+=new k0001+=new")
	})
}

func (api) TestDeleteRange(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		db := openDB(t, append(numbered("k", 200, "v"), "j=1", "l=1")...)
		before, tx := beginTxn(t, db), beginTxn(t, db, m.options()...)
		noErr(t, putPairs(tx, "k-own=1"))
		noErr(t, tx.DeleteRange(prefix("k")))
		noErr(t, finish(tx, "k0007=back"))
		wantContents(t, db, "j=1 k0007=back l=1")
		wantValue(t, before.Get, "k0199", "v")

		tx = beginTxn(t, db, m.options()...)
		noErr(t, tx.DeleteRange(prefix("k")))
		commitPairs(t, db, "k-phantom=1")
		wantConflictIf(t, m.level == perkv.Serializable, tx.Commit())
	})
}

// Every sequence of up to three steps, on a key with and without a value.
func (api) TestInsertAfterEarlierSteps(t *testing.T) {
	steps := []string{"", "insert", "put", "delete", "get", "lock", "share", "flush"}
	eachMode(t, func(t *testing.T, m mode) {
		db := openDB(t)
		for i := range 2 * len(steps) * len(steps) * len(steps) {
			n := len(steps)
			sequence := []string{steps[i/2%n], steps[i/2/n%n], steps[i/2/n/n]}
			if !slices.Contains(sequence, "insert") || slices.Contains(sequence, "flush") && (m.locksWrites() || testing.Short()) {
				continue
			}
			t.Run(fmt.Sprint(i%2 == 1, sequence), func(t *testing.T) { testInsert(t, db, m, strconv.Itoa(i), i%2 == 1, sequence) })
		}
	})
}

func testInsert(t *testing.T, db *perkv.DB, m mode, key string, exists bool, sequence []string) {
	stored := absent
	if exists {
		stored = "stored"
		commitPairs(t, db, key+"="+stored)
	}
	tx := beginTxn(t, db, m.options()...)
	defer func() { noErr(t, tx.Rollback()) }()
	// An Insert that was wrongly let through dooms the transaction.
	value, doomed := stored, false
	for i, step := range sequence {
		var err error
		switch next := fmt.Sprint(step, i); step {
		case "insert":
			if err = tx.Insert([]byte(key), []byte(next)); err == nil {
				value, doomed = next, doomed || value != absent
			} else if value != absent && errors.Is(err, perkv.ErrKeyExists) {
				err = nil
			}
		case "put":
			value, err = next, putPairs(tx, key+"="+next)
		case "delete":
			value, err = absent, putPairs(tx, key)
		case "flush":
			err = tx.Put([]byte("padding"), make([]byte, flushSize+1))
		case "get", "lock", "share":
			var got string
			if got, err = readKey(map[string]getter{"get": tx.Get, "lock": tx.GetForUpdate, "share": tx.GetForShare}[step], key); err == nil {
				wantEqual(t, got, value)
			}
		}
		if !doomed {
			noErr(t, err)
		}
	}
	if err := tx.Commit(); doomed {
		value = stored
		exists, ok := errors.AsType[*perkv.KeyExistsError](err)
		if !ok || string(exists.Key) != key {
			t.Fatalf("got %v, want a KeyExistsError", err)
		}
	} else {
		noErr(t, err)
	}
	wantValue(t, beginTxn(t, db).Get, key, value)
}

func (api) TestOneOfManyInsertsWins(t *testing.T) {
	eachMode(t, func(t *testing.T, m mode) {
		db, winners := openDB(t), make(chan int, 8)
		together(t, cap(winners), func(i int) error {
			err := db.Update(t.Context(), func(tx *perkv.Txn) error { return tx.Insert([]byte("k"), []byte(strconv.Itoa(i))) }, m.options()...)
			if err == nil {
				winners <- i
			} else if !errors.Is(err, perkv.ErrKeyExists) {
				return err
			}
			return nil
		})
		wantEqual(t, len(winners), 1)
		wantContents(t, db, fmt.Sprint("k=", <-winners))
	})
}

func (api) TestCommitIsSeenByWhatBeginsAfterIt(t *testing.T) {
	db := openDB(t)
	together(t, len(modes), func(i int) error {
		key := strconv.Itoa(i)
		for n := range 100 {
			tx, err := db.Begin(t.Context(), modes[i].options()...)
			if err == nil {
				err = finish(tx, key+"="+strconv.Itoa(n))
			}
			if err != nil {
				return err
			}
			if err := db.View(t.Context(), func(next *perkv.Txn) error {
				got, err := readNumber(next.Get, []byte(key))
				if err == nil && (got != n || tx.StartTS() >= tx.CommitTS() || tx.CommitTS() > next.StartTS()) {
					err = fmt.Errorf("wrote %d from %d to %d, and read %d at %d", n, tx.StartTS(), tx.CommitTS(), got, next.StartTS())
				}
				return err
			}); err != nil {
				return err
			}
		}
		return nil
	})
}

func (api) TestCommitTSIsZeroWithoutACommit(t *testing.T) {
	db := openDB(t, "k=1")
	reader, undone, loser := beginTxn(t, db), beginTxn(t, db), beginTxn(t, db)
	wantValue(t, reader.Get, "k", "1")
	noErr(t, errors.Join(reader.Commit(), putPairs(undone, "k=2"), undone.Rollback(), putPairs(loser, "k=3")))
	winner := beginTxn(t, db)
	noErr(t, finish(winner, "k=4"))
	conflict, ok := errors.AsType[*perkv.ConflictError](loser.Commit())
	if !ok {
		t.Fatal("want a ConflictError")
	}
	wantEqual(t, string(conflict.Key), "k")
	wantEqual(t, [3]perkv.Timestamp{conflict.StartTS, conflict.OtherStartTS, conflict.OtherCommitTS},
		[3]perkv.Timestamp{loser.StartTS(), winner.StartTS(), winner.CommitTS()})
	wantEqual(t, reader.CommitTS()|undone.CommitTS()|loser.CommitTS(), 0)
}

func (api) TestAsOf(t *testing.T) {
	db := openDB(t)
	first, second := commitPairs(t, db, "a=1", "b=1"), commitPairs(t, db, "a=2", "b")
	commitPairs(t, db, "a=3")
	for ts, want := range map[perkv.Timestamp]string{first - 1: "", first: "a=1 b=1", second - 1: "a=1 b=1", second: "a=2"} {
		wantContents(t, db, want, perkv.AsOf(ts))
	}
	eachMode(t, func(t *testing.T, m mode) {
		tx := beginTxn(t, db, append(m.options(), perkv.AsOf(first))...)
		wantEqual(t, tx.StartTS(), first)
		wantValue(t, tx.Get, "a", "1")
		wantErr(t, putPairs(tx, "a=4"), perkv.ErrReadOnly)
		noErr(t, tx.Commit())
	})
	wantErr(t, errOf(db.Begin(t.Context(), perkv.AsOf(perkv.TimestampAt(time.Now().Add(time.Hour))))), nil, "future")
	wantErr(t, errOf(db.Begin(t.Context(), perkv.AsOf(0))), perkv.ErrSnapshotTooOld)
}

func TestTimestampKeepsWallTime(t *testing.T) {
	at := time.Date(2030, 1, 2, 3, 4, 5, 678_900_000, time.UTC)
	wantEqual(t, perkv.TimestampAt(at).Time().UTC(), at.Truncate(time.Millisecond))
}
