package mvcc

import (
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// Outcomes maps the start timestamps of finished transactions to their commit
// timestamps, or to zero for those rolled back.
type Outcomes map[tso.Timestamp]tso.Timestamp

// Concerns reports whether one of the transactions holds a lock in the entry.
func (o Outcomes) Concerns(entry *codec.LockEntry) bool {
	for i := range entry.Holders {
		if _, ok := o[entry.Holders[i].StartTS]; ok {
			return true
		}
	}
	return false
}

// Resolve commits or rolls back whatever locks the transactions still hold on
// keys, regardless of TTL.
func Resolve(snap Snapshot, keys [][]byte, outcomes Outcomes) ([]codec.Mod, error) {
	for startTS, commitTS := range outcomes {
		if err := checkCommitTS(startTS, commitTS); commitTS != 0 && err != nil {
			return nil, err
		}
	}
	return eachKey(snap, keys, func(c *command, key []byte, entry *codec.LockEntry) error {
		if entry == nil {
			return nil
		}
		// Each holder of a shared set is removed from what the last one left.
		rest := entry
		for i := range entry.Holders {
			own := &entry.Holders[i]
			var err error
			switch commitTS, finished := outcomes[own.StartTS]; {
			case !finished:
				continue
			case commitTS == 0:
				err = c.undo(key, rest, own, true)
			default:
				err = c.commit(key, rest, own, commitTS)
			}
			if err != nil {
				return err
			}
			rest = rest.Without(own.StartTS)
		}
		return nil
	})
}
