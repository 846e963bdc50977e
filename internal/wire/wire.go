// Package wire translates between TiKV's protocol and the commands and errors of
// package mvcc. Each thing has both of its directions side by side: the server
// uses one and the remote client the other.
package wire

import (
	"fmt"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/tso"
)

type ts = tso.Timestamp

// A pairs lists the values of one of our enumerations, each beside the protocol's.
type pairs[Ours, Theirs comparable] []struct {
	ours   Ours
	theirs Theirs
}

func (p pairs[Ours, Theirs]) out(v Ours) (theirs Theirs) {
	for _, pair := range p {
		if pair.ours == v {
			return pair.theirs
		}
	}
	return theirs
}

// in notes in err a value that it does not know.
func (p pairs[Ours, Theirs]) in(v Theirs, err *error) (ours Ours) {
	for _, pair := range p {
		if pair.theirs == v {
			return pair.ours
		}
	}
	if err != nil {
		*err = fmt.Errorf("%w: unexpected %T %v", mvcc.ErrInvalid, v, v)
	}
	return ours
}

func convert[To, From ~uint64](values []From) []To {
	if len(values) == 0 {
		return nil
	}
	out := make([]To, len(values))
	for i, v := range values {
		out[i] = To(v)
	}
	return out
}

// Present returns the value of a key that exists. The protocol does not tell an
// empty value from none.
func Present(value []byte) []byte {
	if value == nil {
		return []byte{}
	}
	return value
}
