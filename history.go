package perkv

import (
	"bytes"
	"cmp"
	"context"
	"iter"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/mvcc"
)

// A Version is what one commit made of a key.
type Version struct {
	CommitTS Timestamp
	Value    []byte
	Deleted  bool
}

// History yields a key's versions, newest first, as far back as [AsOf] can
// read. An error comes last, with an empty version.
func (db *DB) History(ctx context.Context, key []byte) iter.Seq2[Version, error] {
	return func(yield func(Version, error) bool) {
		if err := db.history(ctx, key, yield); err != nil {
			yield(Version{}, err)
		}
	}
}

func checkKey(ctx context.Context, key []byte) error {
	if len(key) == 0 {
		return ErrEmptyKey
	}
	return cmp.Or(ctx.Err(), mvcc.CheckSize(key, nil))
}

func (db *DB) history(ctx context.Context, key []byte, yield func(Version, error) bool) error {
	const pageRows, pageBytes = 256, 1 << 20
	if err := checkKey(ctx, key); err != nil {
		return err
	}
	pin, oldest, err := db.node.Holds.EnterOldest(ctx)
	if err != nil {
		return err
	}
	defer pin.Release()
	ts, err := db.node.Oracle.Next()
	if err != nil {
		return err
	}
	key = bytes.Clone(key)
	for {
		page, err := db.node.Store.History(ctx, key, ts, pageRows, pageBytes)
		if err := cmp.Or(ctx.Err(), err); err != nil || len(page) == 0 {
			return err
		}
		for _, v := range page {
			version := Version{CommitTS: Timestamp(v.CommitTS), Value: v.Short, Deleted: v.Kind == codec.KindDelete}
			if v.Long != nil {
				version.Value = v.Long
			}
			// The first version at or below oldest is the last that can be seen, if it has a value.
			last := v.CommitTS <= oldest
			if last && version.Deleted || !yield(version, nil) || last {
				return nil
			}
			ts = v.CommitTS - 1
		}
	}
}
