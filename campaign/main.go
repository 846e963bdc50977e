// Command campaign runs workloads against perkv while it injects faults, and
// checks that every promise was kept. See docs/testing.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/perkv/perkv/campaign/internal/client"
	"github.com/perkv/perkv/campaign/internal/target"
	"github.com/perkv/perkv/campaign/internal/workload"
)

func main() {
	client.ServeIfChild()
	c, err := parse(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "campaign:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = c.execute(ctx, os.Stdout)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "campaign:", err)
		os.Exit(1)
	}
}

// A campaign is what the flags ask for.
type campaign struct {
	seed                 uint64
	length, round, tick  time.Duration
	rate                 int
	forms                []target.Form
	workloads            []workload.Kind
	faults               []target.Fault
	command              string
	soak, flood, verbose bool
}

func parse(args []string, usage io.Writer) (*campaign, error) {
	c := &campaign{forms: target.Forms, workloads: workload.Kinds, faults: target.Faults}
	flags := flag.NewFlagSet("campaign", flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.Uint64Var(&c.seed, "seed", uint64(rand.Uint32()), "chooses the transactions and the faults, though not how they interleave; random if not given")
	flags.DurationVar(&c.length, "length", 0, "how long to run each target (default 1m), or each wave of a flood (default 2s)")
	flags.DurationVar(&c.round, "round", 10*time.Second, "how long to run between checks")
	flags.DurationVar(&c.tick, "tick", 30*time.Millisecond, "the Raft tick of simulated servers; a busy machine needs a longer one")
	flags.IntVar(&c.rate, "rate", 0, "the most transactions a second, or 0 for no limit")
	listFlag(flags, "targets", &c.forms, func(f target.Form) string { return f.Name })
	listFlag(flags, "workloads", &c.workloads, func(k workload.Kind) string { return k.Name })
	listFlag(flags, "faults", &c.faults, func(f target.Fault) string { return f.Name })
	flags.StringVar(&c.command, "perkv", "", "the `executable` of real servers; built from this checkout if not given")
	flags.BoolVar(&c.soak, "soak", false, "also require that real servers' memory, goroutines and disk stay flat")
	flags.BoolVar(&c.flood, "flood", false, "run no workloads, but overload real servers from 1,000 connections")
	flags.BoolVar(&c.verbose, "v", false, "list the errors that clients were given")
	err := flags.Parse(args)
	if c.length == 0 && c.flood {
		c.length = 2 * time.Second
	}
	c.length = cmp.Or(c.length, time.Minute)
	switch {
	case err != nil:
		return nil, err
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case c.length <= 0 || c.round <= 0 || c.tick <= 0 || c.rate < 0:
		return nil, errors.New("-length, -round and -tick must be positive, and -rate must not be negative")
	case len(c.forms) == 0 || len(c.workloads) == 0:
		return nil, errors.New("there must be a target and a workload")
	case (c.soak || c.flood) && slices.ContainsFunc(c.forms, func(f target.Form) bool { return !realServers(f) }):
		return nil, errors.New("-soak and -flood measure processes: choose -targets from real-server, real-three and real-five")
	}
	return c, nil
}

func realServers(f target.Form) bool { return f.Real && f.Nodes > 0 }

// listFlag narrows a list down to the items that are named.
func listFlag[T any](flags *flag.FlagSet, name string, chosen *[]T, nameOf func(T) string) {
	all := *chosen
	var names []string
	for _, item := range all {
		names = append(names, nameOf(item))
	}
	flags.Func(name, "none, or a `list` of some of "+strings.Join(names, ",")+" (default all)", func(list string) error {
		if *chosen = nil; list == "none" {
			return nil
		}
		for name := range strings.SplitSeq(list, ",") {
			i := slices.Index(names, name)
			if i < 0 {
				return fmt.Errorf("%q is not one of them", name)
			}
			*chosen = append(*chosen, all[i])
		}
		return nil
	})
}

// execute keeps its directory, with the logs, only if a target fails.
func (c *campaign) execute(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "perkv-campaign-")
	if err != nil {
		return err
	}
	if c.command == "" && slices.ContainsFunc(c.forms, realServers) {
		c.command = filepath.Join(dir, "perkv.exe")
		if said, err := exec.CommandContext(ctx, "go", "build", "-o", c.command, "github.com/perkv/perkv/cmd/perkv").CombinedOutput(); err != nil {
			return errors.Join(fmt.Errorf("build perkv: %w: %s", err, said), os.RemoveAll(dir))
		}
	}
	fmt.Fprintln(out, "seed", c.seed)
	for _, form := range c.forms {
		if err := c.runOn(ctx, form, filepath.Join(dir, form.Name), out); err != nil {
			return fmt.Errorf("%s, seed %d: %w\nThe log is %s", form.Name, c.seed, err, filepath.Join(dir, form.Name+".log"))
		}
	}
	return os.RemoveAll(dir)
}

func (c *campaign) runOn(ctx context.Context, form target.Form, dir string, out io.Writer) error {
	log, err := os.Create(dir + ".log")
	if err != nil {
		return err
	}
	defer log.Close()
	r := c.against(form, dir, log)
	if c.flood {
		return flood(ctx, r.Config, c.length, log, out)
	}
	if c.soak {
		r.soak = &soak{out: out}
	}
	if err = r.execute(ctx); err == nil {
		fmt.Fprintf(out, "%s: %v\n", form.Name, &r.tally)
	}
	if c.verbose {
		r.tally.printErrors(out)
	}
	if c.soak && err == nil {
		return r.soak.judge()
	}
	return err
}

func (c *campaign) against(form target.Form, dir string, log io.Writer) *run {
	return &run{
		Config: target.Config{Form: form, Seed: c.seed, Dir: dir, Command: c.command, Memory: client.Memory, Tick: c.tick},
		length: c.length, round: c.round, rate: c.rate, workloads: c.workloads, log: log,
		faults: slices.DeleteFunc(slices.Clone(c.faults), func(f target.Fault) bool { return !f.Suits(form) }),
	}
}
