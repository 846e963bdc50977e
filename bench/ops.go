//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

func (d *dataset) getOp(s store, dist distribution) op {
	p := dist.picker()
	var key []byte
	var seen sample
	take := seen.take
	return func() error {
		i := p.next()
		key = d.key(key[:0], i)
		if err := s.read(key, take); err != nil || seen.size == d.valueSize(i) {
			return err
		}
		return fmt.Errorf("key %q has %d bytes, not %d", key, seen.size, d.valueSize(i))
	}
}

// add changes the balance in a value's first eight bytes.
func add(t tx, key []byte, amount int64) error {
	value, err := t.get(key)
	if err != nil {
		return err
	}
	binary.LittleEndian.PutUint64(value, binary.LittleEndian.Uint64(value)+uint64(amount))
	return t.put(key, value)
}

// transferOp reads two keys and writes both.
func (d *dataset) transferOp(s store, dist distribution) op {
	p := dist.picker()
	var from, to []byte
	transfer := func(t tx) error {
		if err := add(t, from, -1); err != nil {
			return err
		}
		return add(t, to, +1)
	}
	return func() error {
		a, b := p.next(), p.next()
		for a == b {
			b = p.next()
		}
		from, to = d.key(from[:0], a), d.key(to[:0], b)
		return s.update(transfer)
	}
}

// incrementOp reads one key and writes it.
func (d *dataset) incrementOp(s store, dist distribution) op {
	p := dist.picker()
	var key []byte
	increment := func(t tx) error { return add(t, key, +1) }
	return func() error {
		key = d.key(key[:0], p.next())
		return s.update(increment)
	}
}

func (d *dataset) mixedOp(s store, dist distribution) op {
	get, increment := d.getOp(s, dist), d.incrementOp(s, dist)
	return func() error {
		if rand.N(100) < 5 {
			return increment()
		}
		return get()
	}
}

// A scanStyle is a way of scanning.
type scanStyle struct {
	rows              int
	reverse, keysOnly bool
	// uneven takes from one row to twice as many, at random.
	uneven bool
	// packed has the peers' rows copied into shared buffers, and not one by one.
	packed bool
}

// scanOp reads rows from a random key on, and checks their count and ends.
func (d *dataset) scanOp(s store, dist distribution, style scanStyle) op {
	p := dist.picker()
	q := query{prefix: []byte(d.prefix), reverse: style.reverse, keysOnly: style.keysOnly, clone: bytes.Clone}
	if style.packed {
		q.clone = packing()
	}
	var want []byte
	all := make([]pair, 2*style.rows)
	return func() (err error) {
		count := style.rows
		if style.uneven {
			count = 1 + rand.N(2*count-1)
		}
		count = min(count, d.count())
		rows := all[:0:count]
		first := p.next() % (d.count() - count + 1)
		last := first + count - 1
		if q.reverse {
			first, last = last, first
		}
		q.from, want = d.key(q.from[:0], first), d.key(want[:0], last)
		if rows, err = s.scan(q, rows); err != nil {
			return err
		}
		if len(rows) != count || string(rows[count-1].key) != string(want) || !q.keysOnly && len(rows[count-1].value) != d.valueSize(last) {
			return fmt.Errorf("a scan from %q gave %d rows, and did not end at %q", q.from, len(rows), want)
		}
		return nil
	}
}

// balance returns the sum of all balances, which transfers must not change.
func (d *dataset) balance(s store) (total uint64, err error) {
	for i := 0; i < d.count() && err == nil; i++ {
		err = s.read(d.key(nil, i), func(value []byte) { total += binary.LittleEndian.Uint64(value) })
	}
	return total, err
}
