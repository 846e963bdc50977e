package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

func historyCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history KEY",
		Short: "Print a key's versions, newest first",
		Long: `Print one line for each version that can still be read, newest first: the commit
timestamp, its time in UTC, put or delete, and the value, with tabs between.
A value that is not plain text is shown as a quoted Go string.`,
		Example: "  perkv history fruit/pear",
		Args:    keyAnd(),
	}
	typed, asJSON := notationFlags(cmd), jsonFlag(cmd)
	cmd.RunE = withKey(typed, func(cmd *cobra.Command, key []byte) error {
		return db.read(cmd.Context(), func(db *perkv.DB) error {
			return printTo(cmd.OutOrStdout(), func(w io.Writer) error {
				found := false
				for v, err := range db.History(cmd.Context(), key) {
					if found = true; err == nil {
						err = printVersion(w, v, *asJSON)
					}
					if err != nil {
						return err
					}
				}
				if !found {
					return fmt.Errorf("key %s not found in the last %v", text.Brief(key), db.Stats().Retention)
				}
				return nil
			})
		})
	})
	return cmd
}

func printVersion(w io.Writer, v perkv.Version, asJSON bool) error {
	if asJSON {
		o := object{"commit_ts": timestampJSON(v.CommitTS), "time": text.Time(v.CommitTS), "deleted": v.Deleted}
		if !v.Deleted {
			o.With("value", v.Value)
		}
		return printJSON(w, o)
	}
	change := "delete"
	if !v.Deleted {
		change = "put\t" + text.Field(v.Value)
	}
	_, err := fmt.Fprintf(w, "%d\t%s\t%s\n", v.CommitTS, text.Time(v.CommitTS), change)
	return err
}
