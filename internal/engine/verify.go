package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
)

// A Table is one of the files that hold the data.
type Table struct {
	Name string
	Size int64
	// Damage says what is wrong with the file, if anything is.
	Damage error

	// The first and last engine keys.
	smallest, largest []byte
}

// Keys returns a span that holds the table's keys of one family.
func (t *Table) Keys(f codec.Family) span.Span {
	if t.smallest[0] > byte(f) || t.largest[0] < byte(f) {
		return span.None
	}
	// A bound that is no key of the family leaves that side open.
	var keys span.Span
	if prefix, _ := splitKey(t.smallest); prefix[0] == byte(f) {
		keys.Start, _ = userKey(nil, prefix)
	}
	if prefix, _ := splitKey(t.largest); prefix[0] == byte(f) {
		if last, err := userKey(nil, prefix); err == nil {
			keys.End = span.Next(last)
		}
	}
	return keys
}

// VerifyTables checks every block of every table against its checksum, and gives
// visit each table, until it returns false. It reads the files and not the cache.
func (e *Engine) VerifyTables(ctx context.Context, visit func(*Table) bool) error {
	tables, err := e.tables()
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		t := tables[name]
		t.Damage = e.verifyTable(ctx, name)
		if err := cmp.Or(ctx.Err(), e.Err()); err != nil {
			return err
		}
		if errors.Is(t.Damage, fs.ErrNotExist) {
			live, err := e.tables()
			if err != nil {
				return err
			} else if live[name] == nil {
				continue // compacted meanwhile, which checked what it read
			}
		}
		if !visit(t) {
			break
		}
	}
	return nil
}

func (e *Engine) tables() (map[string]*Table, error) {
	if err := e.enter(); err != nil {
		return nil, err
	}
	defer e.inUse.RUnlock()
	levels, err := e.db.SSTables()
	tables := map[string]*Table{}
	for _, info := range slices.Concat(levels...) {
		name := fmt.Sprintf("%s.sst", info.BackingSSTNum)
		t := &Table{Name: name, Size: int64(info.Size), smallest: info.Smallest.UserKey, largest: info.Largest.UserKey}
		if other := tables[name]; other != nil { // another part of the same file
			t.Size += other.Size
			t.smallest = slices.MinFunc([][]byte{t.smallest, other.smallest}, bytes.Compare)
			t.largest = slices.MaxFunc([][]byte{t.largest, other.largest}, bytes.Compare)
		}
		tables[name] = t
	}
	return tables, e.classify(err)
}

func (e *Engine) verifyTable(ctx context.Context, name string) error {
	file, err := e.fs.Open(e.fs.PathJoin(e.dir, name))
	if err != nil {
		return err
	}
	readable, err := sstable.NewSimpleReadable(file)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	table, err := sstable.NewReader(ctx, readable, e.opts.MakeReaderOptions())
	if err != nil {
		return errors.Join(err, readable.Close())
	}
	return errors.Join(table.ValidateBlockChecksums(), table.Close())
}
