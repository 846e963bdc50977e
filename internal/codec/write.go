package codec

import (
	"encoding/binary"

	"github.com/perkv/perkv/internal/tso"
)

// A Kind says what a lock or write record does to its key. Its value is the
// record's first byte.
type Kind byte

const (
	// KindPut sets the key's value.
	KindPut Kind = 'P'
	// KindDelete removes the key's value.
	KindDelete Kind = 'D'
	// KindLock changes nothing, but conflicts with concurrent writers.
	KindLock Kind = 'L'
	// KindRollback is a write record that refuses a dead transaction's late requests.
	KindRollback Kind = 'R'
	// KindPessimistic is a lock that reserves the key for a write still to come.
	KindPessimistic Kind = 'S'
)

// ChangesValue reports whether the kind is Put or Delete. Readers pass over
// all others.
func (k Kind) ChangesValue() bool { return k == KindPut || k == KindDelete }

func (k Kind) String() string {
	switch k {
	case KindPut:
		return "put"
	case KindDelete:
		return "delete"
	case KindLock:
		return "lock"
	case KindRollback:
		return "rollback"
	case KindPessimistic:
		return "pessimistic"
	}
	return "none"
}

// A Write records how a transaction ended on one key.
type Write struct {
	Kind Kind
	// Overlapped marks a commit that stands in for the Rollback of the
	// transaction whose start timestamp equals its commit timestamp.
	Overlapped bool
	// HasFence tells a Fence of zero, which means no newer value, from none.
	HasFence bool
	StartTS  tso.Timestamp
	// Short is the value if it is short, and nil otherwise. It is empty but not
	// nil for an empty value.
	Short []byte
	// Fence is the commit timestamp of the next newer Put or Delete. Setting
	// Overlapped rewrites a record, which can revive it on a replica that has
	// already collected both; a read at or above Fence knows to ignore it.
	Fence      tso.Timestamp
	LastChange LastChange
	Source     uint64
}

// A Version is a write record together with its place in the key's history.
// The zero Version means that there is no record.
type Version struct {
	Write
	CommitTS tso.Timestamp
	// Long is the value of a long Put, if whoever found the record had it at hand.
	Long []byte
}

// Found reports whether v holds a record.
func (v *Version) Found() bool { return v.Kind != 0 }

const (
	tagOverlapped  = 'R'
	tagFence       = 'F'
	tagWriteSource = 'S'

	protectedMark = "p"
)

// NewRollback returns a Rollback record. A protected one is never collapsed.
func NewRollback(startTS tso.Timestamp, protected bool) Write {
	w := Write{Kind: KindRollback, StartTS: startTS}
	if protected {
		w.Short = []byte(protectedMark)
	}
	return w
}

// Protected reports whether w is a protected Rollback.
func (w *Write) Protected() bool { return w.Kind == KindRollback && string(w.Short) == protectedMark }

// HasLongValue reports whether w's value is in the default family.
func (w *Write) HasLongValue() bool { return w.Kind == KindPut && w.Short == nil }

// Append appends the record's encoding to dst.
func (w *Write) Append(dst []byte) []byte {
	dst = binary.AppendUvarint(append(dst, byte(w.Kind)), uint64(w.StartTS))
	dst = appendShortValue(dst, w.Short)
	if w.Overlapped {
		dst = append(dst, tagOverlapped)
	}
	if w.HasFence {
		dst = binary.BigEndian.AppendUint64(append(dst, tagFence), uint64(w.Fence))
	}
	dst = appendLastChange(dst, w.LastChange)
	return appendUvarintField(dst, tagWriteSource, w.Source)
}

// Decode replaces w with the record in b.
func (w *Write) Decode(b []byte) error {
	r := reader{rest: b}
	*w = Write{}
	w.Kind, w.StartTS = Kind(r.byte()), tso.Timestamp(r.uvarint())
	if !w.Kind.ChangesValue() && w.Kind != KindLock && w.Kind != KindRollback {
		r.fail()
	}
	for r.more() {
		switch r.byte() {
		case tagShortValue:
			w.Short = r.shortValue()
		case tagOverlapped:
			w.Overlapped = true
		case tagFence:
			w.HasFence, w.Fence = true, tso.Timestamp(r.fixed())
		case tagLastChange:
			w.LastChange = r.lastChange()
		case tagWriteSource:
			w.Source = r.uvarint()
		default:
			r.skipRest()
		}
	}
	return r.err("write", b)
}
