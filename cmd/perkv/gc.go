package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

func gcCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Remove old versions now, and give their space back",
		Long: `Remove the versions that have been overwritten or deleted for longer than the
retention, and compact the files. This also happens by itself while a program
has the database open. It is safe to interrupt.`,
		Example: `  perkv gc
  perkv gc --retention 1s`,
		Args: onlyFlags("name the database with --dir or --addr"),
	}
	var opts perkv.Options
	durationFlag(cmd, &opts.Retention, "retention", "keep history for `D`, now and from now on")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if db.remote() && opts.Retention != 0 {
			return misuseError{errors.New("a server's retention is set with 'perkv serve --retention'")}
		}
		if err := db.checkExists(cmd.Context()); err != nil {
			return err
		}
		return db.with(cmd.Context(), opts, func(opened *perkv.DB) error { return collect(cmd.Context(), opened, cmd.ErrOrStderr()) })
	}
	return cmd
}

func collect(ctx context.Context, db *perkv.DB, report io.Writer) error {
	before := db.Stats()
	work := func() error { return db.GC(ctx) }
	var err error
	if isTerminal(report) {
		err = withProgress(report, db.Stats, work)
	} else {
		err = work()
	}
	if err != nil {
		return err
	}
	after := db.Stats()
	if after.GCRemoved > 0 {
		fmt.Fprintf(report, "Removed %s and freed %s. The database takes %s.\n",
			versions(after.GCRemoved), size(max(before.DiskBytes-after.DiskBytes, 0)), size(after.DiskBytes))
		return nil
	}
	fmt.Fprintf(report, "Nothing is old enough to remove: history is kept from %s on. The database takes %s.\n",
		text.Time(after.SafePoint), size(after.DiskBytes))
	fmt.Fprintf(report, "The retention is %v. Change it with --retention.\n", after.Retention)
	return nil
}

// withProgress keeps one line of a terminal up to date while work runs, and then clears it.
func withProgress(terminal io.Writer, stats func() perkv.Stats, work func() error) error {
	const clearLine = "\r\x1b[K"
	done := make(chan error, 1)
	go func() { done <- work() }()
	for tick := time.Tick(100 * time.Millisecond); ; {
		select {
		case err := <-done:
			fmt.Fprint(terminal, clearLine)
			return err
		case <-tick:
			s, phase := stats(), "Collecting"
			if s.GCCompacting {
				phase = "Compacting"
			}
			fmt.Fprintf(terminal, "%s%s: %s seen, %d removed", clearLine, phase, versions(s.GCVisited), s.GCRemoved)
		}
	}
}

func versions(n int64) string {
	if n == 1 {
		return "1 version"
	}
	return fmt.Sprintf("%d versions", n)
}

func size(bytes int64) string {
	n, unit := float64(bytes)/1024, 0
	units := [...]string{"KiB", "MiB", "GiB", "TiB"}
	for ; n >= 1024 && unit < len(units)-1; unit++ {
		n /= 1024
	}
	return fmt.Sprintf("%.1f %s", n, units[unit])
}
