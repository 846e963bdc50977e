package perkv_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"pgregory.net/rapid"

	"github.com/perkv/perkv"
)

func drawKey(t *rapid.T) string { return rapid.SampledFrom(modelKeys).Draw(t, "key") }

func drawRange(t *rapid.T) perkv.Range {
	bound := rapid.SampledFrom(append([]string{"", "", ""}, modelKeys...))
	return perkv.Range{
		Start: []byte(bound.Draw(t, "start")), End: []byte(bound.Draw(t, "end")),
		Reverse: rapid.Bool().Draw(t, "reverse"), KeysOnly: rapid.Bool().Draw(t, "keys only"),
	}
}

func (m *model) drawValue(t *rapid.T) string {
	m.values++
	return strconv.Itoa(m.values) + strings.Repeat(".", rapid.SampledFrom([]int{0, 0, 300, 0, flushSize}).Draw(t, "size"))
}

func (m *model) get(t *rapid.T, x *modelTxn) error {
	key := drawKey(t)
	get := x.Get
	if rapid.Bool().Draw(t, "batch") {
		get = func(key []byte) ([]byte, error) {
			values, err := x.BatchGet([][]byte{key})
			if _, found := values[string(key)]; !found && err == nil {
				err = perkv.ErrNotFound
			}
			return values[string(key)], err
		}
	}
	got, err := readKey(get, key)
	if want := m.read(x, key); err == nil {
		wantEqual(t, got, want)
	}
	return err
}

func (m *model) scan(t *rapid.T, x *modelTxn) error {
	r, limit := drawRange(t), rapid.IntRange(1, len(modelKeys)).Draw(t, "limit")
	var got, want []string
	for _, key := range keysIn(r) {
		if len(want) < limit {
			if value := m.read(x, key); value != absent {
				want = append(want, key+"="+pick(r.KeysOnly, "", value))
			}
		}
	}
	for p, err := range x.Scan(r) {
		if err != nil {
			return err
		}
		if got = append(got, string(p.Key)+"="+string(p.Value)); len(got) == limit {
			break
		}
	}
	wantEqual(t, fmt.Sprint(got), fmt.Sprint(want))
	return nil
}

func (m *model) lock(t *rapid.T, x *modelTxn) error {
	key, update := drawKey(t), rapid.Bool().Draw(t, "exclusive")
	_, written := x.writes[key]
	if m.wouldWait(x, key, update || written) {
		return nil
	}
	x.locks[key] = x.locks[key] || update || written
	got, err := readKey(pick[getter](update, x.GetForUpdate, x.GetForShare), key)
	if m.pin(x, key); err == nil {
		wantEqual(t, got, m.peek(x, key))
	}
	return err
}

func (m *model) pin(x *modelTxn, key string) {
	if _, found := x.own(key); !found {
		x.pinned[key] = m.now.get(key)
		x.flushing = x.flushing || len(x.pinned[key]) >= flushSize
	}
}

func (x *modelTxn) locksWriteOf(key string) bool {
	return x.holds(key) || x.locksWrites()
}

func (m *model) canWrite(x *modelTxn, key string) bool {
	return !x.locksWriteOf(key) || !m.wouldWait(x, key, true)
}

func (x *modelTxn) write(key, value string) {
	x.flushing = x.flushing || len(value) >= flushSize
	if x.writes[key] = value; x.locksWriteOf(key) {
		x.locks[key] = true
	}
}

func (m *model) put(t *rapid.T, x *modelTxn) error {
	key, value := drawKey(t), m.drawValue(t)
	if !m.canWrite(x, key) {
		return nil
	}
	x.write(key, value)
	return x.Put([]byte(key), []byte(value))
}

func (m *model) insert(t *rapid.T, x *modelTxn) error {
	key, value := drawKey(t), m.drawValue(t)
	if !m.canWrite(x, key) {
		return nil
	}
	if _, known := x.own(key); !known && x.locksWrites() {
		m.pin(x, key)
		x.locks[key] = true
	}
	err := x.Insert([]byte(key), []byte(value))
	switch existing, known := x.own(key); {
	case !known:
		x.inserts = append(x.inserts, key)
	case existing != absent && err == nil:
		t.Fatalf("inserted %q over a value", key)
	case existing != absent:
		if exists, ok := errors.AsType[*perkv.KeyExistsError](err); ok && string(exists.Key) == key {
			return nil
		}
		return err
	}
	x.write(key, value)
	return err
}

func (m *model) delete(t *rapid.T, x *modelTxn) error {
	key := drawKey(t)
	if !m.canWrite(x, key) {
		return nil
	}
	x.write(key, absent)
	return x.Delete([]byte(key))
}

func (m *model) deleteRange(t *rapid.T, x *modelTxn) error {
	r := drawRange(t)
	if slices.ContainsFunc(keysIn(r), func(key string) bool { return m.peek(x, key) != absent && !m.canWrite(x, key) }) {
		return nil
	}
	for _, key := range keysIn(r) {
		if m.read(x, key) != absent {
			x.write(key, absent)
		}
	}
	return x.DeleteRange(r)
}

func (m *model) end(t *rapid.T, x *modelTxn) error {
	if rapid.IntRange(0, 5).Draw(t, "rollback") == 5 {
		return errEnded
	}
	return m.commit(t, x)
}

func (m *model) commit(t *rapid.T, x *modelTxn) error {
	if err := x.Commit(); err != nil {
		return err
	}
	for _, key := range modelKeys {
		if why := m.forbids(x, key); why != "" {
			t.Fatalf("%v committed though %q %s", x.mode, key, why)
		}
	}
	if len(x.writes) > 0 {
		m.now = maps.Clone(m.now)
		maps.Copy(m.now, x.writes)
		m.history[x.CommitTS()] = m.now
	}
	return errEnded
}

// forbids returns why a key should have stopped the commit, if it should.
func (m *model) forbids(x *modelTxn, key string) string {
	now := m.now.get(key)
	_, written := x.writes[key]
	pinned, isPinned := x.pinned[key]
	read, isRead := x.reads[key]
	stale := isRead && read != now
	switch {
	case isPinned && pinned != now:
		return "changed under a lock"
	case slices.Contains(x.inserts, key) && now != absent:
		return "was inserted over a value"
	case written && slices.ContainsFunc(m.open, func(other *modelTxn) bool { return other != x && other.holds(key) }):
		return "is locked by another"
	case written && !x.holds(key) && x.snapshot.get(key) != now:
		return "was written by another first"
	case stale && x.level == perkv.Serializable && len(x.writes)+len(x.locks) > 0:
		return "changed after it was read"
	case stale && x.level == perkv.SnapshotIsolation && written && !isPinned:
		return "lost an update"
	}
	return ""
}
