package store

import (
	"bytes"
	"cmp"
	"context"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// History returns a key's first Puts and Deletes at or below ts, newest first,
// up to a count or a size. A Put has its value in Short or Long.
func (s *Store) History(_ context.Context, key []byte, ts tso.Timestamp, limit, maxBytes int) ([]codec.Version, error) {
	v, err := s.rangeView(span.Point(key), ts)
	if err != nil {
		return nil, err
	}
	defer v.release()
	var versions []codec.Version
	var failure error
	err = v.disk.History(key, ts, func(key []byte, commitTS tso.Timestamp, record []byte) bool {
		var version codec.Version
		if failure = decodeVersion(key, commitTS, bytes.Clone(record), &version); version.Kind.ChangesValue() {
			versions = append(versions, version)
		}
		return failure == nil && len(versions) < limit
	})
	for i := 0; i < len(versions) && cmp.Or(err, failure) == nil; i++ {
		if version := &versions[i]; version.HasLongValue() {
			version.Long, err = v.Value(key, version.StartTS)
			if maxBytes -= len(version.Long); maxBytes <= 0 {
				versions = versions[:i+1]
			}
		}
	}
	return versions, cmp.Or(err, failure)
}
