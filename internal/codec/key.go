// Package codec defines the bytes that perkv stores: keys, lock records and
// write records. They are TiKV's formats; docs/storage-format.md lays them out.
//
// Decoders never panic. Damaged input gives an error that wraps
// [errs.ErrCorrupt]. A decoded record shares bytes with its input.
package codec

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

const (
	// MaxKeySize is the longest user key whose encoding fits in 8 KiB.
	MaxKeySize = 7279
	// MaxValueSize is the longest value.
	MaxValueSize = 8 << 20
	// MaxShortValue is the longest value that rides inside its record. Longer
	// ones go to the default family.
	MaxShortValue = 255
	// TimestampSize is the length of an encoded timestamp.
	TimestampSize = 8
)

const (
	groupSize  = 8
	fullMarker = 0xFF
)

var padding [groupSize]byte

// KeySize returns the length of key's encoding.
func KeySize(key []byte) int { return (len(key)/groupSize + 1) * (groupSize + 1) }

// AppendKey appends the memcomparable form of key. It sorts as the keys do, and
// no encoded key is a prefix of another, so a timestamp can follow it.
func AppendKey(dst, key []byte) []byte {
	for ; len(key) >= groupSize; key = key[groupSize:] {
		dst = append(append(dst, key[:groupSize]...), fullMarker)
	}
	pad := groupSize - len(key)
	return append(append(append(dst, key...), padding[:pad]...), byte(fullMarker-pad))
}

// DecodeKey appends to dst the key that encoded holds.
func DecodeKey(dst, encoded []byte) ([]byte, error) {
	for rest := encoded; len(rest) > groupSize; rest = rest[groupSize+1:] {
		pad := int(fullMarker - rest[groupSize])
		if pad == 0 {
			dst = append(dst, rest[:groupSize]...)
			continue
		}
		if pad > groupSize || len(rest) > groupSize+1 || !bytes.Equal(rest[groupSize-pad:groupSize], padding[:pad]) {
			break
		}
		return append(dst, rest[:groupSize-pad]...), nil
	}
	return nil, fmt.Errorf("%w: malformed key %x", errs.ErrCorrupt, encoded)
}

// AppendTimestamp appends ts inverted, so that newer versions sort first.
func AppendTimestamp(dst []byte, ts tso.Timestamp) []byte {
	return binary.BigEndian.AppendUint64(dst, ^uint64(ts))
}

// DecodeTimestamp reads what AppendTimestamp wrote.
func DecodeTimestamp(b [TimestampSize]byte) tso.Timestamp {
	return tso.Timestamp(^binary.BigEndian.Uint64(b[:]))
}
