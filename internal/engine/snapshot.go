package engine

import (
	"bytes"
	"cmp"

	"github.com/cockroachdb/pebble/v2"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A Snapshot is the families as they were at its first read. It costs nothing
// until then. The bytes that Get and Seek return are valid until either is
// called again, and those given to a visitor until it returns.
type Snapshot struct {
	engine *Engine
	points *pebble.Iterator
	key    []byte
}

// Snapshot returns a snapshot, which must be released.
func (e *Engine) Snapshot() Snapshot { return Snapshot{engine: e} }

// Release lets go of the snapshot's state. The next read sees a newer one.
func (s *Snapshot) Release() {
	if s.points != nil {
		_ = s.points.Close() // repeats the error of the last read, if any
		s.points = nil
		s.engine.inUse.RUnlock()
	}
}

func (s *Snapshot) pin() (err error) {
	if s.points != nil {
		return nil
	}
	if err := s.engine.enter(); err != nil {
		return err
	}
	if s.points, err = s.engine.db.NewIter(&pebble.IterOptions{UseL6Filters: true}); err != nil {
		s.engine.inUse.RUnlock()
	}
	return err
}

// Seek returns the key's newest entry at or below ts. In a family without
// versions, ts means nothing.
func (s *Snapshot) Seek(f codec.Family, key []byte, ts tso.Timestamp) (at tso.Timestamp, value []byte, found bool, err error) {
	if err := s.pin(); err != nil {
		return 0, nil, false, err
	}
	s.key = appendKey(s.key[:0], f, key, ts)
	if !s.points.SeekPrefixGE(s.key) {
		return 0, nil, false, classify(s.points.Error())
	}
	_, at = splitKey(s.points.Key())
	value, err = s.points.ValueAndErr()
	return at, value, err == nil, classify(err)
}

// Get returns the key's entry at exactly ts, which is zero in a family without
// versions.
func (s *Snapshot) Get(f codec.Family, key []byte, ts tso.Timestamp) (value []byte, found bool, err error) {
	at, value, found, err := s.Seek(f, key, ts)
	return value, found && at == ts, err
}

// A Visitor is given entries in turn, and returns false to stop.
type Visitor func(key []byte, ts tso.Timestamp, value []byte) bool

// Entries visits every entry of a family in a span.
func (s *Snapshot) Entries(f codec.Family, in span.Span, reverse bool, visit Visitor) error {
	return s.walk(f, in, visit, func(c *cursor) {
		first, next := c.First, c.Next
		if reverse {
			first, next = c.Last, c.Prev
		}
		for valid := first(); valid; valid = next() {
			if prefix, ts := splitKey(c.Key()); !c.emit(prefix, ts, c.value()) {
				return
			}
		}
	})
}

// Newest visits, for each key in a span, its newest write record at or below ts.
func (s *Snapshot) Newest(in span.Span, reverse bool, ts tso.Timestamp, visit Visitor) error {
	return s.walk(codec.FamilyWrite, in, visit, func(c *cursor) {
		if reverse {
			c.newestBackward(ts)
		} else {
			c.newestForward(ts)
		}
	})
}

func (s *Snapshot) walk(f codec.Family, in span.Span, visit Visitor, run func(*cursor)) error {
	if err := s.pin(); err != nil || in.Empty() {
		return err
	}
	lower, upper := bounds(f, in)
	it, err := s.points.Clone(pebble.CloneOptions{IterOptions: &pebble.IterOptions{LowerBound: lower, UpperBound: upper}})
	if err != nil {
		return err
	}
	c := cursor{Iterator: it, visit: visit}
	run(&c)
	return classify(cmp.Or(c.err, it.Close()))
}

// maxSteps is how many versions a cursor steps over before it seeks instead.
const maxSteps = 8

type cursor struct {
	*pebble.Iterator
	visit       Visitor
	err         error
	key, target []byte
}

func (c *cursor) value() []byte {
	value, err := c.ValueAndErr()
	c.err = cmp.Or(c.err, err)
	return value
}

func (c *cursor) emit(prefix []byte, ts tso.Timestamp, value []byte) bool {
	if c.err == nil {
		c.key, c.err = userKey(c.key[:0], prefix)
	}
	return c.err == nil && c.visit(c.key, ts, value)
}

func (c *cursor) newestForward(ts tso.Timestamp) {
	for valid := c.First(); valid; valid = c.advance() {
		prefix, at := splitKey(c.Key())
		c.target = append(c.target[:0], prefix...)
		if at > ts {
			c.target = appendSuffix(c.target, ts)
		} else if c.emit(prefix, at, c.value()) {
			c.target[len(prefix)-1]++ // past every version, and before the next key
		} else {
			return
		}
	}
}

// advance moves to the first entry at or after c.target.
func (c *cursor) advance() bool {
	for range maxSteps {
		if !c.Next() {
			return false
		}
		if bytes.Compare(c.Key(), c.target) >= 0 {
			return true
		}
	}
	return c.SeekGE(c.target)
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
