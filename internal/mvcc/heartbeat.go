package mvcc

import (
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// A HeartbeatRequest keeps a transaction's primary lock alive.
type HeartbeatRequest struct {
	Primary []byte
	StartTS tso.Timestamp
	TTL     uint64
	// MinCommitTS is taken up only by a flushed lock.
	MinCommitTS tso.Timestamp
}

// Heartbeat raises the lock's TTL, never lowers it, and returns the result.
func Heartbeat(snap Snapshot, req *HeartbeatRequest) (ttl uint64, mods []codec.Mod, err error) {
	mods, err = eachKey(snap, [][]byte{req.Primary}, func(c *command, key []byte, entry *codec.LockEntry) error {
		own := entry.HeldBy(req.StartTS)
		switch {
		case own == nil:
			return &KeyError{ErrTxnNotFound, key, req.StartTS}
		case entry.Shared:
			return &PrimaryMismatchError{KeyLock{key, entry}}
		}
		renewed := *own
		renewed.TTL = max(own.TTL, req.TTL)
		if !own.Async && own.Generation > 0 {
			renewed.MinCommitTS = max(own.MinCommitTS, req.MinCommitTS)
		}
		if renewed.TTL != own.TTL || renewed.MinCommitTS != own.MinCommitTS {
			c.setLock(key, &renewed)
		}
		ttl = renewed.TTL
		return nil
	})
	return ttl, mods, err
}
