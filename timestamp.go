package perkv

import (
	"time"

	"github.com/perkv/perkv/internal/tso"
)

// A Timestamp is a point in the database's history: Unix milliseconds shifted
// left by 18 bits, plus a count within the millisecond. Timestamps never repeat
// or go back, whatever the clock does.
type Timestamp uint64

// TimestampAt returns the timestamp of a wall time.
func TimestampAt(t time.Time) Timestamp { return Timestamp(tso.At(t)) }

// Time returns the wall time of the timestamp, to the millisecond.
func (ts Timestamp) Time() time.Time { return ts.internal().Time() }

func (ts Timestamp) internal() tso.Timestamp { return tso.Timestamp(ts) }
