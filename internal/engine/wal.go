package engine

import (
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// walCategory is how Pebble labels its write-ahead log.
const walCategory vfs.DiskWriteCategory = "pebble-wal"

const (
	// smallSync is the most that a sync can carry for zeroing ahead to pay off.
	smallSync = 64 << 10
	// maxZeroAhead bounds the delay to the one sync that carries the zeros.
	maxZeroAhead = 1 << 20
)

var zeros [smallSync]byte

// A walFile keeps zeros written ahead of the log's end. Syncing bytes that
// overwrite others takes about half the time of syncing an append, which must
// record the file's new length too. Pebble reads zeros as the end of the log.
type walFile struct {
	vfs.File
	size, written, synced int64
}

func newWALFile(f vfs.File) (vfs.File, error) {
	info, err := f.Stat() // a recycled log has a size already
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &walFile{File: f, size: info.Size()}, nil
}

// Preallocate declines: it would reserve a whole memtable's worth of disk for
// the smallest database, and still leave each sync a length to record.
func (*walFile) Preallocate(_, _ int64) error { return nil }

func (f *walFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	f.written += int64(n)
	return n, err
}

func (f *walFile) SyncData() error {
	if f.written > f.size && f.synced > 0 && f.written-f.synced < smallSync {
		end := f.written + min(f.written, maxZeroAhead)
		for f.size = f.written; f.size < end; f.size += smallSync {
			if _, err := f.WriteAt(zeros[:], f.size); err != nil {
				return err
			}
		}
	}
	f.synced = f.written
	return f.File.SyncData()
}
