package memengine

import "slices"

// An index maps a key's tag to the position of its newest row. Two keys with
// one tag displace each other, which a cache can afford.
//
// It is not a Go map because a lookup must cost one cache miss: each slot is a
// tag and a position in one word, found by linear probing.
type index struct {
	slots    []uint64 // zero is empty, as no tag is zero
	count    int
	maxSlots int
	// large returns maxSlots slots outside the Go heap, or nil. A small table does without.
	large func() []uint64
}

const (
	minSlots   = 16
	largeSlots = 4096
)

func (x *index) mask() uint32 { return uint32(len(x.slots) - 1) }

// probe returns the slot that holds tag, or the empty one where it would go.
func (x *index) probe(tag uint32) uint32 {
	mask := x.mask()
	i := tag & mask
	for x.slots[i] != 0 && uint32(x.slots[i]>>32) != tag {
		i = (i + 1) & mask
	}
	return i
}

func (x *index) get(tag uint32) (pos uint32, ok bool) {
	slot := x.slots[x.probe(tag)]
	return uint32(slot), slot != 0
}

func (x *index) loaded() bool { return x.count >= len(x.slots)/4*3 }

// full reports whether a tag must be removed before another is added.
func (x *index) full() bool { return x.loaded() && 2*len(x.slots) > x.maxSlots }

func (x *index) set(tag, pos uint32) {
	i := x.probe(tag)
	if x.slots[i] == 0 {
		if x.loaded() {
			x.grow()
			i = x.probe(tag)
		}
		x.count++
	}
	x.slots[i] = uint64(tag)<<32 | uint64(pos)
}

func (x *index) grow() {
	old := x.slots
	var room []uint64
	if 2*len(old) >= largeSlots {
		room = x.large()
	}
	if room == nil {
		x.slots = make([]uint64, 2*len(old))
	} else {
		old, x.slots = slices.Clone(old), room[:2*len(old)]
		clear(x.slots)
	}
	for _, slot := range old {
		if slot != 0 {
			x.slots[x.probe(uint32(slot>>32))] = slot
		}
	}
}

// remove deletes a tag that is present, and closes the hole with any later slot
// whose probe passes through it.
func (x *index) remove(tag uint32) {
	mask, hole := x.mask(), x.probe(tag)
	for i := (hole + 1) & mask; x.slots[i] != 0; i = (i + 1) & mask {
		if home := uint32(x.slots[i]>>32) & mask; (i-home)&mask >= (i-hole)&mask {
			x.slots[hole], hole = x.slots[i], i
		}
	}
	x.slots[hole] = 0
	x.count--
}
