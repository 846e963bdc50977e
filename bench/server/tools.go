//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// tools times the commands and the dashboard, on a thousand keys and on ten times -keys.
func tools(ctx context.Context, out io.Writer, f *fleet) error {
	fmt.Fprintln(out, "| Median (slowest) | Keys | `--addr` | `--dir` |\n|---|--:|--:|--:|")
	for _, keys := range []int{1000, 10 * *keysFlag} {
		if err := timeTools(ctx, out, f, keys); err != nil {
			return err
		}
	}
	return nil
}

func timeTools(ctx context.Context, out io.Writer, f *fleet, keys int) error {
	rows, one := filepath.Join(f.dir, "rows.jsonl"), string(key(keys/2))
	if err := writeRows(rows, keys); err != nil {
		return err
	}
	commands := [][]string{
		{"import", rows}, {"get", one}, {"put", one, "value"}, {"scan", "--prefix", one[:len(one)-2]}, {"history", one},
		{"inspect", one}, {"status"}, {"locks"}, {"scan"}, {"export"}, {"backup", filepath.Join(f.dir, "backup")}, {"check"},
	}
	cells := make([]string, len(commands))
	var failure error
	timeAll := func(where ...string) {
		for i, args := range commands {
			took, err := timings(func() error { return exec.CommandContext(ctx, f.binary, slices.Concat(args, where)...).Run() })
			if cells[i] += " " + took + " |"; err != nil {
				failure = errors.Join(failure, fmt.Errorf("%s %s: %w", args, where, err))
			}
		}
	}
	timeAll("--addr", f.addrs[0])
	for _, path := range []string{"/metrics", "/dashboard/api/overview", "/dashboard/api/cluster", "/dashboard/api/key?key=" + one} {
		took, err := timings(func() error { return fetch("http://" + f.addrs[0] + path) })
		failure = errors.Join(failure, err)
		name, _, _ := strings.Cut(path, "?")
		fmt.Fprintf(out, "| `GET %s` | %d | %s | |\n", name, keys, took)
	}
	err := f.restart(0, syscall.SIGTERM, func() { timeAll("--dir", strings.TrimSuffix(f.logs[0], ".log")) })
	for i, args := range commands {
		name := args[0]
		if len(args) > 1 && strings.HasPrefix(args[1], "--") {
			name += " " + args[1]
		}
		fmt.Fprintf(out, "| `%s` | %d |%s\n", name, keys, cells[i])
	}
	return errors.Join(failure, err, f.awaitReplicas(1))
}

// timings repeats a job for half a second, or does it once if it takes longer.
func timings(job func() error) (string, error) {
	var all []time.Duration
	for start := time.Now(); time.Since(start) < 500*time.Millisecond; {
		began := time.Now()
		if err := job(); err != nil {
			return "", err
		}
		all = append(all, time.Since(began).Round(100*time.Microsecond))
	}
	slices.Sort(all)
	return fmt.Sprintf("%v (%v)", all[len(all)/2], all[len(all)-1]), nil
}

func writeRows(path string, keys int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	for i := range keys {
		fmt.Fprintf(w, "{\"key\":%q,\"value\":\"%x\"}\n", key(i), noise(valueSize/2))
	}
	return errors.Join(w.Flush(), file.Close())
}

func fetch(url string) error {
	resp, err := http.Get(url)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil || resp.StatusCode == http.StatusOK {
		return err
	}
	return fmt.Errorf("%s: %s", url, resp.Status)
}
