// Package span describes ranges of user keys.
package span

import (
	"bytes"
	"slices"
	"sort"
)

// A Span is the keys in [Start, End). An empty End is unbounded, so the zero
// Span holds every key.
type Span struct{ Start, End []byte }

// Point returns the span that holds only key.
func Point(key []byte) Span { return Closed(key, key) }

// Closed returns the span from first to last, both included.
func Closed(first, last []byte) Span { return Span{first, Next(last)} }

// Next returns, in a new slice, the smallest key greater than key.
func Next(key []byte) []byte { return slices.Concat(key, []byte{0}) }

// Clone returns a copy of s that shares no bytes with it.
func (s Span) Clone() Span { return Span{bytes.Clone(s.Start), bytes.Clone(s.End)} }

// Empty reports whether s holds no key.
func (s Span) Empty() bool { return !s.EndsAfter(s.Start) }

// IsPoint reports whether s holds Start and no other key.
func (s Span) IsPoint() bool {
	n := len(s.Start)
	return len(s.End) == n+1 && s.End[n] == 0 && bytes.HasPrefix(s.End, s.Start)
}

// EndsAfter reports whether key is below the end of s.
func (s Span) EndsAfter(key []byte) bool { return len(s.End) == 0 || bytes.Compare(key, s.End) < 0 }

// Contains reports whether key is in s.
func (s Span) Contains(key []byte) bool { return bytes.Compare(s.Start, key) <= 0 && s.EndsAfter(key) }

// Covers reports whether every key of o is in s.
func (s Span) Covers(o Span) bool {
	return bytes.Compare(s.Start, o.Start) <= 0 && (len(s.End) == 0 || len(o.End) > 0 && bytes.Compare(o.End, s.End) <= 0)
}

// Overlaps reports whether some key is in both spans.
func (s Span) Overlaps(o Span) bool { return !s.Intersect(o).Empty() }

// Intersect returns the keys that are in both spans.
func (s Span) Intersect(o Span) Span {
	if bytes.Compare(o.Start, s.Start) > 0 {
		s.Start = o.Start
	}
	if len(o.End) > 0 && s.EndsAfter(o.End) {
		s.End = o.End
	}
	return s
}

// Hull returns the smallest span that holds both spans.
func (s Span) Hull(o Span) Span {
	if bytes.Compare(o.Start, s.Start) < 0 {
		s.Start = o.Start
	}
	if len(s.End) > 0 && o.EndsAfter(s.End) {
		s.End = o.End
	}
	return s
}

// Cut divides s at key, for a scan that has just passed key: done holds key
// and everything scanned before it. Neither result shares bytes with key.
func (s Span) Cut(key []byte, reverse bool) (done, rest Span) {
	if !reverse {
		next := Next(key)
		return Span{s.Start, next}, Span{next, s.End}
	}
	if len(key) == 0 {
		return s, None
	}
	key = bytes.Clone(key)
	return Span{key, s.End}, Span{s.Start, key}
}

// Beyond returns what a scan of s has left once it has covered first, which
// begins where s does.
func (s Span) Beyond(first Span, reverse bool) Span {
	switch {
	case reverse && len(first.Start) > 0:
		return Span{s.Start, first.Start}
	case !reverse && len(first.End) > 0:
		return Span{first.End, s.End}
	}
	return None
}

// None is a span that holds no key.
var None = Span{[]byte{0}, []byte{0}}

// Compare orders two keys as a scan in the given direction meets them.
func Compare(a, b []byte, reverse bool) int {
	if reverse {
		return bytes.Compare(b, a)
	}
	return bytes.Compare(a, b)
}

// Merge sorts spans in place, joins those that overlap or touch, and returns
// the result. It drops empty ones, whose ends would be out of order.
func Merge(spans []Span) []Span {
	spans = slices.DeleteFunc(spans, Span.Empty)
	slices.SortFunc(spans, func(a, b Span) int { return bytes.Compare(a.Start, b.Start) })
	merged := spans[:0]
	for _, s := range spans {
		if n := len(merged); n > 0 && (merged[n-1].EndsAfter(s.Start) || bytes.Equal(merged[n-1].End, s.Start)) {
			merged[n-1] = merged[n-1].Hull(s)
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}

// Search returns the index of the first of some merged spans that ends after key.
func Search(merged []Span, key []byte) int {
	return sort.Search(len(merged), func(i int) bool { return merged[i].EndsAfter(key) })
}

// AnyContains reports whether key is in one of some merged spans.
func AnyContains(merged []Span, key []byte) bool {
	i := Search(merged, key)
	return i < len(merged) && merged[i].Contains(key)
}
