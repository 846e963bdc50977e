package perkv

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/backup"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
)

// ErrBadBackup refuses a backup that is damaged, cut short or out of place in its chain.
var ErrBadBackup = backup.ErrBad

// BackupOptions configure one backup. The zero value takes a full one.
type BackupOptions struct {
	// Since, if set, is the Timestamp of an earlier backup, and only the changes
	// after it are written. If history no longer reaches back so far, the backup
	// fails with [ErrSnapshotTooOld]. Only [BackupInfo.Follows] shows that the earlier
	// backup was of the same data.
	Since Timestamp
	// Hold, if set, keeps history at this backup's timestamp for so long, whatever
	// the retention, so that the next can be incremental. It is a [DB.Hold] named
	// by [BackupInfo.HoldName].
	Hold time.Duration
}

// BackupInfo describes a backup.
type BackupInfo struct {
	// Timestamp is that of its snapshot. Since is as in [BackupOptions].
	Timestamp, Since Timestamp
	// Keys is how many keys the snapshot has. Changes is how many the backup
	// itself sets or deletes.
	Keys, Changes int64

	stored backup.Info
}

func backupInfo(info backup.Info, err error) (BackupInfo, error) {
	if err != nil {
		return BackupInfo{}, err
	}
	return BackupInfo{Timestamp(info.TS), Timestamp(info.Since), int64(info.Keys), int64(info.Changes), info}, nil
}

// HoldName returns the name of the hold that [BackupOptions] can ask for.
func (b BackupInfo) HoldName() string { return fmt.Sprint("backup/", b.Timestamp) }

// Follows returns nil if the backup can be restored right after earlier, and
// otherwise an [ErrBadBackup] that says why not. A full backup follows the zero
// BackupInfo.
func (b BackupInfo) Follows(earlier BackupInfo) error { return b.stored.Follows(&earlier.stored) }

// Backup writes one snapshot of the data to w, compressed and checksummed. It
// blocks no writer, and is safe from GC however long it takes. History is not
// part of it. Nil options are the defaults.
//
// What a failed backup has written is refused by a restore. Making w durable is
// the caller's job.
func (db *DB) Backup(ctx context.Context, w io.Writer, opts *BackupOptions) (BackupInfo, error) {
	if opts == nil {
		opts = new(BackupOptions)
	}
	if opts.Hold < 0 {
		return BackupInfo{}, fmt.Errorf("hold of %v is negative", opts.Hold)
	} else if opts.Hold > 0 && db.readOnly {
		return BackupInfo{}, fmt.Errorf("hold history: %w", db.writable(ctx))
	}
	var base, snapshot txn.Txn
	if opts.Since != 0 {
		if err := db.client.Begin(ctx, &base, txn.Options{AsOf: opts.Since.internal()}); err != nil {
			return BackupInfo{}, fmt.Errorf("back up the changes since %d: %w", opts.Since, err)
		}
		defer base.Rollback() //nolint:errcheck // it wrote nothing
	}
	if err := db.beginLasting(ctx, &snapshot); err != nil {
		return BackupInfo{}, err
	}
	defer snapshot.Rollback() //nolint:errcheck // it wrote nothing
	ts := Timestamp(snapshot.ReadTS())
	if opts.Since > ts {
		return BackupInfo{}, fmt.Errorf("back up the changes since %d: that is in the future", opts.Since)
	}
	info, err := backup.Write(w, opts.Since.internal(), ts.internal(), allPairs(&base), allPairs(&snapshot))
	if err == nil && opts.Hold > 0 {
		err = db.Hold(ctx, BackupInfo{Timestamp: ts}.HoldName(), ts, opts.Hold)
	}
	return backupInfo(info, err)
}

// beginLasting starts to read a snapshot that no later commit can land in.
func (db *DB) beginLasting(ctx context.Context, t *txn.Txn) error {
	opts := txn.Options{ReadOnly: true}
	if local, embedded := db.backend.(backend.Local); embedded && db.readOnly {
		// It cannot record the timestamps that it issues. The directory's next writer
		// will start above the last one's, and above the clock.
		now, err := local.Oracle.Next()
		if err != nil {
			return err
		}
		opts.AsOf = max(local.LastActive, min(now, tso.At(time.Now())-1))
	}
	return db.client.Begin(ctx, t, opts)
}

func allPairs(t *txn.Txn) backup.Source {
	return func(yield func(key, value []byte) bool) error { return t.Scan(txn.Range{Passing: true}, yield) }
}

// VerifyBackup reads a whole backup, and describes it if it is intact.
func VerifyBackup(ctx context.Context, r io.Reader) (BackupInfo, error) {
	return backupInfo(backup.Verify(ctx, r))
}
