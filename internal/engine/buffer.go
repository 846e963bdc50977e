package engine

import (
	"bufio"
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// How Pebble labels the files that it writes.
const (
	walCategory        vfs.DiskWriteCategory = "pebble-wal"
	flushCategory      vfs.DiskWriteCategory = "pebble-memtable-flush"
	compactionCategory vfs.DiskWriteCategory = "pebble-compaction"
)

// A bufferedFile gathers Pebble's writes, of 4 KiB to a table and 32 KiB to the log,
// into large ones, which take the kernel as little as a quarter of the time.
type bufferedFile struct {
	vfs.File
	buffer *bufio.Writer
}

func newBufferedFile(f vfs.File) vfs.File { return &bufferedFile{f, bufio.NewWriterSize(f, 256<<10)} }

func (f *bufferedFile) Write(p []byte) (int, error) { return f.buffer.Write(p) }
func (f *bufferedFile) Sync() error                 { return errors.Join(f.buffer.Flush(), f.File.Sync()) }
func (f *bufferedFile) SyncData() error             { return errors.Join(f.buffer.Flush(), f.File.SyncData()) }
func (f *bufferedFile) Close() error                { return errors.Join(f.buffer.Flush(), f.File.Close()) }
