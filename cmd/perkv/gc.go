package main

import (
	"errors"
	"fmt"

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
	release := cmd.Flags().StringArray("release", nil, "first end the hold on history that has this `NAME`")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if db.remote() && opts.Retention != 0 {
			return misuse(errors.New("a server's retention is set with 'perkv serve --retention'"))
		}
		if err := db.checkExists(cmd.Context()); err != nil {
			return err
		}
		return db.with(cmd.Context(), opts, func(opened *perkv.DB) error {
			for _, name := range *release {
				if err := opened.ReleaseHold(cmd.Context(), name); err != nil {
					return err
				}
			}
			return collect(cmd, opened, *asJSON)
		})
	}
	return cmd
}

func collect(cmd *cobra.Command, db *perkv.DB, asJSON bool) error {
	before, report := db.Stats(), cmd.ErrOrStderr()
	err := withProgress(report, func() string {
		s, phase := db.Stats(), "Collecting"
		if s.GCCompacting {
			phase = "Compacting"
		}
		return fmt.Sprintf("%s: %s seen, %d removed", phase, count(s.GCVisited-before.GCVisited, "version"), s.GCRemoved-before.GCRemoved)
	}, func(*progress) error { return db.GC(cmd.Context()) })
	if err != nil {
		return err
	}
	after, err := db.Status(cmd.Context())
	if err != nil {
		return err
	}
	// A server's counts are since it started.
	removed, freed := after.GCRemoved-before.GCRemoved, max(before.DiskBytes-after.DiskBytes, 0)
	switch {
	case asJSON:
		return printJSON(cmd.OutOrStdout(), object{"versions_removed": removed, "freed_bytes": freed, "disk_bytes": after.DiskBytes})
	case removed > 0:
		fmt.Fprintf(report, "Removed %s and freed %s. The database takes %s.\n", count(removed, "version"), size(freed), size(after.DiskBytes))
	default:
		fmt.Fprintf(report, "Nothing is old enough to remove: history is kept from %s on. The database takes %s.\n",
			text.Time(after.SafePoint), size(after.DiskBytes))
		how := "--retention"
		if len(after.Nodes) > 0 {
			how = "'perkv serve --retention'"
		}
		fmt.Fprintf(report, "The retention is %v. Change it with %s.\n", after.Retention, how)
	}
	return nil
}
