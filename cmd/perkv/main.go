// Command perkv reads and writes a perkv database from the command line.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/grpclog"

	"github.com/perkv/perkv/internal/shell"
	"github.com/perkv/perkv/internal/text"
)

const (
	exitDone   = 0
	exitFailed = 1
	exitMisuse = 2
)

func main() {
	// A closed pipe becomes a failed write, so that the database is still closed.
	signal.Ignore(syscall.SIGPIPE)
	// gRPC would write lines of its own among the logs, for errors that it also returns.
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run runs one command line and returns its exit status.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	addBuiltins(root)
	// Cobra checks the command, flags and arguments first, so an error before this is misuse.
	accepted := false
	checkFlags := root.PersistentPreRunE
	root.PersistentPreRunE = func(cmd *cobra.Command, args []string) error {
		err := checkFlags(cmd, args)
		accepted = err == nil
		return err
	}

	cmd, err := root.ExecuteContextC(ctx)
	_, badStatement := errors.AsType[shell.MisuseError](err)
	_, badInput := errors.AsType[misuseError](err)
	if err == nil {
		return exitDone
	}
	message := text.Lines(err.Error()) // it may quote a file's name
	switch {
	case !accepted || badInput:
		fmt.Fprintf(stderr, "perkv: %v\nSee '%s --help'.\n", message, cmd.CommandPath())
		return exitMisuse
	case badStatement:
		fmt.Fprintln(stderr, "perkv:", message)
		return exitMisuse
	case errors.Is(err, context.Canceled):
		fmt.Fprintln(stderr, "perkv: interrupted")
	default:
		fmt.Fprintln(stderr, strings.TrimSpace(fmt.Sprintf("perkv: %v\n%s", message, advice(err))))
	}
	return exitFailed
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "perkv",
		Short: "A key-value store with durable, serializable transactions",
		Long: `perkv is a key-value store with durable, serializable transactions.

Data goes to stdout and everything else to stderr.
Exit status: 0 done, 1 failed or not found, 2 misuse.`,
		Example: `  perkv put fruit/pear ripe
  perkv get fruit/pear
  perkv scan --prefix fruit/
  perkv shell
  perkv serve
  perkv status --addr 127.0.0.1:2379`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(explainFlagError)
	db := new(database)
	db.addFlags(root)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return db.checkFlags(cmd) }
	addGroup(root, "Keys:", getCommand(db), putCommand(db), deleteCommand(db), scanCommand(db), historyCommand(db), shellCommand(db))
	addGroup(root, "Moving data:", backupCommand(db), restoreCommand(db), verifyCommand(), exportCommand(db), importCommand(db))
	addGroup(root, "Operating:", serveCommand(db), statusCommand(db), nodeCommand(db), locksCommand(db), inspectCommand(db), checkCommand(db),
		gcCommand(db), benchCommand(db))
	return root
}

// addBuiltins adds cobra's own commands, which left alone take an unknown word for a
// request for help. It comes after SetOut, since completion keeps the writer.
func addBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, args []string) error {
		topic, rest, err := root.Find(args)
		if err == nil && topic.HasSubCommands() {
			err = cobra.NoArgs(topic, rest)
		}
		return err
	}
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	needSubcommand(completion, "bash, zsh, fish or powershell")
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		if cmd.GroupID = title; !strings.Contains(cmd.Use, "FILE") {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
		root.AddCommand(cmd)
	}
}
