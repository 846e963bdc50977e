package cluster

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/replica"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// Detach turns a member's directory into a lone node's, if it has a replica of
// every key. It is the last resort when a majority is lost for good: the replicas
// may lack the latest commits, and differ in which.
func Detach(cfg node.Config) (err error) {
	if self, err := inspect(cfg); err != nil && !errors.Is(err, placement.ErrRefused) {
		return err
	} else if self == nil {
		return errors.New("the directory is not a node of a cluster")
	}
	e, err := node.OpenEngine(cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	inherited, err := replica.Salvage(e)
	if err != nil {
		return err
	}
	// The node may have no copy of placement, or an old one. Its own data says how far time and collection have got.
	newest, errNewest := newestTimestamp(e)
	limit, errLimit := e.Setting(engine.TimestampLimit)
	retention, errRetention := e.Setting(engine.Retention)
	collected, errCollected := e.MemberRecords().Setting(engine.SafePoint)
	old, errOld := e.Locals("")
	if err := errors.Join(errNewest, errLimit, errRetention, errCollected, errOld); err != nil {
		return fmt.Errorf("read the directory: %w", err)
	}
	safePoint := max(tso.Timestamp(collected), inherited)
	var mods []codec.Mod
	for name := range maps.Keys(old) {
		mods = append(mods, codec.Mod{Family: codec.FamilyLocal, Key: []byte(name), Delete: true})
	}
	// Without its cluster's ID it gets a new one, so the old nodes and clients are refused.
	records := e.Through(func(more []codec.Mod) error {
		mods = append(mods, more...)
		return nil
	})
	err = errors.Join(
		records.SetSetting(engine.TimestampLimit, uint64(max(tso.Timestamp(limit), newest, safePoint).Add(time.Millisecond))),
		records.SetSetting(engine.SafePoint, uint64(safePoint)),
		records.SetSetting(engine.Retention, retention),
	)
	if err = errors.Join(err, cfg.Unmark()); err != nil {
		return err
	}
	return e.Commit(engine.Batch{Lists: [][]codec.Mod{mods}, Clear: []engine.Extent{{Family: codec.FamilyMember}}})
}

// newestTimestamp returns the highest timestamp in a write record or a lock.
func newestTimestamp(e *engine.Engine) (newest tso.Timestamp, _ error) {
	snap := e.Snapshot()
	defer snap.Release()
	var entry codec.LockEntry
	errLocks := snap.Entries(codec.FamilyLock, span.Span{}, false, func(_ []byte, _ tso.Timestamp, record []byte) bool {
		if entry.Decode(record) == nil {
			for _, l := range entry.Holders {
				newest = max(newest, l.StartTS, l.MinCommitTS)
			}
		}
		return true
	})
	// What the journal no longer lists is below the safe point.
	return newest, errors.Join(errLocks, e.ReadJournal(0, tso.Max, func(stamp tso.Timestamp, _ [][]byte) bool {
		newest = max(newest, stamp)
		return true
	}))
}
