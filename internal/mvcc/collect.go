package mvcc

import (
	"bytes"

	"github.com/perkv/perkv/internal/arena"
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// A Collector removes the write records, and their long values, that no read at
// or above a safe point can see. Every lock below the safe point must have been
// resolved, since its fate may rest on one of them.
//
// Of a key's records at or below the safe point, only the newest Put or Delete
// matters. A Put stays. A Delete goes too, but last, or else stopping half-way
// would bring back the value under it.
//
// It is given records one by one, so its modifications can be taken and applied
// at any point: no prefix of them changes a read.
type Collector struct {
	SafePoint tso.Timestamp

	batch
	keys    arena.Arena
	key     []byte // the current key; a lasting copy once ownsKey
	scratch []byte
	ownsKey bool
	decided bool
	// last is the record to remove when the key ends, if any.
	last codec.Version
}

// Visit takes the next record: keys in order, and each newest first.
func (c *Collector) Visit(key []byte, v *codec.Version) {
	if !bytes.Equal(key, c.key) {
		c.EndKey()
		c.scratch = append(c.scratch[:0], key...)
		c.key = c.scratch
	}
	switch {
	case v.CommitTS > c.SafePoint:
	case c.decided || !v.Kind.ChangesValue():
		c.remove(v)
	case v.Kind == codec.KindDelete || v.Fence != 0 && v.Fence <= c.SafePoint:
		c.decided, c.last = true, *v
	default:
		c.decided = true
	}
}

// EndKey says that the current key has no more records.
func (c *Collector) EndKey() {
	if c.last.Found() {
		c.remove(&c.last)
	}
	c.ownsKey, c.decided, c.last = false, false, codec.Version{}
}

func (c *Collector) remove(v *codec.Version) {
	if !c.ownsKey {
		c.key, c.ownsKey = c.keys.Clone(c.key), true
	}
	if c.delete(codec.FamilyWrite, c.key, v.CommitTS); v.HasLongValue() {
		c.delete(codec.FamilyDefault, c.key, v.StartTS)
	}
}

// Pending returns how many modifications are waiting to be taken.
func (c *Collector) Pending() int { return len(c.mods) }

// Take returns the modifications so far.
func (c *Collector) Take() []codec.Mod {
	mods := c.mods
	c.mods = make([]codec.Mod, 0, len(mods))
	return mods
}
