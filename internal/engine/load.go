package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"golang.org/x/sync/errgroup"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// A Load builds table files out of sorted entries, and adds them all in one step,
// past the log, the journal and whatever is kept in memory above the engine.
//
// Until then the files have the names of Pebble's temporary ones, so the next
// Open removes what a crash leaves. There can be one Load at a time.
type Load struct {
	engine *Engine
	tables map[codec.Family]*sstable.Writer
	paths  []string
	// syncing finishes full tables while the next are being filled.
	syncing errgroup.Group
	key     []byte
	// unadmitted is how many bytes have come since the free space was checked.
	unadmitted int
}

// NewLoad starts a load, which must be closed.
func (e *Engine) NewLoad() *Load {
	l := &Load{engine: e, tables: map[codec.Family]*sstable.Writer{}}
	l.syncing.SetLimit(2)
	return l
}

// Set adds an entry. Within each family, keys must rise.
func (l *Load) Set(f codec.Family, key []byte, ts tso.Timestamp, value []byte) (err error) {
	table := l.tables[f]
	if table == nil {
		if table, err = l.create(); err != nil {
			return err
		}
		l.tables[f] = table
	}
	l.key = appendKey(l.key[:0], f, key, ts)
	if err := table.Set(l.key, value); err != nil {
		return err
	}
	const admitBytes = 256 << 10
	if l.unadmitted += len(l.key) + len(value); l.unadmitted < admitBytes {
		return nil
	}
	if table.Raw().EstimatedSize() >= uint64(l.engine.opts.TargetFileSizes[0]) {
		l.finish(f)
	}
	err, l.unadmitted = l.engine.Admit(l.unadmitted), 0
	return err
}

func (l *Load) create() (*sstable.Writer, error) {
	e := l.engine
	if err := e.Admit(1); err != nil {
		return nil, err
	}
	path := e.fs.PathJoin(e.dir, fmt.Sprintf("temporary.%06d.dbtmp", len(l.paths)))
	file, err := e.fs.Create(path, compactionCategory)
	if err != nil {
		return nil, err
	}
	l.paths = append(l.paths, path)
	opts := e.opts.MakeWriterOptions(0, e.db.TableFormat())
	opts.DisableValueBlocks = true
	return sstable.NewWriter(objstorageprovider.NewFileWritable(file), opts), nil
}

func (l *Load) finish(f codec.Family) {
	l.syncing.Go(l.tables[f].Close)
	delete(l.tables, f)
}

func (l *Load) finishAll() error {
	for f := range l.tables {
		l.finish(f)
	}
	return l.syncing.Wait()
}

// Commit makes all the entries part of the database, atomically and durably.
func (l *Load) Commit(ctx context.Context) error {
	e := l.engine
	if err := cmp.Or(l.finishAll(), ctx.Err()); err != nil || len(l.paths) == 0 {
		return err
	}
	if err := e.enter(); err != nil {
		return err
	}
	defer e.inUse.RUnlock()
	err := e.db.Ingest(ctx, l.paths)
	return cmp.Or(e.Err(), e.classify(err))
}

// Close removes the files, unless Commit has taken them.
func (l *Load) Close() {
	_ = l.finishAll() // they are not wanted
	for _, path := range l.paths {
		_ = l.engine.fs.Remove(path) // or the next Open will
	}
}
