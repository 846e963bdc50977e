package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

func backupCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write a consistent snapshot to a file",
		Long: `Write one snapshot of the data, compressed and checksummed, and print its
timestamp. On a server it blocks no writer. FILE is replaced only once the new
backup is whole and on the disk. A FILE of - is stdout.

An incremental backup needs history back to the backup before it. Give that one
--hold, or keep the retention longer than the time between the two.`,
		Example: `  perkv backup full.bak --addr 127.0.0.1:2379 --hold 25h
  perkv backup monday.bak --addr 127.0.0.1:2379 --hold 25h --since full.bak
  perkv backup - | ssh vault 'cat > full.bak'`,
		Args: files(1, 1),
	}
	var opts perkv.BackupOptions
	since := cmd.Flags().String("since", "", "write only the changes since an `EARLIER` backup: its file, or its timestamp")
	durationFlag(cmd, &opts.Hold, "hold", "keep history for `D`, so that the next backup can be incremental")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, toStdout := args[0], args[0] == standardStream
		switch {
		case toStdout && (*asJSON || isTerminal(cmd.OutOrStdout())):
			return misuse(errors.New("a backup on stdout is binary: redirect it, and leave out --json"))
		case cmd.Flags().Changed("since") && (*since == "" || *since == "0"):
			return misuse(errors.New("--since needs the file or the timestamp of an earlier backup"))
		case sameFile(name, *since):
			return misuse(fmt.Errorf("%s is the backup that this one builds on: name a new file", name))
		}
		info, written, err := takeBackup(cmd, db, name, *since, opts)
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "Wrote %s: %s.\n", size(written), describeBackup(info))
		if *since == fmt.Sprint(info.Since) {
			fmt.Fprintln(cmd.ErrOrStderr(), "A timestamp does not show that it follows your earlier backup. 'perkv verify EARLIER NEW' does.")
		}
		if opts.Hold > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "History is held for %v, or until 'perkv gc --release %s'.\n", opts.Hold, info.HoldName())
		}
		switch {
		case *asJSON:
			err = printJSON(cmd.OutOrStdout(), backupJSON(info))
		case !toStdout:
			_, err = fmt.Fprintln(cmd.OutOrStdout(), info.Timestamp)
		}
		return err
	}
	return cmd
}

// readSince describes the backup that --since names, and says whether that is from
// its file. Otherwise only the timestamp is known, and it is zero for a full backup.
func readSince(cmd *cobra.Command, since string) (earlier perkv.BackupInfo, fromFile bool, _ error) {
	if ts, err := strconv.ParseUint(since, 10, 64); err == nil || since == "" {
		return perkv.BackupInfo{Timestamp: perkv.Timestamp(ts)}, false, nil
	}
	earlier, err := verifyFile(cmd, since)
	if err != nil {
		return earlier, false, fmt.Errorf("--since: %w", err)
	}
	return earlier, true, nil
}

// mayBuildOn reports whether a file could be needed to restore what follows earlier.
// A file names only the one before it, and a timestamp not even that.
func mayBuildOn(cmd *cobra.Command, name string, earlier perkv.BackupInfo, fromFile bool) bool {
	old, err := verifyFile(cmd, name)
	switch {
	case err != nil:
		return false
	case old.Since == 0:
		return true
	case fromFile:
		return old.Timestamp == earlier.Since
	}
	return old.Timestamp <= earlier.Timestamp
}

func takeBackup(cmd *cobra.Command, db *database, name, since string, opts perkv.BackupOptions) (info perkv.BackupInfo, written int64, err error) {
	ctx := cmd.Context()
	earlier, fromFile, err := readSince(cmd, since)
	if err != nil {
		return info, 0, err
	}
	if opts.Since = earlier.Timestamp; since != "" && name != standardStream && isRegular(name) && mayBuildOn(cmd, name, earlier, fromFile) {
		return info, 0, misuse(fmt.Errorf("this backup may build on %s: name a new file", name))
	}
	if opts.Hold != 0 {
		if err := db.checkExists(ctx); err != nil {
			return info, 0, err
		}
	}
	err = db.with(ctx, perkv.Options{ReadOnly: opts.Hold == 0, MemoryLimit: bulkMemory}, func(opened *perkv.DB) (err error) {
		written, err = writeFile(cmd, "Backing up", name, func(w io.Writer) (err error) {
			if info, err = opened.Backup(ctx, w, &opts); err == nil && fromFile && info.Follows(earlier) != nil {
				return advised{fmt.Errorf("%s is not a backup of this database's history", since), "Take a full backup."}
			}
			return err
		})
		if err != nil && opts.Hold > 0 && info.Timestamp != 0 {
			err = errors.Join(err, opened.ReleaseHold(context.WithoutCancel(ctx), info.HoldName()))
		}
		return err
	})
	if errors.Is(err, perkv.ErrSnapshotTooOld) {
		err = advised{err, "Take a full backup, with --hold for longer than the time until the next."}
	}
	return info, written, err
}

func describeBackup(info perkv.BackupInfo) string {
	what := fmt.Sprintf("%s as of %d (%s)", count(info.Keys, "key"), info.Timestamp, text.Time(info.Timestamp))
	if info.Since != 0 {
		return fmt.Sprintf("%s since %d, for %s", count(info.Changes, "change"), info.Since, what)
	}
	return what
}

func backupJSON(info perkv.BackupInfo) object {
	o := object{"timestamp": timestampJSON(info.Timestamp), "time": text.Time(info.Timestamp), "keys": info.Keys, "changes": info.Changes}
	if info.Since != 0 {
		o["since"] = timestampJSON(info.Since)
	}
	return o
}
