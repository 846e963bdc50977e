package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/jsonl"
	"github.com/perkv/perkv/internal/sorter"
)

const sortMemory = 32 << 20

func importCommand(db *database) *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE",
		Short: "Set keys from JSON Lines, all or none",
		Long: `Set the keys in a file, in one transaction whatever its size, and create the
database if there is none. Other keys stay. Of two lines with one key the later
wins. A bad line is named, and nothing is written. A FILE of - is stdin.
A large file is sorted first, in the temporary directory (TMPDIR).

` + aboutLines,
		Example: `  perkv import all.jsonl
  perkv export --dir old | perkv import - --addr 127.0.0.1:2379`,
		Args: files(1, 1),
		RunE: func(cmd *cobra.Command, names []string) error {
			// Better to hear of a database in use or out of reach now than after all the reading.
			if err := db.read(cmd.Context(), func(*perkv.DB) error { return nil }); err != nil && (db.remote() || !errors.Is(err, fs.ErrNotExist)) {
				return err
			}
			// A large transaction is several times faster in key order, and a bad line
			// is found before anything has been locked.
			sorted := sorter.New(sortMemory)
			defer sorted.Close()
			var lines int64
			err := readFiles(cmd, "Reading", names, func(files []io.Reader, _ *progress) (err error) {
				lines, err = jsonl.Read(files[0], sorted.Add)
				return err
			})
			if _, bad := errors.AsType[*jsonl.LineError](err); bad {
				return misuse(fmt.Errorf("%s: %w\nNothing was imported", fileName(names[0]), err))
			} else if err != nil {
				return err
			}
			return db.with(cmd.Context(), perkv.Options{MemoryLimit: bulkMemory}, func(opened *perkv.DB) error {
				return importSorted(cmd, opened, sorted, lines)
			})
		},
	}
}

// importSorted does not use Update, since the pairs cannot be read twice.
func importSorted(cmd *cobra.Command, db *perkv.DB, sorted *sorter.Sorter, lines int64) error {
	tx, err := db.Begin(cmd.Context())
	if err != nil {
		return err
	}
	var keys atomic.Int64
	var committing atomic.Bool
	err = withProgress(cmd.ErrOrStderr(), func() string {
		if committing.Load() {
			return "Committing " + count(keys.Load(), "key")
		}
		return fmt.Sprintf("Writing %s of %s", bar(float64(keys.Load())/float64(max(lines, 1))), count(lines, "line"))
	}, func(*progress) error {
		if err := sorted.Drain(func(key, value []byte) error {
			keys.Add(1)
			return tx.Put(key, value)
		}); err != nil {
			return errors.Join(err, tx.Rollback())
		}
		committing.Store(true)
		return tx.Commit()
	})
	if errors.Is(err, perkv.ErrConflict) {
		return advised{err, "Nothing was imported. Try again when nothing else is writing those keys."}
	} else if err == nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "Imported %s.\n", count(keys.Load(), "key"))
	}
	return err
}
