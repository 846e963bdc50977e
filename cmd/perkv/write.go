package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

func putCommand(db *database) *cobra.Command {
	return &cobra.Command{
		Use:   "put KEY VALUE",
		Short: "Set a key's value",
		Long: `Set a key's value, and create the database if there is none.
A VALUE of - is read from stdin, byte for byte.`,
		Example: `  perkv put fruit/pear ripe
  perkv put photo - < pear.jpg
  perkv put -- temperature -5`,
		Args: keyAnd("VALUE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			value, err := valueOf(cmd, args[1])
			if err != nil {
				return err
			}
			if err := text.CheckValue(value); err != nil {
				return misuseError{err}
			}
			return db.update(cmd.Context(), func(tx *perkv.Txn) error { return tx.Put([]byte(args[0]), value) })
		},
	}
}

// valueOf reads no more of stdin than it takes to show that a value is too large.
func valueOf(cmd *cobra.Command, arg string) ([]byte, error) {
	if arg != "-" {
		return []byte(arg), nil
	}
	if isTerminal(cmd.InOrStdin()) {
		fmt.Fprintln(cmd.ErrOrStderr(), "Type the value, and end it with Ctrl-D.")
	}
	in := interruptible(cmd.Context(), cmd.InOrStdin())
	defer in.Close()
	return io.ReadAll(io.LimitReader(in, perkv.MaxValueSize+1))
}

func deleteCommand(db *database) *cobra.Command {
	return &cobra.Command{
		Use:     "delete KEY",
		Short:   "Delete a key's value",
		Long:    "Delete a key's value. The key need not have one, but the database must exist.",
		Example: "  perkv delete fruit/pear",
		Args:    keyAnd(),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := db.checkExists(cmd.Context()); err != nil {
				return err
			}
			return db.update(cmd.Context(), func(tx *perkv.Txn) error { return tx.Delete([]byte(args[0])) })
		},
	}
}
