package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/backup"
	"github.com/perkv/perkv/internal/text"
)

func restoreCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE [INCREMENTAL...]",
		Short: "Fill an empty database from backups",
		Long: `Fill an empty database from a full backup and the incremental ones after it,
oldest first. A missing directory is created. After a damaged file, a gap in the
chain, an interruption or a crash, nothing is restored. A FILE of - is stdin.`,
		Example: `  perkv restore full.bak --dir restored
  perkv restore full.bak monday.bak tuesday.bak --addr 127.0.0.1:2379`,
		Args: files(1, -1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		ctx := cmd.Context()
		var info perkv.BackupInfo
		err := readFiles(cmd, "Restoring", names, func(files []io.Reader, _ *progress) (err error) {
			if !db.remote() {
				info, err = perkv.RestoreDir(ctx, db.dir, files...)
				return err
			}
			return db.with(ctx, perkv.Options{MemoryLimit: bulkMemory}, func(opened *perkv.DB) (err error) {
				info, err = opened.Restore(ctx, files...)
				return err
			})
		})
		if bad, ok := errors.AsType[*backup.FileError](err); ok {
			err = fmt.Errorf("%s: %w", fileName(names[bad.Index]), bad.Err)
		}
		switch {
		case errors.Is(err, perkv.ErrBadBackup):
			return advised{err, "Nothing was restored. 'perkv verify' tells what each file is, and whether it is intact."}
		case errors.Is(err, perkv.ErrNotEmpty):
			return advised{err, "Nothing was restored. Name a new directory with --dir, or an empty server with --addr."}
		case err != nil:
			return err
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "Restored %s as of %s.\n", count(info.Keys, "key"), text.Time(info.Timestamp))
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), backupJSON(info))
		}
		return nil
	}
	return cmd
}
