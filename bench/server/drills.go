//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// A drill measures what a cluster does when something happens to it.
type drill struct {
	name  string
	nodes int
	run   func(context.Context, io.Writer, *fleet) error
}

var drills = []drill{{"failover", 3, failover}, {"growth", 1, growth}, {"idle", 3, idle}, {"tools", 1, tools}}

func runDrill(out io.Writer, name string) (err error) {
	i := slices.IndexFunc(drills, func(d drill) bool { return d.name == name })
	if i < 0 {
		return fmt.Errorf("there is no drill %q", name)
	}
	dir, err := os.MkdirTemp(*dirFlag, "perkv-drill-")
	if err != nil {
		return err
	}
	c := new(cluster)
	defer func() {
		c.stop()
		err = errors.Join(err, os.RemoveAll(dir))
	}()
	f, err := newFleet(c, dir, drills[i].nodes)
	if err != nil {
		return err
	}
	return drills[i].run(context.Background(), out, f)
}

// A teller keeps moving one unit between two accounts of its own, in two regions.
type teller struct {
	client
	from, to       int
	done, failed   atomic.Int64
	lastDone, wait atomic.Int64 // nanoseconds
}

type tellers []*teller

const tellerCount = 6

// startTellers returns them at work. stop checks that no acknowledged transfer is missing.
func startTellers(c client, first int) (all tellers, stop func() error) {
	var stopped atomic.Bool
	var working sync.WaitGroup
	for i := range tellerCount {
		t := &teller{client: c, from: i*2*half()/tellerCount + first, to: (i+1)%tellerCount*2*half()/tellerCount + first + 1}
		all = append(all, t)
		t.lastDone.Store(time.Now().UnixNano())
		working.Go(func() {
			for ; !stopped.Load(); time.Sleep(5 * time.Millisecond) {
				if err := t.transfer(key(t.from), key(t.to), quickest); err != nil {
					t.failed.Add(1)
					continue
				}
				now := time.Now().UnixNano()
				t.done.Add(1)
				t.wait.Store(max(t.wait.Load(), now-t.lastDone.Swap(now)))
			}
		})
	}
	return all, func() error {
		stopped.Store(true)
		working.Wait()
		for _, t := range all {
			if got, err := sumOf(c, t.to, 1); err != nil || got < t.done.Load() || got > t.done.Load()+t.failed.Load() {
				return errors.Join(err, fmt.Errorf("%d transfers arrived, of %d that succeeded and %d that failed", got, t.done.Load(), t.failed.Load()))
			}
		}
		return nil
	}
}

// resume waits until every teller has done more.
func (all tellers) resume() {
	for _, t := range all {
		for done := t.done.Load(); t.done.Load() < done+2; {
			time.Sleep(5 * time.Millisecond)
		}
	}
}

// resumed also returns the longest wait since it was last called, and all failures so far.
func (all tellers) resumed() (longest time.Duration, failed int64) {
	all.resume()
	for _, t := range all {
		longest, failed = max(longest, time.Duration(t.wait.Swap(0))), failed+t.failed.Load()
	}
	return longest.Round(time.Millisecond), failed
}

func splitEvenly(ctx context.Context, f *fleet, regions int) error {
	var at [][]byte
	for i := 1; i < regions; i++ {
		at = append(at, key(i*2*half()/regions))
	}
	if err := split(ctx, f.addrs, at...); err != nil {
		return err
	}
	_, err := f.awaitBalance(len(f.nodes))
	return err
}

// failover strikes each node in turn. Each leads regions, and one leads placement.
func failover(ctx context.Context, out io.Writer, f *fleet) error {
	if err := splitEvenly(ctx, f, tellerCount); err != nil {
		return err
	}
	fmt.Fprintln(out, "| Longest wait for a commit, by node struck | Client | 1 | 2 | 3 | Calls failed |\n|---|---|--:|--:|--:|--:|")
	for turn, dial := range []func(context.Context, []string) (client, error){dialTiKV, dialRemote} {
		c, err := dial(ctx, f.addrs)
		if err == nil && turn == 0 {
			err = load(c)
		}
		if err != nil {
			return err
		}
		all, stop := startTellers(c, 2*turn)
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGSTOP} {
			if err := strikeEach(out, f, all, signal, columns[turn+1]); err != nil {
				return err
			}
		}
		if err := errors.Join(stop(), c.close()); err != nil {
			return err
		}
	}
	return nil
}

func strikeEach(out io.Writer, f *fleet, all tellers, signal syscall.Signal, client string) error {
	_, failedBefore := all.resumed()
	fmt.Fprintf(out, "| %s | %s |", unix.SignalName(signal), client)
	for i := range f.nodes {
		var err error
		if signal == syscall.SIGSTOP {
			err = f.nodes[i].Process.Signal(signal)
			time.Sleep(50 * time.Millisecond)
			all.resume()
			err = errors.Join(err, f.nodes[i].Process.Signal(syscall.SIGCONT))
		} else {
			err = f.restart(i, signal, all.resume)
		}
		_, errBalance := f.awaitBalance(len(f.nodes))
		if err := errors.Join(err, errBalance); err != nil {
			return err
		}
		longest, _ := all.resumed()
		fmt.Fprintf(out, " %v |", longest)
	}
	_, failed := all.resumed()
	fmt.Fprintf(out, " %d |\n", failed-failedBefore)
	return nil
}

// growth takes 1 GiB from one node to five and back to three, under load.
func growth(ctx context.Context, out io.Writer, f *fleet) error {
	const rows, rowSize, batch = 1 << 20, 1 << 10, 1 << 10
	c, err := dialRemote(ctx, f.addrs)
	if err != nil {
		return err
	}
	defer c.close()
	bulk := func(i int) []byte { return fmt.Appendf(nil, "bulk/%08d", i) }
	var loading errgroup.Group
	loading.SetLimit(4)
	loading.Go(func() error { return load(c) })
	for first := 0; first < rows; first += batch {
		loading.Go(func() error {
			var keys [][]byte
			for i := range batch {
				keys = append(keys, bulk(first+i))
			}
			return c.put(keys, func() []byte { return noise(rowSize) })
		})
	}
	if err := loading.Wait(); err != nil {
		return err
	}
	all, stop := startTellers(c, 0)
	stage := func(nodes int, steps ...func() error) error {
		began := time.Now()
		for _, step := range steps {
			if err := step(); err != nil {
				return err
			}
		}
		s, err := f.awaitBalance(nodes)
		longest, failed := all.resumed()
		fmt.Fprintf(out, "%d nodes after %v: %d regions, %+v; longest wait for a commit %v, %d calls failed\n",
			nodes, time.Since(began).Round(time.Second), s.Regions, s.Nodes, longest, failed)
		return err
	}
	remove := func(id string) func() error {
		return func() error {
			_, err := f.command("node", "remove", id)
			return err
		}
	}
	if err := stage(5, f.add, f.add, f.add, f.add); err != nil {
		return err
	}
	if err := errors.Join(stage(3, remove("1"), remove("3")), stop()); err != nil {
		return err
	}
	whole := 0
	err = c.scan(query{start: bulk(0), end: bulk(rows)}, func(value []byte) { whole += len(value) / rowSize })
	if fmt.Fprintf(out, "%d of %d rows are there\n", whole, rows); err == nil && whole != rows {
		err = errors.New("rows are missing")
	}
	return err
}

// idle measures what regions cost while nothing uses them.
func idle(ctx context.Context, out io.Writer, f *fleet) error {
	const watch = 15 * time.Second
	for _, regions := range []int{1, 2000} {
		began := time.Now()
		if err := splitEvenly(ctx, f, regions); err != nil {
			return err
		}
		fmt.Fprintf(out, "%d regions, balanced in %v:", regions, time.Since(began).Round(time.Second))
		time.Sleep(5 * time.Second)
		before := make([]time.Duration, len(f.nodes))
		for i, node := range f.nodes {
			before[i] = cpuTime(node.Process.Pid)
		}
		time.Sleep(watch)
		for i, node := range f.nodes {
			var size, resident int
			statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", node.Process.Pid))
			if _, errScan := fmt.Sscan(string(statm), &size, &resident); err != nil || errScan != nil {
				return errors.Join(err, errScan)
			}
			fmt.Fprintf(out, "  %.1f%% of a core, %d MiB;", 100*(cpuTime(node.Process.Pid)-before[i]).Seconds()/watch.Seconds(), resident*os.Getpagesize()>>20)
		}
		fmt.Fprintln(out)
	}
	return nil
}
