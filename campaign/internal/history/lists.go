package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A TxnID is a transaction's index in its history. It is also the element that
// the transaction appends, so a list names its writers in order.
type TxnID = int32

// A ListTxn reads lists and appends to them, at most once to each.
type ListTxn struct {
	Call
	// Snapshot says that it was promised snapshot isolation, and not serializability.
	Snapshot bool
	Ops      []ListOp
	// Label is shown with an anomaly.
	Label fmt.Stringer
}

// A ListOp reads a list, and may then append to it.
type ListOp struct {
	Key    int32
	Append bool
	// Locked says that the read took a lock, and so holds as of the commit.
	Locked bool
	// Saw counts only if the transaction is known to have committed.
	Saw []TxnID
}

// CheckLists returns the first anomaly in a history, which must end by reading
// every list. It takes time in proportion to the history, but for one sort.
//
// The longest version of each list gives the order of its appends, and so what
// each read must come after and before. A serializable transaction is one event.
// One under snapshot isolation is two: its reads, and later its commit. The
// history is valid if these events, and the real order of calls, have no cycle.
func CheckLists(txns []ListTxn) error {
	c := listChecker{txns: txns, orders: map[int32][]TxnID{}, appends: make([]int32, len(txns))}
	for _, step := range []func() error{c.findOrders, c.checkWriters, c.checkAtomicity, c.checkOrder} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

type listChecker struct {
	txns   []ListTxn
	orders map[int32][]TxnID
	// appends counts, for each transaction, its elements in orders.
	appends []int32
	edges   []edge
}

func (c *listChecker) describe(id TxnID) string {
	t := &c.txns[id]
	var b strings.Builder
	fmt.Fprintf(&b, "T%d (%v, %v to %v, %v)", id, t.Outcome, t.Began, t.Ended, t.Label)
	for _, op := range t.Ops[:min(len(t.Ops), 12)] {
		if fmt.Fprintf(&b, "; list %d was %v", op.Key, op.Saw); op.Append {
			b.WriteString(", appended")
		}
	}
	return b.String()
}

// findOrders requires each version of a list to be a prefix of the longest.
func (c *listChecker) findOrders() error {
	for id := range TxnID(len(c.txns)) {
		t := &c.txns[id]
		for i := 0; t.Outcome == Committed && i < len(t.Ops); i++ {
			op := &t.Ops[i]
			version, order := op.Saw, c.orders[op.Key]
			if op.Append {
				version = append(slices.Clip(version), id)
			}
			if n := min(len(version), len(order)); !slices.Equal(version[:n], order[:n]) {
				return fmt.Errorf("lost append: list %d has been both %v and %v, the second for %s", op.Key, order, version, c.describe(id))
			}
			if len(version) > len(order) {
				c.orders[op.Key] = version
			}
			if t.appended(op.Key, i) && (len(op.Saw) == 0 || op.Saw[len(op.Saw)-1] != id) {
				return fmt.Errorf("own append not seen: %s", c.describe(id))
			}
		}
	}
	return nil
}

// appended reports whether one of the first n operations appends to a list.
func (t *ListTxn) appended(key int32, n int) bool {
	return slices.ContainsFunc(t.Ops[:n], func(op ListOp) bool { return op.Append && op.Key == key })
}

func (c *listChecker) checkWriters() error {
	lastIn := make([]int32, len(c.txns)) // one more than a key
	for key, order := range c.orders {
		for _, id := range order {
			switch {
			case id < 0 || int(id) >= len(c.txns) || !c.txns[id].appended(key, len(c.txns[id].Ops)):
				return fmt.Errorf("garbage: list %d is %v, but nobody appended %d to it", key, order, id)
			case c.txns[id].Outcome == Failed:
				return fmt.Errorf("aborted read: list %d is %v, with an append of %s", key, order, c.describe(id))
			case lastIn[id] == key+1:
				return fmt.Errorf("duplicate: list %d is %v, with two appends of %s", key, order, c.describe(id))
			}
			lastIn[id] = key + 1
			c.appends[id]++
		}
	}
	return nil
}

func (c *listChecker) checkAtomicity() error {
	for id, found := range c.appends {
		for _, op := range c.txns[id].Ops {
			if found > 0 && op.Append && !slices.Contains(c.orders[op.Key], TxnID(id)) {
				return fmt.Errorf("partial commit: list %d lacks an append of %s", op.Key, c.describe(TxnID(id)))
			}
		}
	}
	return nil
}

// The vertices are the commits, then the snapshots, and then moments in time.
func (c *listChecker) snapshot(id TxnID) vertex {
	if c.txns[id].Snapshot {
		return id + vertex(len(c.txns))
	}
	return id
}

func (c *listChecker) checkOrder() error {
	for _, order := range c.orders {
		for i := 1; i < len(order); i++ {
			c.edges = append(c.edges, edge{order[i-1], order[i], overwritten})
		}
	}
	for id := range TxnID(len(c.txns)) {
		if c.txns[id].Snapshot {
			c.edges = append(c.edges, edge{c.snapshot(id), id, within})
		}
		if c.txns[id].Outcome == Committed {
			c.orderReads(id)
		}
	}
	c.orderCalls()
	cycle := newGraph(3*len(c.txns), c.edges).cycle()
	if cycle == nil {
		return nil
	}
	var b strings.Builder
	for _, e := range cycle {
		if n := vertex(len(c.txns)); e.from < 2*n {
			fmt.Fprintf(&b, "\n  %s\n    %v", c.describe(e.from%n), e.why)
		}
	}
	return fmt.Errorf("dependency cycle:%s the first", &b)
}

func (c *listChecker) orderReads(id TxnID) {
	t := &c.txns[id]
	for i, op := range t.Ops {
		if t.appended(op.Key, i) {
			continue
		}
		reader, order, n := c.snapshot(id), c.orders[op.Key], len(op.Saw)
		if op.Locked {
			reader = id
		}
		if n > 0 {
			c.edges = append(c.edges, edge{order[n-1], reader, read})
		}
		if n < len(order) && order[n] != id {
			c.edges = append(c.edges, edge{reader, order[n], missed})
		}
	}
}

// orderCalls puts each transaction after those that returned before it began. A
// chain of moments does that with three edges for each, and not one for each pair.
func (c *listChecker) orderCalls() {
	type ending struct {
		at time.Duration
		id TxnID
	}
	var endings []ending
	for id := range TxnID(len(c.txns)) {
		if t := &c.txns[id]; t.Outcome == Committed {
			endings = append(endings, ending{t.Ended, id})
		}
	}
	slices.SortFunc(endings, func(a, b ending) int { return cmp.Compare(a.at, b.at) })
	moment := func(i int) vertex { return vertex(2*len(c.txns) + i) }
	for i, e := range endings {
		if c.edges = append(c.edges, edge{e.id, moment(i), inTime}); i > 0 {
			c.edges = append(c.edges, edge{moment(i - 1), moment(i), inTime})
		}
	}
	for id := range TxnID(len(c.txns)) {
		before, _ := slices.BinarySearchFunc(endings, c.txns[id].Began, func(e ending, at time.Duration) int { return cmp.Compare(e.at, at) })
		if before > 0 {
			c.edges = append(c.edges, edge{moment(before - 1), c.snapshot(id), inTime})
		}
	}
}
