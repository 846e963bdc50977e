package main

import (
	"fmt"
	"io"
	"sync"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

func checkCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Look for damage to the files and the records",
		Long: `Verify the checksums of all files, and for each key that every record decodes,
that every long value is there and that none is orphaned. Print a line for each
problem, and exit with 1 if there is any. It changes nothing, and on a server it
blocks no writer.`,
		Example: `  perkv check
  perkv check --addr 127.0.0.1:2379 --prefix orders/`,
		Args: onlyFlags("name the database with --dir or --addr, and check a backup with 'perkv verify'"),
	}
	bounds, asJSON := boundsFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		scan, err := bounds()
		if err != nil {
			return err
		}
		var total checkTotal
		stdout := cmd.OutOrStdout()
		err = db.read(cmd.Context(), func(opened *perkv.DB) error {
			return withProgress(cmd.ErrOrStderr(), func() string { return "Checked " + total.String() }, func(p *progress) error {
				for report, err := range opened.Check(cmd.Context(), scan.Range()) {
					total.add(report)
					for i := 0; i < len(report.Problems) && err == nil; i++ {
						err = p.aside(func() error { return printProblem(stdout, report.Problems[i], *asJSON) })
					}
					if err != nil {
						return err
					}
				}
				return nil
			})
		})
		if err == nil && *asJSON {
			err = printJSON(stdout, total.json())
		}
		if err != nil {
			return err
		}
		if total.problems > 0 {
			return advised{fmt.Errorf("found %s in %s", count(total.problems, "problem"), &total),
				"Keep a copy of the directory as it is, and check the disk. Restore a backup into a new one, or export what can be read."}
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "Found no problem in %s.\n", &total)
		return nil
	}
	return cmd
}

type checkTotal struct {
	mu sync.Mutex
	perkv.CheckReport
	problems int
}

func (t *checkTotal) add(r perkv.CheckReport) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Files, t.FileBytes, t.Keys = t.Files+r.Files, t.FileBytes+r.FileBytes, t.Keys+r.Keys
	t.Locks, t.Writes, t.Values = t.Locks+r.Locks, t.Writes+r.Writes, t.Values+r.Values
	t.problems += len(r.Problems)
}

func (t *checkTotal) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return fmt.Sprintf("%s of %s, and %s with %s", count(t.Files, "file"), size(t.FileBytes),
		count(t.Keys, "key"), count(t.Locks+t.Writes+t.Values, "record"))
}

func (t *checkTotal) json() object {
	return object{
		"files": t.Files, "file_bytes": t.FileBytes, "keys": t.Keys,
		"locks": t.Locks, "writes": t.Writes, "values": t.Values, "problems": t.problems,
	}
}

func printProblem(w io.Writer, p perkv.Problem, asJSON bool) error {
	o, line := object{"problem": p.What}, ""
	for _, place := range []struct {
		kind string
		name []byte
	}{{"node", []byte(p.Node)}, {"file", []byte(p.File)}, {"key", p.Key}} {
		if len(place.name) > 0 {
			o.With(place.kind, place.name)
			line += place.kind + " " + text.Word(place.name) + ": "
		}
	}
	if asJSON {
		return printJSON(w, o)
	}
	_, err := fmt.Fprintln(w, line+text.Field([]byte(p.What)))
	return err
}
