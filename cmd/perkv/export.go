package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/jsonl"
)

const aboutLines = `Each line is an object such as {"key":"pear","value":"ripe"}. Bytes that are not
text are in base64, under key_base64 or value_base64.`

func exportCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write keys and values as JSON Lines",
		Long: `Write one snapshot of the data, in key order, to stdout or to FILE, which is
replaced only once the export is whole.

` + aboutLines,
		Example: `  perkv export all.jsonl
  perkv export --prefix fruit/ --as-of 5m | jq -r .key`,
		Args: files(0, 1),
	}
	bounds, asOf := boundsFlags(cmd), asOfFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		scan, err := bounds()
		if err != nil {
			return err
		}
		name, keys := append(args, standardStream)[0], int64(0)
		var written int64
		err = db.view(cmd.Context(), *asOf, func(tx *perkv.Txn) (err error) {
			written, err = writeFile(cmd, "Exporting", name, func(out io.Writer) error {
				return printTo(out, func(w io.Writer) (err error) {
					keys, err = exportPairs(w, tx, scan.Range())
					return err
				})
			})
			return err
		})
		if err != nil && name == standardStream && !isTerminal(cmd.OutOrStdout()) {
			// An import at the other end of a pipe must not take what it has got for the whole.
			_ = printJSON(cmd.OutOrStdout(), object{"error": "the export failed here"})
		} else if err == nil && name != standardStream {
			fmt.Fprintf(cmd.ErrOrStderr(), "Exported %s in %s.\n", count(keys, "key"), size(written))
		}
		return err
	}
	return cmd
}

func exportPairs(w io.Writer, tx *perkv.Txn, r perkv.Range) (keys int64, _ error) {
	var line []byte
	for pair, err := range tx.Scan(r) {
		if err != nil {
			return keys, err
		}
		line = jsonl.AppendPair(line[:0], pair.Key, pair.Value)
		if _, err := w.Write(line); err != nil {
			return keys, err
		}
		keys++
	}
	return keys, nil
}
