package main

import (
	"errors"
	"fmt"
	"io"
	"sync"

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
		if err == nil && name != standardStream {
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
			// An import at the other end of a pipe must not take what it has got for the whole.
			_ = printJSON(w, object{"error": "the export failed here"})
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

func importCommand(db *database) *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE",
		Short: "Set keys from JSON Lines, all or none",
		Long: `Set the keys in a file, in one transaction whatever its size, and create the
database if there is none. Other keys stay. Of two lines with one key the later
wins. A bad line is named, and nothing is written. A FILE of - is stdin.

` + aboutLines,
		Example: `  perkv import all.jsonl
  perkv export --dir old | perkv import - --addr 127.0.0.1:2379`,
		Args: files(1, 1),
		RunE: func(cmd *cobra.Command, names []string) error {
			var pairs int64
			err := readFiles(cmd, "Importing", names, func(files []io.Reader, _ *progress) (err error) {
				pairs, err = importPairs(cmd, db, files[0])
				return err
			})
			if _, bad := errors.AsType[*jsonl.LineError](err); bad {
				return misuse(fmt.Errorf("%s: %w\nNothing was imported", fileName(names[0]), err))
			} else if errors.Is(err, perkv.ErrConflict) {
				return advised{err, "Nothing was imported. Try again when nothing else is writing those keys."}
			} else if err == nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "Imported %s.\n", count(pairs, "pair"))
			}
			return err
		},
	}
}

// importPairs does not use Update, since the input cannot be read twice. It opens
// the database only once there is something to write, so that the wrong file
// creates none.
func importPairs(cmd *cobra.Command, db *database, in io.Reader) (pairs int64, err error) {
	var opened *perkv.DB
	var tx *perkv.Txn
	begin := sync.OnceValue(func() (err error) {
		if opened, err = db.open(cmd.Context(), perkv.Options{MemoryLimit: bulkMemory}); err == nil {
			tx, err = opened.Begin(cmd.Context())
		}
		return err
	})
	pairs, err = jsonl.Read(in, func(key, value []byte) error {
		if err := begin(); err != nil {
			return err
		}
		return tx.Put(key, value)
	})
	if err == nil {
		if err = begin(); err == nil {
			err = tx.Commit()
		}
	}
	if tx != nil {
		err = errors.Join(err, tx.Rollback())
	}
	if opened != nil {
		err = errors.Join(err, opened.Close())
	}
	return pairs, err
}
