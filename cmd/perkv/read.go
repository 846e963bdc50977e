package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

func getCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get KEY",
		Short: "Print a key's value",
		Long: `Print a key's value and a newline. A file or a pipe gets the exact bytes.
On a terminal, a value that is not plain text is shown as a quoted Go string.`,
		Example: `  perkv get fruit/pear
  perkv get fruit/pear --as-of 5m`,
		Args: keyAnd(),
	}
	asOf := asOfFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		key := []byte(args[0])
		var value []byte
		err := db.view(cmd.Context(), *asOf, func(tx *perkv.Txn) (err error) {
			value, err = tx.Get(key)
			return err
		})
		if errors.Is(err, perkv.ErrNotFound) {
			return fmt.Errorf("key %s not found", text.Brief(key))
		} else if err != nil {
			return err
		}
		if isTerminal(cmd.OutOrStdout()) {
			value = []byte(text.Field(value))
		}
		return printTo(cmd.OutOrStdout(), func(w io.Writer) error {
			_, err := fmt.Fprintf(w, "%s\n", value)
			return err
		})
	}
	return cmd
}

func scanCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "Print keys and values in order",
		Long: `Print one line for each key, in byte order: the key, a tab and the value.
A key or value that is not plain text is shown as a quoted Go string.`,
		Example: `  perkv scan --prefix fruit/
  perkv scan --start a --end n --keys-only
  perkv scan --prefix log/ --reverse --limit 10`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("scan takes only flags: did you mean --prefix %s?", text.Brief([]byte(args[0])))
			}
			return nil
		},
	}
	var scan text.Scan
	flags, asOf := cmd.Flags(), asOfFlag(cmd)
	flags.StringVar(&scan.Prefix, "prefix", "", "only keys that start with `P`")
	flags.StringVar(&scan.Start, "start", "", "only `KEY` and the keys after it")
	flags.StringVar(&scan.End, "end", "", "only keys before `KEY`")
	flags.BoolVar(&scan.Reverse, "reverse", false, "last key first")
	flags.BoolVar(&scan.KeysOnly, "keys-only", false, "leave out the values")
	flags.Func("limit", "stop after `N` keys", func(s string) (err error) {
		scan.Limit, err = text.ParseLimit(s)
		return err
	})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return db.view(cmd.Context(), *asOf, func(tx *perkv.Txn) error {
			return printTo(cmd.OutOrStdout(), func(w io.Writer) error { return printScan(w, tx, scan) })
		})
	}
	return cmd
}

func printScan(w io.Writer, tx *perkv.Txn, scan text.Scan) error {
	for pair, err := range scan.Pairs(tx) {
		if err != nil {
			return err
		}
		row := text.Field(pair.Key)
		if !scan.KeysOnly {
			row += "\t" + text.Field(pair.Value)
		}
		if _, err := fmt.Fprintln(w, row); err != nil {
			return err
		}
	}
	return nil
}

func historyCommand(db *database) *cobra.Command {
	return &cobra.Command{
		Use:   "history KEY",
		Short: "Print a key's versions, newest first",
		Long: `Print one line for each version that can still be read, newest first: the commit
timestamp, its time in UTC, put or delete, and the value, with tabs between.
A value that is not plain text is shown as a quoted Go string.`,
		Example: "  perkv history fruit/pear",
		Args:    keyAnd(),
		RunE: func(cmd *cobra.Command, args []string) error {
			return db.read(cmd.Context(), func(db *perkv.DB) error {
				return printTo(cmd.OutOrStdout(), func(w io.Writer) error {
					return printHistory(cmd.Context(), w, db, []byte(args[0]))
				})
			})
		},
	}
}

func printHistory(ctx context.Context, w io.Writer, db *perkv.DB, key []byte) error {
	found := false
	for v, err := range db.History(ctx, key) {
		if err != nil {
			return err
		}
		change := "delete"
		if !v.Deleted {
			change = "put\t" + text.Field(v.Value)
		}
		if _, err := fmt.Fprintf(w, "%d\t%s\t%s\n", v.CommitTS, text.Time(v.CommitTS), change); err != nil {
			return err
		}
		found = true
	}
	if !found {
		return fmt.Errorf("key %s not found in the last %v", text.Brief(key), db.Stats().Retention)
	}
	return nil
}

func inspectCommand(db *database) *cobra.Command {
	return &cobra.Command{
		Use:   "inspect KEY",
		Short: "Show a key's records in the three families",
		Long: `Show what is stored for a key, newest first within each family:

  lock     the claim of a transaction that has not finished
  write    how each transaction ended, with its value if that has up to 255 bytes
  default  longer values, under the start timestamp of their transaction`,
		Example: "  perkv inspect fruit/pear",
		Args:    keyAnd(),
		RunE: func(cmd *cobra.Command, args []string) error {
			key := []byte(args[0])
			return db.read(cmd.Context(), func(db *perkv.DB) error {
				r, err := db.Inspect(cmd.Context(), key)
				if err != nil {
					return err
				}
				if len(r.Locks)+len(r.Writes)+len(r.Values) == 0 {
					return fmt.Errorf("key %s not found in any family", text.Brief(key))
				}
				return printTo(cmd.OutOrStdout(), func(w io.Writer) error {
					_, err := io.WriteString(w, text.Records(r, nil))
					return err
				})
			})
		},
	}
}
