package codec

import (
	"encoding/binary"
	"fmt"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

// Tags of the optional fields that lock and write records share.
const (
	tagShortValue = 'v'
	tagLastChange = 'l'
)

// LastChange lets a reader jump over a run of Lock and Rollback records. The
// zero value means unknown.
type LastChange struct {
	TS       tso.Timestamp // of the newest Put or Delete below, or zero if the key has no value
	Distance uint64        // about how many records down that is
}

// NoValue is the hint for a key that has no value below.
var NoValue = LastChange{Distance: 1}

// Known reports whether the hint says anything.
func (c LastChange) Known() bool { return c.Distance > 0 }

func appendLastChange(dst []byte, c LastChange) []byte {
	if !c.Known() {
		return dst
	}
	dst = binary.BigEndian.AppendUint64(append(dst, tagLastChange), uint64(c.TS))
	return binary.AppendUvarint(dst, c.Distance)
}

func appendShortValue(dst, value []byte) []byte {
	if value == nil {
		return dst
	}
	return append(append(dst, tagShortValue, byte(len(value))), value...)
}

func appendFixedField(dst []byte, tag byte, v uint64) []byte {
	if v == 0 {
		return dst
	}
	return binary.BigEndian.AppendUint64(append(dst, tag), v)
}

func appendUvarintField(dst []byte, tag byte, v uint64) []byte {
	if v == 0 {
		return dst
	}
	return binary.AppendUvarint(append(dst, tag), v)
}

func appendBlob(dst, b []byte) []byte {
	return append(binary.AppendVarint(dst, int64(len(b))), b...)
}

// A reader consumes the fields of a record. After the first malformed field it
// returns zeros, so a decoder checks once, at the end.
type reader struct {
	rest []byte
	bad  bool
}

func (r *reader) more() bool { return len(r.rest) > 0 }

func (r *reader) fail() { r.rest, r.bad = nil, true }

// skipRest ends parsing at an unknown tag, which a later version may have written.
func (r *reader) skipRest() { r.rest = nil }

func (r *reader) err(kind string, record []byte) error {
	if !r.bad {
		return nil
	}
	return fmt.Errorf("%w: malformed %s record %.32x", errs.ErrCorrupt, kind, record)
}

func (r *reader) bytes(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) byte() byte {
	if b := r.bytes(1); b != nil {
		return b[0]
	}
	return 0
}

func (r *reader) fixed() uint64 {
	if b := r.bytes(8); b != nil {
		return binary.BigEndian.Uint64(b)
	}
	return 0
}

func (r *reader) uvarint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// count reads the length of a list, which cannot exceed the bytes left.
func (r *reader) count() uint64 {
	n := r.uvarint()
	if n > uint64(len(r.rest)) {
		r.fail()
		return 0
	}
	return n
}

func (r *reader) blob() []byte {
	zigzag := r.uvarint()
	if zigzag%2 != 0 { // a negative length
		r.fail()
	}
	return r.bytes(zigzag / 2)
}

func (r *reader) shortValue() []byte { return r.bytes(uint64(r.byte())) }

func (r *reader) lastChange() LastChange {
	c := LastChange{tso.Timestamp(r.fixed()), r.uvarint()}
	if !c.Known() {
		return LastChange{}
	}
	return c
}
