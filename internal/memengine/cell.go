package memengine

import (
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// A cell is one Put or Delete, as a page stores it: a header, the key, and the
// value. In place of a value that stays on disk it holds the start timestamp
// that finds it there.
type cell []byte

const (
	cellCommitTS = 0  // uint64
	cellKeyLen   = 8  // uint16
	cellForm     = 10 // byte
	cellHeader   = 11
)

const (
	formValue byte = iota
	formOnDisk
	formDeleted
)

// appendCell appends the cell of a Put or Delete, with its value if that is at
// hand and leaves the cell within maxSize.
func appendCell(dst, key []byte, v *codec.Version, maxSize int) []byte {
	form, value := formValue, v.Short
	if value == nil {
		value = v.Long
	}
	var startTS [8]byte
	switch {
	case v.Kind == codec.KindDelete:
		form, value = formDeleted, nil
	case value == nil || v.Short == nil && cellHeader+len(key)+len(value) > maxSize:
		form, value = formOnDisk, le.AppendUint64(startTS[:0], uint64(v.StartTS))
	}
	dst = le.AppendUint64(dst, uint64(v.CommitTS))
	dst = le.AppendUint16(dst, uint16(len(key)))
	return append(append(append(dst, form), key...), value...)
}

func (c cell) commitTS() tso.Timestamp { return tso.Timestamp(le.Uint64(c[cellCommitTS:])) }
func (c cell) keyEnd() int             { return cellHeader + int(le.Uint16(c[cellKeyLen:])) }
func (c cell) key() []byte             { return c[cellHeader:c.keyEnd():c.keyEnd()] }
func (c cell) deleted() bool           { return c[cellForm] == formDeleted }

// decode points v into the cell, which may have been cut off after its key. The
// start timestamp is set only where it is needed to find the value.
func (c cell) decode(v *codec.Version) (key []byte) {
	keyEnd := c.keyEnd()
	v.Kind, v.CommitTS, v.StartTS, v.Short = codec.KindPut, c.commitTS(), 0, c[keyEnd:len(c):len(c)]
	switch form := c[cellForm]; {
	case form == formDeleted:
		v.Kind, v.Short = codec.KindDelete, nil
	case form == formOnDisk && len(v.Short) > 0:
		v.StartTS, v.Short = tso.Timestamp(le.Uint64(v.Short)), nil
	}
	return c[cellHeader:keyEnd:keyEnd]
}
