package engine

import (
	"bytes"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// An engine key is a prefix, which is a family byte and an encoded user key,
// and in a versioned family a suffix, which is a timestamp and a zero byte. No
// prefix ends in zero, so the last byte tells whether there is a suffix.
const suffixSize = codec.TimestampSize + 1

// comparer is bytewise, but tells Pebble where the prefix ends, so that one
// bloom filter entry covers all versions of a key. It is part of the format.
var comparer = &pebble.Comparer{
	Name:                 "perkv.v1",
	Compare:              bytes.Compare,
	Equal:                bytes.Equal,
	ComparePointSuffixes: bytes.Compare,
	CompareRangeSuffixes: bytes.Compare,
	AbbreviatedKey:       pebble.DefaultComparer.AbbreviatedKey,
	FormatKey:            pebble.DefaultComparer.FormatKey,
	Split:                prefixSize,
	// No prefix continues another, and none ends in 0xFF.
	ImmediateSuccessor: func(dst, prefix []byte) []byte {
		dst = append(dst, prefix...)
		dst[len(dst)-1]++
		return dst
	},
	// Index keys are shortened only within the prefix, so they remain valid keys.
	Separator: func(dst, a, b []byte) []byte {
		return shortened(dst, a, pebble.DefaultComparer.Separator(dst, a[:prefixSize(a)], b[:prefixSize(b)]))
	},
	Successor: func(dst, a []byte) []byte {
		return shortened(dst, a, pebble.DefaultComparer.Successor(dst, a[:prefixSize(a)]))
	},
}

// shortened returns candidate, which extends dst, unless it falls below a.
func shortened(dst, a, candidate []byte) []byte {
	if bytes.Compare(candidate[len(dst):], a) < 0 {
		return append(dst, a...)
	}
	return candidate
}

func prefixSize(key []byte) int {
	if n := len(key); n >= suffixSize && key[n-1] == 0 {
		return n - suffixSize
	}
	return len(key)
}

func keySize(f codec.Family, key []byte) int {
	if f.Versioned() {
		return 1 + codec.KeySize(key) + suffixSize
	}
	return 1 + codec.KeySize(key)
}

func appendPrefix(dst []byte, f codec.Family, key []byte) []byte {
	return codec.AppendKey(append(dst, byte(f)), key)
}

func appendSuffix(dst []byte, ts tso.Timestamp) []byte {
	return append(codec.AppendTimestamp(dst, ts), 0)
}

func appendKey(dst []byte, f codec.Family, key []byte, ts tso.Timestamp) []byte {
	if dst = appendPrefix(dst, f, key); f.Versioned() {
		return appendSuffix(dst, ts)
	}
	return dst
}

// splitKey returns an engine key's prefix and its timestamp, if it has one.
func splitKey(key []byte) (prefix []byte, ts tso.Timestamp) {
	n := prefixSize(key)
	if n < len(key) {
		ts = codec.DecodeTimestamp([codec.TimestampSize]byte(key[n:]))
	}
	return key[:n], ts
}

// userKey appends to dst the user key in a prefix.
func userKey(dst, prefix []byte) ([]byte, error) {
	if len(prefix) == 0 {
		return nil, fmt.Errorf("%w: key without a family", errs.ErrCorrupt)
	}
	return codec.DecodeKey(dst, prefix[1:])
}

// bounds returns the engine keys that enclose a span of one family.
func bounds(f codec.Family, s span.Span) (lower, upper []byte) {
	lower = appendPrefix(make([]byte, 0, keySize(f, s.Start)+keySize(f, s.End)), f, s.Start)
	if len(s.End) == 0 {
		return lower, []byte{byte(f) + 1}
	}
	return lower, appendPrefix(lower[len(lower):], f, s.End)
}
