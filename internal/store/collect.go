package store

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// RaiseSafePoint refuses, from now on, reads below ts and the writes of
// transactions that started below it. It must come before collecting at ts.
func (s *Store) RaiseSafePoint(ts tso.Timestamp) {
	for old := s.safePoint.Load(); old < uint64(ts) && !s.safePoint.CompareAndSwap(old, uint64(ts)); {
		old = s.safePoint.Load()
	}
}

// SafePoint returns the timestamp below which reads are refused.
func (s *Store) SafePoint() tso.Timestamp { return tso.Timestamp(s.safePoint.Load()) }

// checkSafe must come after the reading that it vouches for, since collection
// may begin in the middle of it.
func (s *Store) checkSafe(ts tso.Timestamp) error {
	if safePoint := s.SafePoint(); ts < safePoint {
		return fmt.Errorf("%w: %d is below the safe point, %d", errs.ErrSnapshotTooOld, ts, safePoint)
	}
	return nil
}

// Scan is [Store.Scan], run again if a round of collection began meanwhile. A scan
// reads rows before it judges their locks, and by then a lock may have been
// resolved, and the record that says how, collected.
func (e Embedded) Scan(ctx context.Context, req *mvcc.ScanRequest) (mvcc.Page, error) {
	for {
		round := e.collecting.Load()
		if page, err := e.Store.Scan(ctx, req); e.collecting.Load() == round {
			return page, err
		}
		if err := ctx.Err(); err != nil {
			return mvcc.Page{}, err
		}
	}
}

// One step of collection removes about this many entries, or looks at this many.
// It is short, because commits queue behind its write.
const (
	collectMods   = 512
	collectVisits = 8192
	// seekCost is about how many records can be stepped over in the time of a seek.
	seekCost = 16
)

// A Harvest is what collection has done.
type Harvest struct{ Visited, Removed int64 }

// A collection is one step. It needs no latches: commands change nothing below
// the safe point.
type collection struct {
	mvcc.Collector
	Harvest
	view *view
	cost int
	err  error
}

func (s *Store) collection(safePoint tso.Timestamp) *collection {
	s.collecting.Store(uint64(safePoint))
	return &collection{Collector: mvcc.Collector{SafePoint: safePoint}, view: s.view(forRanges)}
}

func (c *collection) spent() bool {
	return c.Pending() >= collectMods || c.cost >= collectVisits || c.err != nil
}

func (c *collection) visit(key []byte, commitTS tso.Timestamp, record []byte) bool {
	if c.err = decodeVersion(key, commitTS, record, &c.view.version); c.err == nil {
		c.Visit(key, &c.view.version)
		c.Visited++
		if c.cost++; c.Pending() >= 8*collectMods { // one key with a long history
			c.write()
		}
	}
	return c.err == nil
}

func (c *collection) write() {
	mods := c.Take()
	if len(mods) == 0 {
		return
	}
	f := newFlight()
	if c.err = c.view.store.submit(f, Proposal{Mods: mods, Local: true}); c.err == nil {
		c.err = f.wait()
	}
	for i := range mods {
		if c.err == nil && mods[i].Family == codec.FamilyWrite {
			c.Removed++
		}
	}
}

// finish ends the step. A key that was not read to its end keeps its Delete.
func (c *collection) finish(err error) (Harvest, error) {
	defer c.view.release()
	if c.err = cmp.Or(c.err, err); c.err == nil {
		c.EndKey()
		c.view.disk.Release()
		c.write()
	}
	return c.Harvest, c.err
}

// CollectKeys does one step of collection on keys, which are in order, and
// returns those that are left.
func (s *Store) CollectKeys(keys [][]byte, safePoint tso.Timestamp) (rest [][]byte, h Harvest, err error) {
	c := s.collection(safePoint)
	for rest = keys; len(rest) > 0 && err == nil && !c.spent(); rest = rest[1:] {
		c.cost += seekCost
		err = c.view.disk.History(rest[0], safePoint, c.visit)
	}
	h, err = c.finish(err)
	return rest, h, err
}

// CollectSpan is CollectKeys for every key in a span.
func (s *Store) CollectSpan(in span.Span, safePoint tso.Timestamp) (rest span.Span, h Harvest, err error) {
	c := s.collection(safePoint)
	rest = span.None
	var current []byte
	err = c.view.disk.Entries(codec.FamilyWrite, in, false, func(key []byte, commitTS tso.Timestamp, record []byte) bool {
		if !bytes.Equal(key, current) {
			if current = append(current[:0], key...); c.spent() {
				rest = span.Span{Start: current, End: in.End}
				return false
			}
		}
		return c.visit(key, commitTS, record)
	})
	h, err = c.finish(err)
	return rest, h, err
}
