package workload

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/perkv/perkv/campaign/internal/client"
	"github.com/perkv/perkv/campaign/internal/history"
)

// lists has transactions read a few lists, and append their own IDs to some.
type lists struct {
	*keyring
	// ballastAt is the first transaction that may carry the next ballast.
	ballastAt atomic.Int64

	mu   sync.Mutex
	txns []history.ListTxn
}

func beginLists(b *Books) (Workload, error) {
	return &lists{keyring: newKeyring(b.prefix("list"), 24, 16)}, nil
}

// width is the size of an element. The wide ones soon make values that are stored apart.
func width(key int32) int { return 4 + 44*int(key%4/3) }

func decodeList(key int32, value []byte) []history.TxnID {
	list := make([]history.TxnID, 0, len(value)/width(key)+1)
	for element := range slices.Chunk(value, width(key)) {
		id := history.TxnID(-1)
		if len(element) == width(key) {
			id = history.TxnID(binary.BigEndian.Uint32(element))
		}
		list = append(list, id)
	}
	return list
}

// A listTxn is a plan in the making, with the operation that each of its reads comes from.
type listTxn struct {
	ops   []client.Op
	reads []history.ListOp
	from  []int
}

func (t *listTxn) add(op client.Op, keys ...int32) {
	for _, key := range keys {
		t.reads, t.from = append(t.reads, history.ListOp{Key: key, Append: op.Verb == client.Append}), append(t.from, len(t.ops))
	}
	t.ops = append(t.ops, op)
}

func (l *lists) compose(s *Session, id history.TxnID) *listTxn {
	rng, n := s.Rand, l.slots()
	t := &listTxn{make([]client.Op, 0, 4), make([]history.ListOp, 0, 4), make([]int, 0, 4)}
	// The low slots are hot, and no slot comes twice.
	slot, readOnly := rng.IntN(1+rng.IntN(int(n))), rng.IntN(4) == 0
	for range 1 + rng.IntN(4) {
		switch key, choice := l.current(slot, 0), rng.IntN(16); {
		case choice < 8 && !readOnly:
			key = l.current(slot, l.wear(slot))
			element := make([]byte, width(key))
			binary.BigEndian.PutUint32(element, uint32(id))
			t.add(client.Op{Verb: client.Append, Key: l.name(key), Value: element, Private: slot == privateSlot}, key)
			if l.takesBallast(int64(id)) {
				t.ops = append(t.ops, ballast(rng)...)
			}
			if choice == 0 {
				t.add(client.Op{Verb: client.Get, Key: l.name(key)}, key)
			}
		case choice == 15:
			t.add(client.Op{Verb: client.BatchGet, Keys: []string{l.name(key), l.name(key + n)}}, key, key+n)
		case choice >= 13:
			t.add(client.Op{Verb: client.Scan, Key: l.name(key), End: l.name(key + 2*n), Reverse: choice == 13}, key, key+n)
		default:
			t.add(client.Op{Verb: client.Get, Key: l.name(key)}, key)
		}
		slot = (slot + 1 + rng.IntN(5)) % int(n)
	}
	return t
}

// takesBallast spaces ballast evenly, since a burst of it would look to a soak like
// growth. It gets rarer as the round goes on, or it would be all that a fast target does.
func (l *lists) takesBallast(id int64) bool {
	due := l.ballastAt.Load()
	return id >= due && l.ballastAt.CompareAndSwap(due, id+256+id/8)
}

// privateSlot has a new list for each append.
const privateSlot = 0

// AfterPrivateKeys returns where to split, so that this round's private keys are prewritten apart from others.
func (b *Books) AfterPrivateKeys() string { return b.prefix("list") + "b" }

func (l *lists) wear(slot int) int32 {
	if slot == privateSlot {
		return l.lifetime
	}
	return 1
}

func (l *lists) Step(s *Session) error {
	l.mu.Lock()
	id := history.TxnID(len(l.txns))
	l.txns = append(l.txns, history.ListTxn{})
	l.mu.Unlock()

	t := l.compose(s, id)
	p := s.improvise(t.ops...)
	call, r := s.timed(p)
	if r.Outcome == history.Committed {
		if err := l.note(t, &r); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.txns[id] = history.ListTxn{Call: call, Snapshot: p.Snapshot, Ops: t.reads, Label: p.Style}
	return nil
}

func (l *lists) note(t *listTxn, r *client.Result) error {
	unclaimed := 0
	for _, rows := range r.Rows {
		unclaimed += len(rows)
	}
	for i := range t.reads {
		read, op, rows := &t.reads[i], &t.ops[t.from[i]], r.Rows[t.from[i]]
		name := op.Key
		if op.Verb == client.BatchGet || op.Verb == client.Scan {
			name = l.name(read.Key)
		}
		read.Locked = op.Lock
		if at := slices.IndexFunc(rows, func(row client.Row) bool { return row.Key == name }); at >= 0 {
			read.Saw = decodeList(read.Key, rows[at].Value)
			unclaimed--
		}
	}
	if unclaimed != 0 {
		return fmt.Errorf("rows that were not asked for: %+v gave %q", t.ops, r.Rows)
	}
	return nil
}

func (l *lists) Finish(b *Books) error {
	err := b.close(l.keyring, func(key int32, value []byte, read history.Call) {
		l.txns = append(l.txns, history.ListTxn{Call: read, Ops: []history.ListOp{{Key: key, Saw: decodeList(key, value)}}, Label: finalRead{}})
	})
	if err != nil {
		return err
	}
	return history.CheckLists(l.txns)
}

type finalRead struct{}

func (finalRead) String() string { return "the final read" }
