package tso

import (
	"math"
	"time"
)

// A Timestamp is Unix milliseconds in its high 46 bits and a logical counter
// in its low 18. Zero means unset.
type Timestamp uint64

// Max is the read timestamp that means the latest committed version.
const Max Timestamp = math.MaxUint64

const logicalBits = 18

// At returns the timestamp of a wall time. The logical part holds the fraction
// of the millisecond, so that a time taken between two commits falls between
// their timestamps. Times out of range give the nearest timestamp.
func At(t time.Time) Timestamp {
	switch ms := t.UnixMilli(); {
	case ms < 0:
		return 0
	case ms > int64(Max>>logicalBits):
		return Max
	default:
		return Timestamp(ms)<<logicalBits + ticks(time.Duration(t.Nanosecond())%time.Millisecond)
	}
}

// Physical returns the timestamp's Unix milliseconds.
func (ts Timestamp) Physical() uint64 { return uint64(ts >> logicalBits) }

// Logical returns the timestamp's count within its millisecond.
func (ts Timestamp) Logical() uint64 { return uint64(ts) % (1 << logicalBits) }

// FromParts is the inverse of Physical and Logical.
func FromParts(physical, logical int64) Timestamp { return Timestamp(physical<<logicalBits + logical) }

// Time returns the timestamp's wall time, to the millisecond.
func (ts Timestamp) Time() time.Time { return time.UnixMilli(int64(ts.Physical())) }

// Add returns the timestamp d later. d must not be negative.
func (ts Timestamp) Add(d time.Duration) Timestamp { return ts + ticks(d) }

// Sub returns the timestamp d earlier, or zero. d must not be negative.
func (ts Timestamp) Sub(d time.Duration) Timestamp { return ts - min(ts, ticks(d)) }

func ticks(d time.Duration) Timestamp {
	const ms = Timestamp(time.Millisecond)
	return Timestamp(d)/ms<<logicalBits + Timestamp(d)%ms<<logicalBits/ms
}
