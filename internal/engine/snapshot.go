package engine

import (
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
	values *pebble.Iterator // for NextValue
	key    []byte
}

// Snapshot returns a snapshot, which must be released.
func (e *Engine) Snapshot() Snapshot { return Snapshot{engine: e} }

// Release lets go of the snapshot's state. The next read sees a newer one.
func (s *Snapshot) Release() {
	// Closing repeats the error of the last read, if any.
	if s.values != nil {
		_ = s.values.Close()
		s.values = nil
	}
	if s.points != nil {
		_ = s.points.Close()
		s.points = nil
		s.engine.inUse.RUnlock()
	}
}

// Pin fixes the snapshot now, without a read.
func (s *Snapshot) Pin() (err error) {
	if s.points != nil {
		return nil
	}
	if err := s.engine.enter(); err != nil {
		return err
	}
	if s.points, err = s.engine.db.NewIter(nil); err != nil {
		s.engine.inUse.RUnlock()
	}
	return err
}

// Seek returns the key's newest entry at or below ts. In a family without
// versions, ts means nothing.
func (s *Snapshot) Seek(f codec.Family, key []byte, ts tso.Timestamp) (at tso.Timestamp, value []byte, found bool, err error) {
	if err := s.Pin(); err != nil {
		return 0, nil, false, err
	}
	s.key = appendKey(s.key[:0], f, key, ts)
	if !s.points.SeekPrefixGE(s.key) {
		return 0, nil, false, s.engine.classify(s.points.Error())
	}
	_, at = splitKey(s.points.Key())
	value, err = s.points.ValueAndErr()
	return at, value, err == nil, s.engine.classify(err)
}

// Get returns the key's entry at exactly ts, which is zero in a family without
// versions.
func (s *Snapshot) Get(f codec.Family, key []byte, ts tso.Timestamp) (value []byte, found bool, err error) {
	at, value, found, err := s.Seek(f, key, ts)
	return value, found && at == ts, err
}

// NextValue is Get in the default family, for keys that come in order.
func (s *Snapshot) NextValue(key []byte, startTS tso.Timestamp, reverse bool) (value []byte, found bool, err error) {
	if s.values == nil {
		if s.values, err = s.clone(codec.FamilyDefault, span.Span{}); err != nil {
			return nil, false, err
		}
	}
	s.key = appendKey(s.key[:0], codec.FamilyDefault, key, startTS)
	if !moveTo(s.values, s.key, reverse) {
		return nil, false, s.engine.classify(s.values.Error())
	}
	value, err = s.values.ValueAndErr()
	return value, err == nil, s.engine.classify(err)
}

// History visits a key's write records at or below ts, newest first. Its visitor
// must not use the snapshot.
func (s *Snapshot) History(key []byte, ts tso.Timestamp, visit Visitor) error {
	at, record, found, err := s.Seek(codec.FamilyWrite, key, ts)
	for found && err == nil && visit(key, at, record) {
		if found, err = s.points.Next(), s.points.Error(); found {
			_, at = splitKey(s.points.Key())
			record, err = s.points.ValueAndErr()
		}
		err = s.engine.classify(err)
	}
	return err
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
// It returns about how many other records it stopped at on the way.
func (s *Snapshot) Newest(in span.Span, reverse bool, ts tso.Timestamp, visit Visitor) (skipped int, err error) {
	err = s.walk(codec.FamilyWrite, in, visit, func(c *cursor) {
		if reverse {
			c.newestBackward(ts)
		} else {
			c.newestForward(ts)
		}
		skipped = c.skipped()
	})
	return skipped, err
}

func (s *Snapshot) clone(f codec.Family, in span.Span) (*pebble.Iterator, error) {
	if err := s.Pin(); err != nil {
		return nil, err
	}
	lower, upper := bounds(f, in)
	return s.points.Clone(pebble.CloneOptions{IterOptions: &pebble.IterOptions{LowerBound: lower, UpperBound: upper}})
}

func (s *Snapshot) walk(f codec.Family, in span.Span, visit Visitor, run func(*cursor)) error {
	if in.Empty() {
		return nil
	}
	it, err := s.clone(f, in)
	if err != nil {
		return err
	}
	c := cursor{Iterator: it, visit: visit}
	run(&c)
	return s.engine.classify(cmp.Or(c.err, it.Close()))
}

// Holds reports whether an extent has any entry.
func (s *Snapshot) Holds(x Extent) (found bool, err error) {
	err = s.Entries(x.Family, x.Span, false, func([]byte, tso.Timestamp, []byte) bool {
		found = true
		return false
	})
	return found, err
}
