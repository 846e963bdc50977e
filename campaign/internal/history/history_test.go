package history

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// parseLists reads a transaction from each line: its level or outcome, when it ran,
// and its operations. "x=0,1" reads list x, "x=0,1+" also appends, and "!" marks a lock.
func parseLists(t *testing.T, text string) (txns []ListTxn) {
	for line := range strings.Lines(strings.TrimSpace(text)) {
		words := strings.Fields(line)
		txn := ListTxn{Snapshot: words[0] == "snapshot"}
		txn.Outcome = map[string]Outcome{"ok": Committed, "snapshot": Committed, "failed": Failed, "unknown": Unknown}[words[0]]
		if _, err := fmt.Sscanf(words[1], "%d-%d", &txn.Began, &txn.Ended); err != nil {
			t.Fatal(err)
		}
		for _, word := range words[2:] {
			op := ListOp{Key: int32(word[0]), Append: strings.Contains(word, "+"), Locked: strings.Contains(word, "!")}
			for _, element := range strings.FieldsFunc(word[2:], func(r rune) bool { return strings.ContainsRune(",+!", r) }) {
				id, err := strconv.Atoi(element)
				if err != nil {
					t.Fatal(err)
				}
				op.Saw = append(op.Saw, TxnID(id))
			}
			txn.Ops = append(txn.Ops, op)
		}
		txns = append(txns, txn)
	}
	return txns
}

func TestLists(t *testing.T) {
	const valid, cycle = "", "dependency cycle"
	for name, c := range map[string]struct{ want, history string }{
		"serial": {valid, `
			ok 0-1 x=+ x=0 y=
			ok 2-3 x=0+ y=+
			ok 4-5 x=0,1 y=1`},
		"write cycle": {cycle, `
			unknown 0-9 x=+ y=+
			unknown 0-9 x=+ y=+
			ok 10-11 x=0,1 y=1,0`},
		"circular reads": {cycle, `
			snapshot 0-9 x=+ y=1
			snapshot 0-9 y=+ x=0`},
		"read of its own future": {cycle, `
			ok 0-9 x=0 x=+`},
		"read skew": {cycle, `
			ok 0-9 x=+ y=+
			snapshot 0-9 x= y=0`},
		"read skew that a lock explains": {valid, `
			ok 0-9 x=+ y=+
			snapshot 0-9 x= y=0!`},
		"unrepeatable read": {cycle, `
			ok 0-9 x=+
			snapshot 0-9 x= x=0`},
		"lost update": {"lost append", `
			snapshot 0-9 x=+
			snapshot 0-9 x=+`},
		"write skew": {cycle, `
			ok 0-9 y= x=+
			ok 0-9 x= y=+`},
		"write skew under snapshot isolation": {valid, `
			snapshot 0-9 y= x=+
			snapshot 0-9 x= y=+`},
		"write skew with one serializable side": {valid, `
			ok 0-9 y= x=+
			snapshot 0-9 x= y=+`},
		"write skew through locks": {cycle, `
			snapshot 0-9 y=! x=+
			snapshot 0-9 x=! y=+`},
		"long fork": {cycle, `
			snapshot 0-9 x=+
			snapshot 0-9 y=+
			snapshot 0-9 x=0 y=
			snapshot 0-9 x= y=1`},
		"read-only anomaly": {cycle, `
			ok 0-9 y= x=+
			ok 0-9 y=+
			ok 0-9 x= y=1`},
		"stale read or lost commit": {cycle, `
			ok 0-1 x=+
			ok 1-2 y=
			snapshot 3-4 x=`},
		"read during a commit": {valid, `
			ok 0-3 x=+
			ok 3-4 x=`},
		"read that goes back": {cycle, `
			unknown 0-1 x=+
			ok 2-3 x=0
			ok 4-5 x=`},
		"read of what has not begun": {cycle, `
			ok 0-1 x=1
			unknown 2-3 x=+`},
		"unknown commit that comes late": {valid, `
			unknown 0-1 x=+ y=7,7
			ok 2-3 x=
			ok 4-5 x=0`},
		"unknown commit that never comes": {valid, `
			unknown 0-1 x=+
			ok 2-3 x=+`},
		"half of an unknown commit": {"partial commit", `
			unknown 0-1 x=+ y=+
			ok 2-3 x=0 y=`},
		"aborted read": {"aborted read", `
			failed 0-1 x=+
			ok 2-3 x=0`},
		"applied twice": {"duplicate", `
			ok 0-1 x=0+`},
		"element of another list": {"garbage", `
			ok 0-1 x=+
			ok 2-3 y=0`},
		"element from nowhere": {"garbage", `
			ok 0-1 x=5`},
		"own append missed": {"own append", `
			ok 0-1 x=+ x=`},
	} {
		err := CheckLists(parseLists(t, c.history))
		if (err == nil) != (c.want == valid) || err != nil && !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

// The history is long enough for anything quadratic to time out, or anything recursive to show.
func TestOneStaleReadAmongMany(t *testing.T) {
	rng, lists := rand.New(rand.NewPCG(1, 1)), map[int32][]TxnID{}
	txns := make([]ListTxn, 100_000)
	for id := range TxnID(len(txns)) {
		at := time.Duration(id) * 10
		txns[id] = ListTxn{Call: Call{at - time.Duration(rng.IntN(50)), at + time.Duration(rng.IntN(50)), Committed}, Snapshot: id%3 == 0}
		for i := range int32(2) {
			key := id/40*4 + 2*i + rng.Int32N(2)
			txns[id].Ops = append(txns[id].Ops, ListOp{Key: key, Append: i == id%2, Saw: lists[key]})
			if i == id%2 {
				lists[key] = append(slices.Clip(lists[key]), id)
			}
		}
	}
	if err := CheckLists(txns); err != nil {
		t.Fatal(err)
	}
	txns[50_038].Ops[1].Saw = nil
	if err := CheckLists(txns); err == nil || !strings.Contains(err.Error(), "T50038") {
		t.Fatalf("got %v", err)
	}
}

func TestRegister(t *testing.T) {
	write := func(began, ended time.Duration, value uint64, outcome Outcome) RegisterOp {
		return RegisterOp{Call: Call{began, ended, outcome}, Writes: true, Value: value}
	}
	read := func(began, ended time.Duration, saw uint64) RegisterOp {
		return RegisterOp{Call: Call{began, ended, Committed}, Reads: true, Saw: saw}
	}
	swap := func(saw, value uint64, outcome Outcome) RegisterOp {
		return RegisterOp{Call: Call{0, 9, outcome}, Reads: true, Writes: true, Saw: saw, Value: value}
	}
	for name, c := range map[string]struct {
		valid bool
		ops   []RegisterOp
	}{
		"reads during a write":     {true, []RegisterOp{write(0, 9, 1, Committed), read(1, 2, 0), read(3, 4, 1)}},
		"reads that go back":       {false, []RegisterOp{write(0, 9, 1, Committed), read(1, 2, 1), read(3, 4, 0)}},
		"stale read":               {false, []RegisterOp{write(0, 1, 1, Committed), read(2, 3, 0)}},
		"failed write":             {false, []RegisterOp{write(0, 1, 1, Failed), read(2, 3, 1)}},
		"unknown write, late":      {true, []RegisterOp{write(0, 1, 1, Unknown), write(2, 3, 2, Committed), read(4, 5, 1)}},
		"unknown write, never":     {true, []RegisterOp{write(0, 1, 1, Unknown), read(2, 3, 0)}},
		"unknown write, twice":     {false, []RegisterOp{write(0, 1, 1, Unknown), read(2, 3, 1), write(4, 5, 2, Committed), read(6, 7, 1)}},
		"swaps in turn":            {true, []RegisterOp{swap(1, 2, Committed), swap(0, 1, Committed)}},
		"swaps of the same value":  {false, []RegisterOp{swap(0, 2, Committed), swap(0, 1, Committed)}},
		"unknown swap saw nothing": {true, []RegisterOp{swap(7, 1, Unknown), read(10, 11, 1)}},
	} {
		if err := CheckRegister(c.ops); (err == nil) != c.valid {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
