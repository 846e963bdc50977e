package store

import (
	"bytes"
	"cmp"
	"context"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// Erase removes every lock and version in a span, outside any transaction. It is
// not atomic, but it never uncovers an older value: a key's newest record goes last.
// Nor does it orphan a long value, which goes together with its lock or record.
func (s *Store) Erase(ctx context.Context, in span.Span) error {
	unlock := func(keys [][]byte) error {
		return s.run(ctx, keys, func(x *exec) (mods []codec.Mod, _ error) {
			for _, key := range keys {
				mods = append(mods, codec.Mod{Family: codec.FamilyLock, Delete: true, Key: key})
				// A lock that cannot be read goes all the same, and its value with the rest.
				if entry, _ := x.Lock(key); entry.Exclusive() != nil && entry.Exclusive().HasLongValue() {
					mods = append(mods, codec.Mod{Family: codec.FamilyDefault, Delete: true, Key: key, TS: entry.Exclusive().StartTS})
				}
			}
			return mods, nil
		})
	}
	all := func(*codec.LockEntry) bool { return true }
	if keys := s.reserved.keys(in, all); len(keys) > 0 {
		if err := unlock(keys); err != nil {
			return err
		}
	}
	if err := s.sweep(in, all, unlock); err != nil {
		return err
	}
	// Both come from one snapshot, so a value written meanwhile keeps its record and the reverse.
	disk := s.engine.Snapshot()
	defer disk.Release()
	err := s.eraseFamily(ctx, &disk, codec.FamilyWrite, in)
	// Pages take the removal of a record for collection, which changes no read.
	if s.mem.DropPages(in); err != nil {
		return err
	}
	return s.eraseFamily(ctx, &disk, codec.FamilyDefault, in)
}

func (s *Store) eraseFamily(ctx context.Context, disk *engine.Snapshot, f codec.Family, in span.Span) (failure error) {
	var mods []codec.Mod
	write := func() bool {
		if failure = ctx.Err(); failure == nil && len(mods) > 0 {
			flight := newFlight()
			if failure = s.submit(flight, Proposal{Span: in, Mods: mods}); failure == nil {
				failure = flight.wait()
			}
		}
		mods = nil
		return failure == nil
	}
	err := disk.Entries(f, in, true, func(key []byte, ts tso.Timestamp, record []byte) bool {
		key = bytes.Clone(key)
		mods = append(mods, codec.Mod{Family: f, Delete: true, Key: key, TS: ts})
		if w := new(codec.Write); f == codec.FamilyWrite && w.Decode(record) == nil && w.HasLongValue() {
			mods = append(mods, codec.Mod{Family: codec.FamilyDefault, Delete: true, Key: key, TS: w.StartTS})
		}
		return len(mods) < sweepKeys || write()
	})
	if err != nil || failure != nil {
		return cmp.Or(err, failure)
	}
	write()
	return failure
}
