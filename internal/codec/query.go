package codec

import (
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A Query asks the write family for each key of a span, with its newest record
// at or below a timestamp. The answer may instead be the Put or Delete that the
// record leads to.
type Query struct {
	Span    span.Span
	Reverse bool
	TS      tso.Timestamp
	// Rows is about how many keys will be taken.
	Rows int
	// KeysOnly lets values be left empty.
	KeysOnly bool
	// DeletesAbove asks for every Delete newer than it. Others may be left out.
	DeletesAbove tso.Timestamp
}

// A Visitor is given the answers to a query, and returns false to stop. It may
// keep the bytes of any but a Delete, though not change them until the query ends.
type Visitor = func(key []byte, v *Version) bool
