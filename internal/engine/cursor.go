package engine

import (
	"bytes"
	"cmp"

	"github.com/cockroachdb/pebble/v2"

	"github.com/perkv/perkv/internal/tso"
)

// maxSteps is how many versions a cursor steps over before it seeks instead. That
// many cost about what a seek through several levels does.
const maxSteps = 24

type cursor struct {
	*pebble.Iterator
	visit       Visitor
	err         error
	key, target []byte
	emitted     int
}

// skipped returns the moves within Pebble that led to no visit. Those include
// the steps over records that are deleted but not yet compacted away.
func (c *cursor) skipped() int {
	const internal = pebble.InternalIterCall
	s := c.Stats()
	moves := s.ForwardSeekCount[internal] + s.ForwardStepCount[internal] + s.ReverseSeekCount[internal] + s.ReverseStepCount[internal]
	lookahead := 1 + min(s.ReverseSeekCount[internal], 1)
	return max(moves-c.emitted-lookahead, 0)
}

func (c *cursor) value() []byte {
	value, err := c.ValueAndErr()
	c.err = cmp.Or(c.err, err)
	return value
}

func (c *cursor) emit(prefix []byte, ts tso.Timestamp, value []byte) bool {
	if c.emitted++; c.err == nil {
		c.key, c.err = userKey(c.key[:0], prefix)
	}
	return c.err == nil && c.visit(c.key, ts, value)
}

func (c *cursor) newestForward(ts tso.Timestamp) {
	for valid := c.First(); valid; {
		prefix, at := splitKey(c.Key())
		if at > ts {
			c.target = appendSuffix(append(c.target[:0], prefix...), ts)
			valid = advance(c.Iterator, c.target)
		} else {
			valid = c.emit(prefix, at, c.value()) && c.NextPrefix()
		}
	}
}

// advance moves an iterator that is before target to the first entry at or after it.
func advance(it *pebble.Iterator, target []byte) bool {
	for range maxSteps {
		if !it.Next() {
			return false
		}
		if bytes.Compare(it.Key(), target) >= 0 {
			return true
		}
	}
	return it.SeekGE(target)
}

// moveTo moves an iterator to target, which is likely a few entries on in the
// given direction. It reports whether target is there.
func moveTo(it *pebble.Iterator, target []byte, reverse bool) bool {
	switch {
	case !it.Valid() || (bytes.Compare(it.Key(), target) > 0) != reverse:
		it.SeekGE(target)
	case !reverse:
		if !bytes.Equal(it.Key(), target) {
			advance(it, target)
		}
	default:
		for steps := 0; it.Prev() && bytes.Compare(it.Key(), target) > 0; steps++ {
			if steps == maxSteps {
				it.SeekGE(target)
				break
			}
		}
	}
	return it.Valid() && bytes.Equal(it.Key(), target)
}

// newestBackward meets each key's versions oldest first, so it learns which one
// it wants only when it has moved past it.
func (c *cursor) newestBackward(ts tso.Timestamp) {
	var prefix, best []byte
	for valid := c.Last(); valid; {
		current, _ := splitKey(c.Key())
		prefix = append(prefix[:0], current...)
		var bestTS tso.Timestamp
		found := false
		keep := func() {
			if _, at := splitKey(c.Key()); at <= ts && bytes.HasPrefix(c.Key(), prefix) {
				best, bestTS, found = append(best[:0], c.value()...), at, true
			}
		}
		for steps := 0; valid && bytes.HasPrefix(c.Key(), prefix); steps++ {
			if steps < maxSteps {
				keep()
				valid = c.Prev()
				continue
			}
			if c.target = appendSuffix(append(c.target[:0], prefix...), ts); c.SeekGE(c.target) {
				keep()
			}
			valid = c.Error() == nil && c.SeekLT(prefix)
		}
		if c.Error() != nil || found && !c.emit(prefix, bestTS, best) {
			return
		}
	}
}
