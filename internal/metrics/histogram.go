package metrics

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// Buckets is the size of a histogram. The last bucket has no upper bound.
const Buckets = 29

const firstBoundBits = 8

// Bound returns the longest duration in a bucket: 256 ns, doubling up to 34 s.
func Bound(bucket int) time.Duration { return 1 << (firstBoundBits + bucket) }

// A Histogram counts durations. It is safe for concurrent use, and its zero
// value is ready.
type Histogram struct {
	sum     atomic.Int64
	buckets [Buckets]atomic.Int64
}

// Observe counts one duration.
func (h *Histogram) Observe(d time.Duration) {
	h.sum.Add(int64(d))
	h.buckets[min(bits.Len64(uint64(max(d-1, 0))>>firstBoundBits), Buckets-1)].Add(1)
}

// Read returns what has been counted.
func (h *Histogram) Read() Latency {
	l := Latency{Sum: time.Duration(h.sum.Load())}
	for i := range l.Buckets {
		l.Buckets[i] = h.buckets[i].Load()
		l.Count += l.Buckets[i]
	}
	return l
}

// A Latency is a reading of a [Histogram].
type Latency struct {
	Count   int64
	Sum     time.Duration
	Buckets [Buckets]int64
}

// Add returns two readings as one.
func (l Latency) Add(other Latency) Latency {
	l.Count += other.Count
	l.Sum += other.Sum
	for i, n := range other.Buckets {
		l.Buckets[i] += n
	}
	return l
}

// Sub returns what has been counted since an earlier reading.
func (l Latency) Sub(earlier Latency) Latency {
	l.Count -= earlier.Count
	l.Sum -= earlier.Sum
	for i, n := range earlier.Buckets {
		l.Buckets[i] -= n
	}
	return l
}

// Quantile estimates the duration that a fraction q of all do not exceed. It is
// within the right bucket, and zero if nothing was counted.
func (l Latency) Quantile(q float64) time.Duration {
	rank := min(max(q, 0), 1) * float64(l.Count)
	var low time.Duration
	for i, n := range l.Buckets {
		if n > 0 && rank <= float64(n) {
			return low + time.Duration(float64(Bound(i)-low)*rank/float64(n))
		}
		rank, low = rank-float64(n), Bound(i)
	}
	return 0
}
