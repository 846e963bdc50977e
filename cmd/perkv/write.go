package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

func putCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "put KEY VALUE",
		Short: "Set a key's value",
		Long: `Set a key's value, and create the database if there is none.
A VALUE of - is read from stdin, byte for byte.`,
		Example: `  perkv put fruit/pear ripe
  perkv put photo - < pear.jpg
  perkv put -- temperature -5
  perkv put --hex 00ff cafe`,
		Args: keyAnd("VALUE"),
	}
	typed := notationFlags(cmd)
	cmd.RunE = withKey(typed, func(cmd *cobra.Command, key []byte) error {
		value, err := valueOf(cmd, typed, cmd.Flags().Arg(1))
		if err != nil {
			return err
		}
		if err := text.CheckValue(value); err != nil {
			return misuse(err)
		}
		return db.update(cmd.Context(), func(tx *perkv.Txn) error { return tx.Put(key, value) })
	})
	return cmd
}

// valueOf reads no more of stdin than it takes to show that a value is too large.
func valueOf(cmd *cobra.Command, typed *notation, arg string) ([]byte, error) {
	if arg != standardStream {
		return typed.decode(arg)
	}
	if isTerminal(cmd.InOrStdin()) {
		fmt.Fprintln(cmd.ErrOrStderr(), "Type the value, and end it with Ctrl-D.")
	}
	in := interruptible(cmd.Context(), cmd.InOrStdin())
	defer in.Close()
	return io.ReadAll(io.LimitReader(in, perkv.MaxValueSize+1))
}

func deleteCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete KEY",
		Short:   "Delete a key's value",
		Long:    "Delete a key's value. The key need not have one, but the database must exist.",
		Example: "  perkv delete fruit/pear",
		Args:    keyAnd(),
	}
	cmd.RunE = withKey(notationFlags(cmd), func(cmd *cobra.Command, key []byte) error {
		if err := db.checkExists(cmd.Context()); err != nil {
			return err
		}
		return db.update(cmd.Context(), func(tx *perkv.Txn) error { return tx.Delete(key) })
	})
	return cmd
}
