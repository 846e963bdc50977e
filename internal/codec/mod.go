package codec

import (
	"encoding/binary"

	"github.com/perkv/perkv/internal/tso"
)

// A Family is one of the key spaces in the engine. Its value is the byte that
// its engine keys start with.
type Family byte

const (
	// FamilyLocal holds what is about the database as a whole: the timestamp limit,
	// the safe point, the map of regions. In a cluster, placement replicates it.
	FamilyLocal Family = 0x01
	// FamilyJournal lists the keys written lately, for garbage collection. It is
	// never replicated.
	FamilyJournal Family = 0x02
	// FamilyMember holds what a node of a cluster keeps for itself: who it is, and
	// its replicas' logs.
	FamilyMember Family = 0x03
	// FamilyDefault holds long values, by key and start timestamp.
	FamilyDefault Family = 'd'
	// FamilyLock holds a [LockEntry] for each locked key.
	FamilyLock Family = 'l'
	// FamilyWrite holds a [Write] for each key and commit timestamp.
	FamilyWrite Family = 'w'
)

// Versioned reports whether the family's keys end in a timestamp.
func (f Family) Versioned() bool { return f == FamilyDefault || f == FamilyWrite }

// A Mod sets or deletes one entry of a family.
type Mod struct {
	Family Family
	Delete bool
	TS     tso.Timestamp // only in a versioned family
	Key    []byte        // the user key, not encoded
	Value  []byte
}

// LongValue returns the value of the write record that mods[i] sets, if the
// same list sets it. A one-phase commit puts it just before its record.
func LongValue(mods []Mod, i int) []byte {
	if i > 0 {
		if m := &mods[i-1]; m.Family == FamilyDefault && !m.Delete && string(m.Key) == string(mods[i].Key) {
			return m.Value
		}
	}
	return nil
}

// AppendMods appends the encoding of a list, for sending it to another replica.
// Two encodings in a row are that of both lists in a row.
func AppendMods(dst []byte, mods ...Mod) []byte {
	for i := range mods {
		m := &mods[i]
		if m.Delete {
			dst = append(dst, byte(m.Family)|deleteBit)
		} else {
			dst = appendBlob(append(dst, byte(m.Family)), m.Value)
		}
		if dst = appendBlob(dst, m.Key); m.Family.Versioned() {
			dst = binary.BigEndian.AppendUint64(dst, uint64(m.TS))
		}
	}
	return dst
}

const deleteBit = 0x80

// DecodeMods reads what AppendMods wrote. It refuses a family that is not replicated.
func DecodeMods(b []byte) (mods []Mod, err error) {
	r := reader{rest: b}
	for r.more() {
		head := r.byte()
		m := Mod{Family: Family(head &^ deleteBit), Delete: head&deleteBit != 0}
		if !m.Delete {
			m.Value = r.blob()
		}
		switch m.Key = r.blob(); {
		case m.Family.Versioned():
			m.TS = tso.Timestamp(r.fixed())
		case m.Family != FamilyLock && m.Family != FamilyLocal:
			r.fail()
		}
		mods = append(mods, m)
	}
	return mods, r.err("modification", b)
}
