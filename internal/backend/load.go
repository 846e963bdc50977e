package backend

import (
	"context"

	"github.com/perkv/perkv/internal/codec"
)

// Load commits the pairs that read gives to put, in key order, if read returns nil.
// It goes past the store, so nothing else may have used the node since it was
// opened but to read, and nothing may afterwards but to close it.
func (l Local) Load(ctx context.Context, read func(put func(key, value []byte) error) error) error {
	commitTS, err := l.Oracle.NextN(2)
	if err != nil {
		return err
	}
	startTS, load := commitTS-1, l.Engine.NewLoad()
	defer load.Close()
	var record []byte
	err = read(func(key, value []byte) error {
		w := codec.Write{Kind: codec.KindPut, StartTS: startTS}
		if len(value) <= codec.MaxShortValue {
			w.Short = value
		} else if err := load.Set(codec.FamilyDefault, key, startTS, value); err != nil {
			return err
		}
		record = w.Append(record[:0])
		return load.Set(codec.FamilyWrite, key, commitTS, record)
	})
	if err != nil {
		return err
	}
	return load.Commit(ctx)
}
