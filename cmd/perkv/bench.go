package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/workload"
)

func benchCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure this machine or a server",
		Long: `Load some keys, and measure gets, scans of 100 rows, puts, and transfers that read
and write two keys. Every transaction is serializable, and every commit durable.

The keys start with perkv-bench/ and a random word, and are deleted at the end,
even after Ctrl-C. If the directory does not exist, a temporary one beside it is
used. On a server the load competes with its other clients.`,
		Example: `  perkv bench
  perkv bench --addr 127.0.0.1:2379 --clients 64 --duration 10s`,
		Args: onlyFlags("name the database with --dir or --addr"),
	}
	cfg := workload.Config{Duration: 3 * time.Second}
	cmd.Flags().IntVar(&cfg.Keys, "keys", 100_000, "load `N` keys")
	cmd.Flags().IntVar(&cfg.ValueSize, "value-size", 100, "give each value `N` bytes")
	cmd.Flags().IntVar(&cfg.Clients, "clients", 16, "run `N` transactions at a time")
	durationFlag(cmd, &cfg.Duration, "duration", "run each workload for `D` (default 3s)")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		const mostClients = 10_000
		if err := errors.Join(within("keys", cfg.Keys, 2, math.MaxInt32), within("clients", cfg.Clients, 1, mostClients),
			within("value-size", cfg.ValueSize, workload.MinValueSize, perkv.MaxValueSize)); err != nil {
			return misuse(err)
		}
		if _, missing := os.Stat(db.dir); !db.remote() && errors.Is(missing, fs.ErrNotExist) {
			if db.dir, err = os.MkdirTemp(filepath.Dir(filepath.Clean(db.dir)), "perkv-bench-"); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, os.RemoveAll(db.dir)) }()
		}
		cfg.Prefix = "perkv-bench/" + rand.Text()[:12] + "/"
		return db.with(cmd.Context(), perkv.Options{}, func(opened *perkv.DB) error {
			return bench(cmd, &workload.Run{Config: cfg, DB: opened}, *asJSON)
		})
	}
	return cmd
}

func within(flag string, n, least, most int) error {
	if n < least || n > most {
		return fmt.Errorf("--%s must be from %d to %d", flag, least, most)
	}
	return nil
}

func bench(cmd *cobra.Command, run *workload.Run, asJSON bool) error {
	const row = "%-10s %12v %10v %10v\n"
	stdout, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
	fmt.Fprintf(stderr, "%s, %d keys under %s, values of %d bytes\n", count(run.Clients, "client"), run.Keys, run.Prefix, run.ValueSize)
	if !asJSON {
		fmt.Fprintf(stdout, row, "WORKLOAD", "PER SECOND", "MEDIAN", "P99")
	}
	show := func(w io.Writer, r workload.Result) error {
		if asJSON {
			return printJSON(w, object{"workload": r.Name, "per_second": r.Rate, "median_seconds": r.Median.Seconds(), "p99_seconds": r.P99.Seconds()})
		}
		_, err := fmt.Fprintf(w, row, r.Name, int64(r.Rate), roughly(r.Median), roughly(r.P99))
		return err
	}
	line := func() string {
		name, share := run.Progress()
		return fmt.Sprintf("%-10s %s", name, bar(share))
	}
	return withProgress(stderr, line, func(p *progress) error {
		return run.Measure(cmd.Context(), func(r workload.Result) error { return p.aside(func() error { return show(stdout, r) }) })
	})
}
