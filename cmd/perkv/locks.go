package main

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

func locksCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "locks",
		Short: "Show who holds locks, for how long, and who waits",
		Long: `Show the locks in key order, and then the transactions that wait for one. A
transaction is named by its start timestamp, and the age is the time since then.
In a directory there are only the locks that a crashed program has left.`,
		Example: `  perkv locks --addr 127.0.0.1:2379
  perkv locks --addr 127.0.0.1:2379 --prefix orders/ --json`,
		Args: onlyFlags("choose keys with --prefix"),
	}
	var limit int
	limitFlag(cmd, &limit, fmt.Sprintf("list the locks on `N` keys at most (default %d)", usualLocks))
	bounds, asJSON := boundsFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		scan, err := bounds()
		if err != nil {
			return err
		} else if limit > perkv.MaxLocks {
			return misuse(fmt.Errorf("--limit can be %d at most: go on from the last key with --start", perkv.MaxLocks))
		}
		return db.read(cmd.Context(), func(opened *perkv.DB) error {
			locks, err := opened.Locks(cmd.Context(), scan.Range(), cmp.Or(limit, usualLocks))
			if err != nil {
				return err
			}
			err = printTo(cmd.OutOrStdout(), func(w io.Writer) error {
				if *asJSON {
					return printJSON(w, locksJSON(locks))
				}
				return printLocks(w, locks)
			})
			if locks.More {
				fmt.Fprintln(cmd.ErrOrStderr(), "More keys are locked. Raise --limit, or go on with --start.")
			} else if len(locks.Held)+len(locks.Waits) == 0 && !*asJSON {
				fmt.Fprintln(cmd.ErrOrStderr(), "No key is locked.")
			}
			return err
		})
	}
	return cmd
}

const usualLocks = 1000

func printLocks(out io.Writer, locks perkv.Locks) error {
	waiters := map[string]int{}
	name := func(key []byte, holder perkv.Timestamp) string { return fmt.Sprintf("%d %s", holder, key) }
	for _, wait := range locks.Waits {
		waiters[name(wait.Key, wait.Holder)]++
	}
	w := newTable(out)
	if len(locks.Held) > 0 {
		fmt.Fprintln(w, "KEY\tKIND\tHOLDER\tAGE\tWAITERS\tPRIMARY")
	}
	for _, l := range locks.Held {
		if l.Shared {
			l.Kind += ", shared"
		}
		fmt.Fprintf(w, "%s\t%s\t%d\t%v\t%d\t%s\n", text.Word(l.Key), l.Kind, l.StartTS, l.Age.Round(time.Millisecond),
			waiters[name(l.Key, l.StartTS)], text.Brief(l.Primary))
	}
	if len(locks.Waits) > 0 {
		fmt.Fprintln(w, "\nWAITER\tWAITS FOR\tON KEY")
	}
	for _, wait := range locks.Waits {
		fmt.Fprintf(w, "%d\t%d\t%s\n", wait.Txn, wait.Holder, text.Word(wait.Key))
	}
	return w.Flush()
}

func locksJSON(locks perkv.Locks) object {
	return object{
		"more": locks.More,
		"locks": listJSON(locks.Held, func(l perkv.HeldLock) object {
			return object{"kind": l.Kind, "shared": l.Shared, "holder": timestampJSON(l.StartTS), "age_seconds": l.Age.Seconds()}.
				With("key", l.Key).With("primary", l.Primary)
		}),
		"waits": listJSON(locks.Waits, func(w perkv.Wait) object {
			return object{"waiter": timestampJSON(w.Txn), "holder": timestampJSON(w.Holder)}.With("key", w.Key)
		}),
	}
}
