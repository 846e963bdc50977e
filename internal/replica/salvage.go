package replica

import (
	"errors"
	"fmt"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// Salvage applies the writes in a stopped node's logs, whether or not it knew
// them to be committed, and returns the highest safe point that came with its data.
// It refuses, and changes nothing, unless the node has a replica of every key.
func Salvage(e *engine.Engine) (safePoint tso.Timestamp, _ error) {
	all, err := loadReplicas(e)
	if err != nil {
		return 0, err
	}
	var held []span.Span
	for id, s := range all {
		if s.Left || s.Hollow {
			delete(all, id)
		} else {
			held, safePoint = append(held, s.Region.Span), max(safePoint, s.SafePoint, s.Region.FrozenAt)
		}
	}
	switch held = span.Merge(held); {
	case len(held) == 0 || len(held[0].Start) > 0:
		return 0, errors.New("the node has no replica of the first keys")
	case len(held[0].End) > 0:
		return 0, fmt.Errorf("the node has no replica of the keys from %q on", held[0].End)
	}
	for id, s := range all {
		if err := s.applyRest(e, id); err != nil {
			return 0, err
		}
	}
	return safePoint, nil
}

func (s *saved) applyRest(e *engine.Engine, id region.ID) error {
	for _, logged := range s.entries[s.Applied-s.Truncated:] {
		entry := logged.entry
		if entry.GetType() != raftpb.EntryNormal || len(entry.Data) == 0 || entry.Data[0] != entryWrite {
			continue
		}
		mods, err := codec.DecodeMods(entry.Data[1:])
		if err != nil {
			return fmt.Errorf("region %d: %w", id, err)
		}
		if err := e.Write(mods); err != nil {
			return err
		}
	}
	return nil
}
