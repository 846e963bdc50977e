package main

import (
	"cmp"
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
  perkv get fruit/pear --as-of 5m
  perkv get --quoted '"user\x00\x2a"'`,
		Args: keyAnd(),
	}
	typed, asOf, asJSON := notationFlags(cmd), asOfFlag(cmd), jsonFlag(cmd)
	cmd.RunE = withKey(typed, func(cmd *cobra.Command, key []byte) error {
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
		return printTo(cmd.OutOrStdout(), func(w io.Writer) error {
			if *asJSON {
				return printJSON(w, object{}.With("key", key).With("value", value))
			}
			if isTerminal(cmd.OutOrStdout()) {
				value = []byte(text.Field(value))
			}
			_, err := fmt.Fprintf(w, "%s\n", value)
			return err
		})
	})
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
  perkv scan --prefix log/ --reverse --limit 10
  perkv scan --prefix t --decode`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("scan takes only flags: did you mean --prefix %s?", text.Brief([]byte(args[0])))
			}
			return nil
		},
	}
	bounds, asOf, asJSON := boundsFlags(cmd), asOfFlag(cmd), jsonFlag(cmd)
	decode := decodeFlag(cmd)
	reverse := cmd.Flags().Bool("reverse", false, "last key first")
	keysOnly := cmd.Flags().Bool("keys-only", false, "leave out the values")
	var limit int
	limitFlag(cmd, &limit, "stop after `N` keys")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		scan, err := bounds()
		if err != nil {
			return err
		}
		scan.Reverse, scan.KeysOnly, scan.Limit = *reverse, *keysOnly, limit
		return db.view(cmd.Context(), *asOf, func(tx *perkv.Txn) error {
			return printTo(cmd.OutOrStdout(), func(w io.Writer) error {
				for pair, err := range scan.Pairs(tx) {
					if err == nil {
						err = printPair(w, pair, decode(pair.Key), scan.KeysOnly, *asJSON)
					}
					if err != nil {
						return err
					}
				}
				return nil
			})
		})
	}
	return cmd
}

func printPair(w io.Writer, pair perkv.Pair, decoded string, keyOnly, asJSON bool) error {
	if asJSON {
		o := object{}.With("key", pair.Key)
		if decoded != "" {
			o["decoded"] = decoded
		}
		if !keyOnly {
			o.With("value", pair.Value)
		}
		return printJSON(w, o)
	}
	row := cmp.Or(decoded, text.Field(pair.Key))
	if !keyOnly {
		row += "\t" + text.Field(pair.Value)
	}
	_, err := fmt.Fprintln(w, row)
	return err
}
