package codec

import "github.com/perkv/perkv/internal/tso"

// A Family is one of the key spaces in the engine. Its value is the byte that
// its engine keys start with.
type Family byte

const (
	// FamilyLocal holds data that belongs to this node and is never replicated.
	FamilyLocal Family = 0x01
	// FamilyJournal lists the keys written lately, for garbage collection. It is
	// not replicated either.
	FamilyJournal Family = 0x02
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
