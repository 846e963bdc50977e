package perkv

import (
	"bytes"
	"cmp"
	"context"
	"iter"

	"github.com/perkv/perkv/internal/backend"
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
		err := checkKey(ctx, key)
		if err == nil {
			err = db.backend.History(ctx, bytes.Clone(key), func(v backend.Version) bool {
				return yield(Version{Timestamp(v.CommitTS), v.Value, v.Deleted}, nil)
			})
		}
		if err != nil {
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
