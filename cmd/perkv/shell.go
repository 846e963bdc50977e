package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/shell"
)

func shellCommand(db *database) *cobra.Command {
	return &cobra.Command{
		Use:   "shell",
		Short: "Run statements, with several transactions open at once",
		Long: `Run statements from the terminal, or a script from stdin. A script is echoed,
and stops at its first error. Not found, a conflict and a deadlock are results,
not errors. Transactions still open at the end are rolled back.

` + shell.Help,
		Example: `  perkv shell
  perkv shell < examples/tour.txt
  printf '%s\n' 'a: begin' 'a: put x 1' 'a: put y 2' 'a: commit' | perkv shell`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("shell takes no arguments: run a script with 'perkv shell < FILE'")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			in := interruptible(cmd.Context(), cmd.InOrStdin())
			defer in.Close()
			var terminal *os.File
			if isTerminal(cmd.InOrStdin()) && isTerminal(cmd.ErrOrStderr()) {
				terminal, _ = cmd.InOrStdin().(*os.File)
			}
			var opened *perkv.DB
			err := shell.Run(cmd.Context(), shell.Config{
				Open: func() (_ *perkv.DB, err error) {
					opened, err = db.open(cmd.Context(), perkv.Options{})
					return opened, err
				},
				In: in, Out: cmd.OutOrStdout(), Err: cmd.ErrOrStderr(), Interactive: isTerminal(cmd.InOrStdin()), Terminal: terminal,
			})
			if opened != nil {
				err = errors.Join(err, opened.Close())
			}
			return err
		},
	}
}
