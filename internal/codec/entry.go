package codec

import (
	"encoding/binary"
	"slices"

	"github.com/perkv/perkv/internal/tso"
)

// A LockEntry is what the lock family holds for a key: one exclusive lock, or
// a set of shared ones. A nil entry is a free key. Entries are shared between
// goroutines, so they are replaced and never changed.
type LockEntry struct {
	Holders []Lock
	Shared  bool
	// ShrinkOnly closes a shared set to new holders, because a writer is waiting.
	ShrinkOnly bool
}

const (
	sharedSetType = 'H'
	tagSetFlags   = 'i'
	tagHolders    = 'h'

	flagShrinkOnly = 1
)

// Exclusive returns the key's exclusive lock, or nil.
func (e *LockEntry) Exclusive() *Lock {
	if e == nil || e.Shared {
		return nil
	}
	return &e.Holders[0]
}

// KeyBytes returns the length of all the keys that the holders name.
func (e *LockEntry) KeyBytes() (size int) {
	for i := range e.Holders {
		size += len(e.Holders[i].Primary)
		for _, key := range e.Holders[i].Secondaries {
			size += len(key)
		}
	}
	return size
}

// HeldBy returns the lock of the given transaction, exclusive or shared, or nil.
func (e *LockEntry) HeldBy(startTS tso.Timestamp) *Lock {
	if e != nil {
		for i := range e.Holders {
			if e.Holders[i].StartTS == startTS {
				return &e.Holders[i]
			}
		}
	}
	return nil
}

// Without returns e less the given transaction's lock, or nil if none is left.
func (e *LockEntry) Without(startTS tso.Timestamp) *LockEntry {
	if e.HeldBy(startTS) == nil {
		return e
	}
	if len(e.Holders) == 1 {
		return nil
	}
	rest := *e
	rest.Holders = slices.DeleteFunc(slices.Clone(e.Holders), func(l Lock) bool { return l.StartTS == startTS })
	return &rest
}

// WithShared returns the set e, or a new set, with l added or replaced.
func (e *LockEntry) WithShared(l *Lock) *LockEntry {
	set := &LockEntry{Shared: true}
	if e != nil {
		set.Holders, set.ShrinkOnly = slices.Clone(e.Holders), e.ShrinkOnly
	}
	if held := set.HeldBy(l.StartTS); held != nil {
		*held = *l
	} else {
		set.Holders = append(set.Holders, *l)
	}
	return set
}

// MayBePessimistic reports, without decoding it, whether an encoded entry can
// hold a pessimistic lock.
func MayBePessimistic(b []byte) bool {
	return len(b) > 0 && (b[0] == sharedSetType || Kind(b[0]) == KindPessimistic)
}

// Append appends the entry's encoding to dst.
func (e *LockEntry) Append(dst []byte) []byte {
	if !e.Shared {
		return e.Holders[0].Append(dst)
	}
	dst = append(dst, sharedSetType)
	if e.ShrinkOnly {
		dst = append(dst, tagSetFlags, flagShrinkOnly)
	}
	dst = binary.AppendUvarint(append(dst, tagHolders), uint64(len(e.Holders)))
	var holder []byte
	for i := range e.Holders {
		holder = e.Holders[i].Append(holder[:0])
		dst = appendBlob(dst, holder)
	}
	return dst
}

// Decode replaces e with the entry in b, reusing the space of its holders.
func (e *LockEntry) Decode(b []byte) error {
	*e = LockEntry{Holders: e.Holders[:0], Shared: len(b) > 0 && b[0] == sharedSetType}
	if !e.Shared {
		return e.decodeHolder(b)
	}
	r := reader{rest: b[1:]}
	for r.more() {
		switch r.byte() {
		case tagSetFlags:
			flags := r.byte()
			if e.ShrinkOnly = flags&flagShrinkOnly != 0; flags&^flagShrinkOnly != 0 {
				r.fail()
			}
		case tagHolders:
			for range r.count() {
				if e.decodeHolder(r.blob()) != nil || e.Holders[len(e.Holders)-1].Kind.ChangesValue() {
					r.fail()
					break
				}
			}
		default:
			r.skipRest()
		}
	}
	if len(e.Holders) == 0 {
		r.fail()
	}
	return r.err("shared lock", b)
}

func (e *LockEntry) decodeHolder(b []byte) error {
	e.Holders = append(e.Holders, Lock{})
	return e.Holders[len(e.Holders)-1].decode(b)
}
