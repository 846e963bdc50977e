package perkv

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/backup"
	"github.com/perkv/perkv/internal/node"
)

// ErrNotEmpty refuses to restore into a database that holds data.
var ErrNotEmpty = errors.New("database is not empty")

// Restore fills an empty DB from a full backup and any incremental ones after it,
// oldest first, and describes the last. It reads them side by side.
//
// A restore is one transaction, so after a failure or a crash nothing of it is
// there. For a directory that is not open, [RestoreDir] is several times faster.
func (db *DB) Restore(ctx context.Context, backups ...io.Reader) (BackupInfo, error) {
	if err := db.writable(ctx); err != nil {
		return BackupInfo{}, err
	}
	chain, err := backup.OpenChain(ctx, backups)
	if err != nil {
		return BackupInfo{}, err
	}
	// Not Update, since the backups cannot be read twice. Serializable, so that a key
	// that another writes meanwhile is a conflict.
	tx, err := db.Begin(ctx)
	if err != nil {
		return BackupInfo{}, err
	}
	if err = checkEmpty(tx); err == nil {
		err = chain.Read(tx.Put)
	}
	if err != nil {
		return BackupInfo{}, errors.Join(err, tx.Rollback())
	}
	return backupInfo(chain.Info(), tx.Commit())
}

func checkEmpty(tx *Txn) error {
	for pair, err := range tx.Scan(Range{KeysOnly: true}) {
		if err != nil {
			return err
		}
		return fmt.Errorf("%w: it has key %.48q", ErrNotEmpty, pair.Key)
	}
	return nil
}

// RestoreDir is [DB.Restore] for a directory that is not open, and creates it as
// [Open] would. It builds the database's files directly, and adds them in one
// step, so it too leaves all or nothing.
func RestoreDir(ctx context.Context, dir string, backups ...io.Reader) (BackupInfo, error) {
	return restoreDir(ctx, node.Config{Dir: dir}, backups)
}

func restoreDir(ctx context.Context, cfg node.Config, backups []io.Reader) (BackupInfo, error) {
	chain, err := backup.OpenChain(ctx, backups)
	if err != nil {
		return BackupInfo{}, err
	}
	db, err := open(cfg, &Options{})
	if err != nil {
		return BackupInfo{}, fmt.Errorf("open %q: %w", cfg.Dir, err)
	}
	if err = db.View(ctx, checkEmpty); err == nil {
		local, _ := db.backend.(backend.Local)
		err = local.Load(ctx, chain.Read)
	}
	err = errors.Join(err, db.Close())
	return backupInfo(chain.Info(), err)
}
