// Package latch serializes commands that touch the same keys.
//
// A command reads a key's state, decides, and then writes. Unlatched, two
// prewrites could both find a key free and both lock it. Keys hash to a fixed
// set of slots, so a collision costs a wait but never correctness.
//
// # Invariants
//
//   - A slot has at most one holder.
//   - A command takes each of its slots once, in ascending order, so waiters
//     cannot form a cycle.
//   - No waiter starves: a slot is a [sync.Mutex], which turns to arrival order
//     once someone has waited a millisecond.
//
// A latch is not a transaction's lock: it lives in memory for one command.
package latch

import (
	"hash/maphash"
	"math/bits"
	"slices"
	"sync"
)

const slotCount = 1 << 16

// sortLimit is the number of keys beyond which a bitmap orders their slots
// faster than a sort does.
const sortLimit = 64

var seed = maphash.MakeSeed()

// A Table holds the latches of one store. The zero value is ready for use.
type Table struct{ slots [slotCount]sync.Mutex }

// Held is the set of latches that one command holds.
type Held []uint16

// Acquire waits for the latches of all keys. It builds its result in buf.
func (t *Table) Acquire(buf Held, keys [][]byte) Held {
	held := slices.Grow(buf[:0], min(len(keys), slotCount))
	if len(keys) <= sortLimit {
		for _, key := range keys {
			held = append(held, slotOf(key))
		}
		slices.Sort(held)
		held = slices.Compact(held)
	} else {
		var wanted [slotCount / 64]uint64
		for _, key := range keys {
			slot := slotOf(key)
			wanted[slot/64] |= 1 << (slot % 64)
		}
		for i, word := range &wanted {
			for ; word != 0; word &= word - 1 {
				held = append(held, uint16(i*64+bits.TrailingZeros64(word)))
			}
		}
	}
	for _, slot := range held {
		t.slots[slot].Lock()
	}
	return held
}

// Release frees latches that Acquire returned.
func (t *Table) Release(held Held) {
	for _, slot := range held {
		t.slots[slot].Unlock()
	}
}

func slotOf(key []byte) uint16 { return uint16(maphash.Bytes(seed, key)) }
