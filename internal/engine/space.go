package engine

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// DiskUsage returns how many bytes the directory's files take. Pebble's own figure
// leaves out most of the logs.
func (e *Engine) DiskUsage() (total int64, _ error) {
	if err := e.enter(); err != nil {
		return 0, err
	}
	defer e.inUse.RUnlock()
	names, err := e.fs.List(e.dir)
	for _, name := range names {
		if info, err := e.fs.Stat(e.fs.PathJoin(e.dir, name)); err == nil { // or else it has just been removed
			total += info.Size()
		}
	}
	return total, err
}

// FamilyUsage returns about how many bytes a span of a family takes in the table files.
func (e *Engine) FamilyUsage(f codec.Family, in span.Span) (int64, error) {
	if err := e.enter(); err != nil {
		return 0, err
	}
	defer e.inUse.RUnlock()
	n, err := e.db.EstimateDiskUsage(bounds(f, in))
	return int64(n), e.classify(err)
}

// Compact gives the space of all that has been deleted back to the file system.
func (e *Engine) Compact(ctx context.Context) error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.inUse.RUnlock()
	defer e.logs.goLean()()
	if err := e.db.Flush(); err != nil {
		return err
	}
	err := e.db.Compact(ctx, []byte{byte(codec.FamilyLocal)}, []byte{byte(codec.FamilyWrite) + 1}, false)
	// Files go in the background, unless a long read keeps them.
	e.awaitMetrics(ctx, func(m *pebble.Metrics) bool { return m.Table.ObsoleteCount+m.Table.ZombieCount == 0 })
	return cmp.Or(e.Err(), e.classify(err), ctx.Err())
}

// WorthCompacting reports whether a good share of the files is deleted data, so
// that what Compact frees would pay for what it rewrites.
func (e *Engine) WorthCompacting(ctx context.Context) (bool, error) {
	if err := e.enter(); err != nil {
		return false, err
	}
	defer e.inUse.RUnlock()
	defer e.logs.goLean()()
	if err := e.db.Flush(); err != nil {
		return false, err
	}
	m := e.awaitMetrics(ctx, func(m *pebble.Metrics) bool {
		return m.Table.InitialStatsCollectionComplete && m.Table.PendingStatsCollectionCount == 0
	})
	garbage := m.Table.Garbage.PointDeletionsBytesEstimate + m.Table.Garbage.RangeDeletionsBytesEstimate
	// The estimate leaves out what a deletion covers in level 0, so count all of
	// that level. It is owed a compaction anyway.
	garbage += uint64(m.Levels[0].TablesSize)
	return garbage > max(m.DiskSpaceUsage()/8, minGarbage), nil
}

// minGarbage is too little to compact for.
const minGarbage = 256 << 10

// awaitMetrics gives Pebble's background work up to a second to get somewhere.
func (e *Engine) awaitMetrics(ctx context.Context, done func(*pebble.Metrics) bool) *pebble.Metrics {
	for wait := time.Millisecond; ; wait *= 2 {
		if m := e.db.Metrics(); done(m) || wait > time.Second/2 || ctx.Err() != nil {
			return m
		}
		time.Sleep(wait)
	}
}

// Measure returns about how many bytes a span takes in the table files.
func (e *Engine) Measure(in span.Span) (int64, error) {
	records, errRecords := e.FamilyUsage(codec.FamilyWrite, in)
	values, errValues := e.FamilyUsage(codec.FamilyDefault, in)
	return records + values, cmp.Or(errRecords, errValues)
}

// Middle returns a key with about half of a span's bytes below it, or nil if the
// span cannot be divided. It reads the span's records once.
func (e *Engine) Middle(ctx context.Context, in span.Span) ([]byte, error) {
	total, err := e.Measure(in)
	if err != nil {
		return nil, err
	}
	snap := e.Snapshot()
	defer snap.Release()
	// Asking where a key lies costs as much as reading some thousands of records.
	var middle []byte
	var failure error
	skip, stride := 0, 1
	_, err = snap.Newest(in, false, tso.Max, func(key []byte, _ tso.Timestamp, _ []byte) bool {
		if skip++; skip <= stride {
			return true
		}
		skip, stride = 1, min(stride+stride/8+1, 4096)
		var below int64
		if below, failure = e.Measure(span.Span{Start: in.Start, End: key}); below >= total/2 {
			middle = bytes.Clone(key)
		}
		return middle == nil && failure == nil && ctx.Err() == nil
	})
	return middle, cmp.Or(err, failure, ctx.Err())
}
