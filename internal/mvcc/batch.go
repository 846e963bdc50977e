package mvcc

import (
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// A batch collects a command's modifications. Their encoded records share buf.
type batch struct {
	mods []codec.Mod
	buf  []byte
}

// recordOverhead is about what a record needs beyond its keys and short value.
const recordOverhead = 48

// reserve makes room for a record without moving the ones before it.
func (b *batch) reserve(size int) []byte {
	if size += recordOverhead; cap(b.buf) < size {
		b.buf = make([]byte, 0, max(size, min(len(b.mods)*size, 32<<10)))
	}
	return b.buf
}

func (b *batch) setRecord(f codec.Family, key []byte, ts tso.Timestamp, record []byte) {
	n := len(record)
	b.mods = append(b.mods, codec.Mod{Family: f, Key: key, TS: ts, Value: record[:n:n]})
	b.buf = record[n:]
}

func (b *batch) setWrite(key []byte, ts tso.Timestamp, w *codec.Write) {
	b.setRecord(codec.FamilyWrite, key, ts, w.Append(b.reserve(len(w.Short))))
}

func (b *batch) setLock(key []byte, l *codec.Lock) {
	b.setRecord(codec.FamilyLock, key, 0, l.Append(b.reserve(len(l.Primary)+len(l.Short))))
}

// setEntry stores a lock entry, or frees the key if it is nil.
func (b *batch) setEntry(key []byte, e *codec.LockEntry) {
	if e == nil {
		b.delete(codec.FamilyLock, key, 0)
		return
	}
	b.setRecord(codec.FamilyLock, key, 0, e.Append(b.reserve(0)))
}

func (b *batch) setValue(key []byte, startTS tso.Timestamp, value []byte) {
	b.mods = append(b.mods, codec.Mod{Family: codec.FamilyDefault, Key: key, TS: startTS, Value: value})
}

func (b *batch) delete(f codec.Family, key []byte, ts tso.Timestamp) {
	b.mods = append(b.mods, codec.Mod{Family: f, Delete: true, Key: key, TS: ts})
}

// A command is a snapshot and the modifications decided from it so far.
// Decisions read the snapshot, never the batch.
type command struct {
	batch
	snap Snapshot
}

func (c *command) finish(err error) ([]codec.Mod, error) {
	if err != nil {
		return nil, err
	}
	return c.mods, nil
}

// eachKey runs step on each key with its lock entry, up to the first error.
func eachKey(snap Snapshot, keys [][]byte, step func(*command, []byte, *codec.LockEntry) error) ([]codec.Mod, error) {
	c := command{snap: snap}
	for _, key := range keys {
		entry, err := snap.Lock(key)
		if err == nil {
			err = step(&c, key, entry)
		}
		if err != nil {
			return nil, err
		}
	}
	return c.mods, nil
}
