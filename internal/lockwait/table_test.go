package lockwait

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

// A waiter's request is the error that aborted it.
type waiter = Waiter[error]

type table struct{ *Table[error] }

func newTable() table { return table{New(func(w *waiter, err error) { w.Request = err })} }

func (t table) wait(txn tso.Timestamp, key string, holders ...tso.Timestamp) *waiter {
	w := &waiter{Txn: txn}
	t.Enqueue([]byte(key), holders, w)
	return w
}

func (t table) pop() *waiter { return t.Pop([]byte("k"), func(*waiter) bool { return true }) }

func TestOldestTransactionFirstThenArrival(t *testing.T) {
	tb := newTable()
	young, old, gone, oldAgain := tb.wait(30, "k", 1), tb.wait(10, "k", 1), tb.wait(20, "k", 1), tb.wait(10, "k", 1)
	first, _ := tb.Leave(gone)
	if second, _ := tb.Leave(gone); !first || second {
		t.Errorf("left: %t, and again: %t", first, second)
	}
	if tb.Pop([]byte("k"), func(*waiter) bool { return false }) != nil || tb.Len() != 3 {
		t.Errorf("%d wait after a declined pop, want 3", tb.Len())
	}
	if got := []*waiter{tb.pop(), tb.pop(), tb.pop(), tb.pop()}; !slices.Equal(got, []*waiter{old, oldAgain, young, nil}) {
		t.Errorf("popped %v", got)
	}
	if tb.Len()+len(tb.queues)+len(tb.byTxn) != 0 {
		t.Errorf("left behind: %d, %v, %v", tb.Len(), tb.queues, tb.byTxn)
	}
}

func TestMarks(t *testing.T) {
	tb, k := newTable(), []byte("k")
	early := tb.wait(20, "k", 1)
	mark := tb.Mark(k)
	late := tb.wait(10, "k", 1)
	if tb.Mark([]byte("other")); !early.Before(mark) || late.Before(mark) || tb.Superseded(k, mark) {
		t.Error("the mark does not divide the arrivals")
	}
	if next := tb.Mark(k); !tb.Superseded(k, mark) || tb.Superseded(k, next) {
		t.Error("only the latest mark should stand")
	}
}

func TestHandoverTimeSurvivesRequeuing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tb, want := newTable(), time.Now()
		w := tb.wait(10, "k", 1)
		tb.SetHolders([]byte("k"), []tso.Timestamp{2})
		time.Sleep(time.Second)
		tb.Enqueue([]byte("k"), []tso.Timestamp{2}, tb.pop())
		if _, changed := tb.Leave(w); !changed.Equal(want) {
			t.Errorf("changed hands at %v, want %v", changed, want)
		}
	})
}

func TestDeadlocks(t *testing.T) {
	for name, c := range map[string]struct {
		run     func(table) (victim *waiter)
		chain   string
		waiting int
	}{
		"the requester is the victim": {func(tb table) *waiter {
			tb.wait(1, "b", 2)
			tb.wait(2, "c", 9, 3)
			return tb.wait(3, "a", 1)
		}, `1 waits for 2 on key "b", 2 waits for 3 on key "c", 3 waits for 1 on key "a"`, 2},
		"unless it is favoured": {func(tb table) *waiter {
			tb.Favour(2)
			defer tb.wait(2, "a", 1)
			return tb.wait(1, "", 2)
		}, `2 waits for 1 on key "a", 1 waits for 2 on a range that it scans`, 1},
		"a favoured one can close several cycles": {func(tb table) *waiter {
			tb.Favour(3)
			defer tb.wait(3, "a", 1, 2)
			tb.wait(1, "c", 3)
			return tb.wait(2, "c", 3)
		}, `3 waits for 2 on key "a", 2 waits for 3 on key "c"`, 1},
		"a handover closes one": {func(tb table) *waiter {
			defer tb.SetHolders([]byte("a"), []tso.Timestamp{1})
			tb.wait(1, "b", 2)
			return tb.wait(2, "a", 9)
		}, `1 waits for 2 on key "b", 2 waits for 1 on key "a"`, 1},
		"waiting for itself": {func(tb table) *waiter { return tb.wait(1, "a", 2, 1) }, `1 waits for 1 on key "a"`, 0},
	} {
		tb := newTable()
		err := c.run(tb).Request
		if !errors.Is(err, errs.ErrDeadlock) || err.Error() != "deadlock: "+c.chain || tb.Len() != c.waiting {
			t.Errorf("%s: got %v with %d waiting, want %s with %d", name, err, tb.Len(), c.chain, c.waiting)
		}
	}
}

// Each layer doubles the paths, so a search that revisited queues would not end.
func TestDiamondsAreNotCycles(t *testing.T) {
	const layers = 60
	tb := newTable()
	for i := tso.Timestamp(layers); i > 0; i-- {
		key := string(rune(i))
		tb.wait(2*i, key, 2*i+2, 2*i+3)
		tb.wait(2*i+1, key, 2*i+2, 2*i+3)
	}
	if tb.Len() != 2*layers {
		t.Errorf("%d wait, want all %d", tb.Len(), 2*layers)
	}
}
