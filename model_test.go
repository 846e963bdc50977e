package perkv_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"pgregory.net/rapid"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/remote"
)

var modelKeys = []string{"a", "a\x00", "b", "bbbbbbbb", "c", "d", "e", "\xff"}

// A state maps keys to values. Each value is written once.
type state map[string]string

func (s state) get(key string) string {
	if value, found := s[key]; found {
		return value
	}
	return absent
}

// keysIn returns the model's keys in a range, in its order.
func keysIn(r perkv.Range) []string {
	keys := slices.DeleteFunc(slices.Clone(modelKeys), func(key string) bool {
		return key < string(r.Start) || len(r.End) > 0 && key >= string(r.End)
	})
	if r.Reverse {
		slices.Reverse(keys)
	}
	return keys
}

// A model runs interleaved transactions on one goroutine, skipping the steps that
// would wait. Reads must match it exactly. A commit must fail if its level says
// so, and may fail only if a concurrent transaction touched the same key.
type model struct {
	connect func() (*perkv.DB, error)
	db      *perkv.DB
	now     state
	history map[perkv.Timestamp]state
	open    []*modelTxn
	values  int
	// contested holds the keys that a writer has wanted since they were last unlocked.
	contested map[string]bool
}

type modelTxn struct {
	*perkv.Txn
	mode
	snapshot state
	writes   state
	reads    state           // from the snapshot
	pinned   state           // by locking reads
	locks    map[string]bool // to whether it is exclusive
	// foreign holds the keys that concurrent transactions wrote or locked.
	foreign map[string]bool
	// inserts holds the keys whose Insert has not been checked yet.
	inserts  []string
	flushing bool
}

// ownRapidFlags are those that the command line has not set.
var ownRapidFlags = sync.OnceValue(func() map[string]bool {
	own := map[string]bool{"rapid.seed": true, "rapid.checks": true, "rapid.steps": true, "rapid.nofailfile": true}
	flag.Visit(func(f *flag.Flag) { delete(own, f.Name) })
	return own
})

func (api) TestAgainstModel(outer *testing.T) {
	for name, value := range map[string]any{
		"rapid.seed": *seed, "rapid.checks": rounds(pick(isRemote(outer), 20, 300)), "rapid.steps": 80, "rapid.nofailfile": true,
	} {
		if ownRapidFlags()[name] {
			noErr(outer, flag.Set(name, fmt.Sprint(value)))
		}
	}
	rapid.Check(outer, func(t *rapid.T) {
		m := &model{now: state{}, contested: map[string]bool{}, history: map[perkv.Timestamp]state{}}
		if isRemote(outer) {
			s := startServer(outer, rapid.Bool().Draw(t, "cut"))
			defer s.Stop()
			m.connect = func() (*perkv.DB, error) {
				return remote.Dial(context.Background(), []string{s.Addr}, &remote.Options{MemoryLimit: smallMemory})
			}
		} else {
			disk := vfs.NewMem()
			m.connect = func() (*perkv.DB, error) { return openFS(disk, false, 0) }
		}
		m.reopen(t)
		defer func() { noErr(t, m.db.Close()) }()
		t.Repeat(map[string]func(*rapid.T){
			"get": m.step(m.get), "scan": m.step(m.scan), "lock": m.step(m.lock), "put": m.step(m.put), "put again": m.step(m.put),
			"insert": m.step(m.insert), "delete": m.step(m.delete), "delete range": m.step(m.deleteRange),
			"end": m.step(m.end), "end again": m.step(m.end), "look back": m.lookBack,
		})
		for len(m.open) > 0 {
			m.settle(t, m.open[0], m.commit(t, m.open[0]))
		}
		m.check(t, m.now)
	})
}

func (m *model) reopen(t *rapid.T) {
	db, err := m.connect()
	noErr(t, err)
	m.db, m.open = db, nil
}

func (m *model) check(t *rapid.T, want state, opts ...perkv.TxnOption) {
	tx, err := m.db.Begin(context.Background(), opts...)
	noErr(t, err)
	defer func() { noErr(t, tx.Rollback()) }()
	got := state{}
	for p, err := range tx.Scan(perkv.Range{}) {
		noErr(t, err)
		got[string(p.Key)] = string(p.Value)
	}
	for _, key := range modelKeys {
		value, err := readKey(tx.Get, key)
		noErr(t, err)
		wantEqual(t, value, want.get(key))
		wantEqual(t, got.get(key), want.get(key))
	}
}

func (m *model) lookBack(t *rapid.T) {
	if rapid.IntRange(0, 7).Draw(t, "reopen") == 7 {
		noErr(t, m.db.Close())
		m.reopen(t)
	}
	if m.check(t, m.now); len(m.history) > 0 {
		ts := slices.Sorted(maps.Keys(m.history))[rapid.IntRange(0, len(m.history)-1).Draw(t, "commit")]
		m.check(t, m.history[ts], perkv.AsOf(ts))
	}
}

// step runs an action in one of up to three transactions, which it may begin.
func (m *model) step(action func(*rapid.T, *modelTxn) error) func(*rapid.T) {
	return func(t *rapid.T) {
		i := rapid.IntRange(0, min(len(m.open), 2)).Draw(t, "txn")
		if i == len(m.open) {
			mode := rapid.SampledFrom(modes).Draw(t, "mode")
			tx, err := m.db.Begin(context.Background(), mode.options()...)
			noErr(t, err)
			m.open = append(m.open, &modelTxn{
				Txn: tx, mode: mode, snapshot: m.now, writes: state{}, reads: state{}, pinned: state{},
				locks: map[string]bool{}, foreign: map[string]bool{},
			})
			m.spread()
		}
		x := m.open[i]
		m.settle(t, x, action(t, x))
	}
}

func (x *modelTxn) touches(key string) bool {
	return x.writes[key] != "" || x.holds(key)
}

func (x *modelTxn) holds(key string) bool {
	_, held := x.locks[key]
	return held
}

// spread tells each transaction what the others have touched.
func (m *model) spread() {
	for _, key := range modelKeys {
		held, written := false, false
		for _, x := range m.open {
			held, written = held || x.holds(key), written || x.writes[key] != ""
		}
		m.contested[key] = held && (m.contested[key] || written)
	}
	for _, x := range m.open {
		for _, other := range m.open {
			for _, key := range modelKeys {
				x.foreign[key] = x.foreign[key] || other != x && other.touches(key)
			}
		}
	}
}

// errEnded is a step's way to say that it ended its transaction on purpose.
var errEnded = errors.New("ended")

// settle requires that an error has a reason, and drops the transaction that it ended.
func (m *model) settle(t *rapid.T, x *modelTxn, err error) {
	if m.spread(); err == nil {
		return
	}
	justified := errors.Is(err, errEnded)
	for _, key := range modelKeys {
		_, read := x.reads[key]
		justified = justified ||
			errors.Is(err, perkv.ErrConflict) && x.foreign[key] && (x.touches(key) || read && x.level == perkv.Serializable) ||
			errors.Is(err, perkv.ErrKeyExists) && slices.Contains(x.inserts, key) && (x.snapshot.get(key) != absent || m.now.get(key) != absent)
	}
	if !justified {
		t.Fatalf("%v failed without a reason: %v", x.mode, err)
	}
	noErr(t, x.Rollback())
	m.open = slices.DeleteFunc(m.open, func(other *modelTxn) bool { return other == x })
}

func (x *modelTxn) own(key string) (value string, found bool) {
	if value, found = x.writes[key]; !found {
		value, found = x.pinned[key]
	}
	return value, found
}

func (m *model) peek(x *modelTxn, key string) string {
	if value, found := x.own(key); found {
		return value
	}
	return pick(x.level == perkv.ReadCommitted, m.now, x.snapshot).get(key)
}

func (m *model) read(x *modelTxn, key string) string {
	if _, found := x.own(key); !found {
		x.reads[key] = m.peek(x, key)
	}
	return m.peek(x, key)
}

// wouldWait errs on the side of yes. A writer that meets a shared lock may close
// it to newcomers, and a flush may have locked any write.
func (m *model) wouldWait(x *modelTxn, key string, exclusive bool) bool {
	return slices.ContainsFunc(m.open, func(other *modelTxn) bool {
		heldExclusive, held := other.locks[key]
		return other != x && (held && (exclusive || heldExclusive || m.contested[key]) || other.flushing && other.touches(key))
	})
}
