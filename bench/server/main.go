//go:build linux

// Server measures perkv's server beside etcd, over loopback and with every commit
// synced. docs/performance.md has the method and the figures.
//
// Each node is a process of its own. This one holds the clients.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/perkv/perkv/bench/internal/meter"
)

var (
	runFlag     = flag.String("run", "", "run only the rows whose name matches this `regexp`")
	nodesFlag   = flag.Int("nodes", 1, "nodes of each system: 1 or 3")
	clientsFlag = flag.String("clients", strings.Join(columns, ","), "the clients to measure")
	roundsFlag  = flag.Int("rounds", 5, "measurements of each row; the median is reported")
	timeFlag    = flag.Duration("time", time.Second, "length of one measurement")
	keysFlag    = flag.Int("keys", 100_000, "keys to load")
	dirFlag     = flag.String("dir", "", "where to put the data (default: the temporary directory)")
	perkvFlag   = flag.String("perkv", "", "the perkv `binary` (default: build it)")
	drillFlag   = flag.String("drill", "", "instead, run a drill: failover, growth, idle or tools")
	profileFlag = flag.String("cpuprofile", "", "write a CPU profile of the clients to this `file`")
)

var columns = []string{"etcd", "client-go", "remote"}

func main() {
	log.SetFlags(0)
	serveEtcdIfAsked()
	flag.Parse()
	filter, err := regexp.Compile(*runFlag)
	names := strings.Split(*clientsFlag, ",")
	unknown := slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(columns, name) })
	if err != nil || unknown || *nodesFlag != 1 && *nodesFlag != 3 || *roundsFlag < 1 || *keysFlag < 2*scanRows || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if *drillFlag != "" {
		err = runDrill(os.Stdout, *drillFlag)
	} else {
		err = run(os.Stdout, filter, names)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, filter *regexp.Regexp, names []string) (err error) {
	dir, err := os.MkdirTemp(*dirFlag, "perkv-bench-")
	if err != nil {
		return err
	}
	lab := &lab{dir: dir, subjects: map[string]*subject{}}
	defer func() { err = errors.Join(err, lab.close(), os.RemoveAll(dir)) }()
	if err := lab.open(context.Background(), names); err != nil {
		return err
	}
	if *profileFlag != "" {
		f, err := os.Create(*profileFlag)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	fmt.Fprintf(out, "%s %s/%s, %d cores; nodes: %d, keys: %d; medians of %d rounds of %v\n\n", runtime.Version(), runtime.GOOS, runtime.GOARCH,
		runtime.NumCPU(), *nodesFlag, *keysFlag, *roundsFlag, *timeFlag)
	fmt.Fprintln(out, "| per second (p99) | etcd | client-go | vs etcd | remote.Dial | vs etcd |\n|---|--:|--:|--:|--:|--:|")
	for _, r := range rows {
		if !filter.MatchString(r.name) {
			continue
		}
		results, err := lab.measure(&r)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		printRow(out, r.name, results)
	}
	return lab.audit()
}

func printRow(out io.Writer, name string, results map[string][]result) {
	rates, costs := []string{name}, []string{"… µs of CPU, servers + client"}
	var baseline float64
	for _, column := range columns {
		var cell, cost, ratio string
		if rs := results[column]; len(rs) > 0 {
			rate := meter.Median(rs, func(r result) float64 { return r.Rate })
			cell = meter.Cell(rate, time.Duration(meter.Median(rs, func(r result) float64 { return float64(r.P99) })))
			cost = meter.Number(meter.Median(rs, func(r result) float64 { return r.serverCPU })) + " + " +
				meter.Number(meter.Median(rs, func(r result) float64 { return r.clientCPU }))
			if column == "etcd" {
				baseline = rate
			}
			if baseline > 0 {
				ratio = fmt.Sprintf("%.2fx", rate/baseline)
			}
		}
		if rates, costs = append(rates, cell), append(costs, cost); column != "etcd" {
			rates, costs = append(rates, ratio), append(costs, "")
		}
	}
	fmt.Fprintf(out, "| %s |\n| %s |\n", strings.Join(rates, " | "), strings.Join(costs, " | "))
}
