package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

func statusCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the nodes, regions, disk, memory and GC",
		Long: `Show where the data is and how it is doing. In the JSON, min_replicas is the
fewest live, caught-up copies that any of the data has.`,
		Example: `  perkv status --addr 127.0.0.1:2379
  perkv status --json`,
		Args: onlyFlags("name the database with --dir or --addr"),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := db.status(cmd.Context())
		if err != nil {
			return err
		}
		return printTo(cmd.OutOrStdout(), func(w io.Writer) error {
			if *asJSON {
				return printJSON(w, statusJSON(s))
			}
			return printStatus(w, s)
		})
	}
	return cmd
}

func statusJSON(s perkv.Status) object {
	return object{
		"nodes": listJSON(s.Nodes, nodeJSON), "regions": s.Regions, "min_replicas": s.MinReplicas, "disk_bytes": s.DiskBytes,
		"memory":       object{"hot_key_bytes": s.HotKeyBytes, "hot_range_bytes": s.HotRangeBytes},
		"write_stalls": s.WriteStalls,
		"transactions": object{"commits": commits(s), "conflicts": s.Conflicts, "deadlocks": s.Deadlocks, "waiting": s.Waiting},
		"gc": object{
			"lag_seconds":       s.GCLag.Seconds(),
			"retention_seconds": s.Retention.Seconds(), "safe_point": timestampJSON(s.SafePoint),
			"versions_visited": s.GCVisited, "versions_removed": s.GCRemoved, "compacting": s.GCCompacting,
		},
	}
}

func commits(s perkv.Status) int64 { return s.OnePhaseCommits + s.AsyncCommits + s.TwoPhaseCommits }

func printStatus(out io.Writer, s perkv.Status) error {
	w := newTable(out)
	nodes, safePoint := "none: this is a directory", "none yet"
	if len(s.Nodes) > 0 {
		var all []string
		for _, n := range s.Nodes {
			all = append(all, fmt.Sprintf("%s (%s)", text.Field([]byte(n.Address)), nodeState(n)))
		}
		nodes = strings.Join(all, ", ")
	}
	if s.SafePoint != 0 {
		safePoint = fmt.Sprintf("%d (%s)", s.SafePoint, text.Time(s.SafePoint))
	}
	fmt.Fprintf(w, "Nodes\t%s\n", nodes)
	fmt.Fprintf(w, "Regions\t%d\n", s.Regions)
	fmt.Fprintf(w, "Replicas\tat least %d of everything\n", s.MinReplicas)
	fmt.Fprintf(w, "Disk\t%s\n", size(s.DiskBytes))
	fmt.Fprintf(w, "Memory\t%s of hot keys, %s of hot ranges\n", size(s.HotKeyBytes), size(s.HotRangeBytes))
	fmt.Fprintf(w, "Retention\t%v\n", s.Retention)
	fmt.Fprintf(w, "Safe point\t%s\n", safePoint)
	fmt.Fprintf(w, "GC\t%v behind; %s seen, %d removed\n", s.GCLag.Round(time.Second), count(s.GCVisited, "version"), s.GCRemoved)
	if len(s.Nodes) > 0 { // a directory has only just been opened
		fmt.Fprintf(w, "Commits\t%d, with %s and %s\n", commits(s), count(s.Conflicts, "conflict"), count(s.Deadlocks, "deadlock"))
		fmt.Fprintf(w, "Waiting\t%s\n", count(s.Waiting, "transaction"))
		fmt.Fprintf(w, "Write stalls\t%d, for %v\n", s.WriteStalls, s.WriteStallTime.Round(time.Millisecond))
	}
	return w.Flush()
}
