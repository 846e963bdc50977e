package text

import (
	"bytes"
	"iter"

	"github.com/perkv/perkv"
)

// A Scan is a scan as people ask for it. A key must meet all the bounds given.
type Scan struct {
	Prefix, Start, End string
	Reverse, KeysOnly  bool
	Limit              int // zero is none
}

// Range returns the keys that the scan covers.
func (s Scan) Range() perkv.Range {
	r := perkv.Prefix([]byte(s.Prefix))
	r.Reverse, r.KeysOnly = s.Reverse, s.KeysOnly
	if start := []byte(s.Start); bytes.Compare(start, r.Start) > 0 {
		r.Start = start
	}
	if end := []byte(s.End); len(end) > 0 && (len(r.End) == 0 || bytes.Compare(end, r.End) < 0) {
		r.End = end
	}
	return r
}

// Pairs runs the scan. It reads nothing past the limit, so tx does not come to
// depend on a key that nobody saw.
func (s Scan) Pairs(tx *perkv.Txn) iter.Seq2[perkv.Pair, error] {
	return func(yield func(perkv.Pair, error) bool) {
		n := 0
		for pair, err := range tx.Scan(s.Range()) {
			if n++; !yield(pair, err) || n == s.Limit {
				return
			}
		}
	}
}
