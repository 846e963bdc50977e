package tablekey

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/perkv/perkv/internal/codec"
)

// A Datum is the value of one column. Datums of one type sort by value, after
// NULL and before [Max]. They can be compared with ==, and the zero Datum is NULL.
type Datum struct {
	flag byte
	body string
}

const (
	flagNull     = 0x00
	flagBytes    = 0x01
	flagInt      = 0x03
	flagUint     = 0x04
	flagFloat    = 0x05
	flagDecimal  = 0x06
	flagDuration = 0x07
	flagMax      = 0xfa

	intSize = 8
	signBit = 1 << 63
)

// Null returns SQL's NULL.
func Null() Datum { return Datum{} }

// Max returns a datum above all others, for the end of a range.
func Max() Datum { return Datum{flag: flagMax} }

// Int returns a signed integer.
func Int(v int64) Datum { return Datum{flagInt, string(appendInt(nil, v))} }

// Uint returns an unsigned integer.
func Uint(v uint64) Datum { return Datum{flagUint, string(binary.BigEndian.AppendUint64(nil, v))} }

// Float returns a floating-point number. The two zeros are the same datum.
func Float(v float64) Datum {
	bits := math.Float64bits(v)
	if bits > signBit {
		return Datum{flagFloat, Uint(^bits).body}
	}
	return Datum{flagFloat, Uint(bits | signBit).body}
}

// Duration returns a length of time.
func Duration(v time.Duration) Datum { return Datum{flagDuration, Int(int64(v)).body} }

// Bytes returns a string of bytes.
func Bytes(v []byte) Datum { return Datum{flagBytes, string(codec.AppendKey(nil, v))} }

// String is [Bytes] for a string. It sorts by bytes, under no collation.
func String(v string) Datum { return Bytes([]byte(v)) }

// Value returns an int64, uint64, float64, time.Duration or []byte, a decimal as
// a string, or nil for NULL and Max.
func (d Datum) Value() any {
	// A Datum is well formed, or it could not have been made.
	switch body := []byte(d.body); d.flag {
	case flagInt:
		return readInt(body)
	case flagUint:
		return binary.BigEndian.Uint64(body)
	case flagFloat:
		bits := binary.BigEndian.Uint64(body)
		if bits < signBit {
			return math.Float64frombits(^bits)
		}
		return math.Float64frombits(bits &^ signBit)
	case flagDuration:
		return time.Duration(readInt(body))
	case flagBytes:
		v, _ := codec.DecodeKey([]byte{}, body)
		return v
	case flagDecimal:
		v, _ := readDecimal(body)
		return v
	}
	return nil
}

// String shows the value, with bytes as a quoted Go string.
func (d Datum) String() string {
	switch d.flag {
	case flagNull:
		return "NULL"
	case flagMax:
		return "MAX"
	case flagBytes:
		return strconv.Quote(string(d.Value().([]byte)))
	}
	return fmt.Sprint(d.Value())
}

func (d Datum) append(dst []byte) []byte { return append(append(dst, d.flag), d.body...) }

func appendDatums(dst []byte, datums []Datum) []byte {
	for _, d := range datums {
		dst = d.append(dst)
	}
	return dst
}

// appendInt flips the sign bit, which puts negative numbers first.
func appendInt(dst []byte, v int64) []byte {
	return binary.BigEndian.AppendUint64(dst, uint64(v)^signBit)
}

func readInt(b []byte) int64 { return int64(binary.BigEndian.Uint64(b) ^ signBit) }

func splitDatums(b []byte) (datums []Datum, err error) {
	for len(b) > 0 {
		size, ok := bodySize(b[0], b[1:])
		if !ok {
			return nil, fmt.Errorf("%w: column %d, of type %#x, cannot be read", ErrMalformed, len(datums)+1, b[0])
		}
		datums, b = append(datums, Datum{b[0], string(b[1 : 1+size])}), b[1+size:]
	}
	return datums, nil
}

// bodySize returns how much of b a datum takes, if b starts with a well-formed one.
func bodySize(flag byte, b []byte) (size int, ok bool) {
	switch flag {
	case flagNull, flagMax:
		return 0, true
	case flagInt, flagUint, flagFloat, flagDuration:
		return intSize, len(b) >= intSize
	case flagDecimal:
		_, size = readDecimal(b)
		return size, size > 0
	case flagBytes:
		// Groups of eight bytes and a marker, which is 0xff in all but the last.
		const group = 9
		for size = group; size <= len(b); size += group {
			if b[size-1] != 0xff {
				_, err := codec.DecodeKey(nil, b[:size])
				return size, err == nil
			}
		}
	}
	return 0, false
}
