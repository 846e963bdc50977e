//go:build linux

// Backup measures the perkv command's backup, restore, export, import and check,
// the first two beside Badger's Backup and Load. docs/operations.md has the method
// and the figures.
//
// Each step is a process of its own, timed from its start to its exit, by when
// what it wrote is on the disk.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var (
	keysFlag   = flag.Int("keys", 1_000_000, "the number of keys")
	valuesFlag = flag.String("values", "noise", "noise, which does not compress, or text, which does")
	runFlag    = flag.String("run", "", "run only the steps whose `store/step` name matches this regexp")
	roundsFlag = flag.Int("rounds", 3, "measurements of each step; the median is reported")
	perkvFlag  = flag.String("perkv", "perkv", "the perkv `binary` to measure")
	dirFlag    = flag.String("dir", "", "keep the data here, and use what an earlier run has left (default: a temporary directory)")
	workerFlag = flag.String("worker", "", "internal: carry out this `job` on the arguments")
)

// A step is a command that makes its output out of those of earlier steps.
type step struct {
	name, output string
	needs        *step
	command      []string
	// count is run afterwards, and not timed. It prints how many keys the output has.
	count []string
}

func steps() []*step {
	self := func(job string, paths ...string) []string {
		return append([]string{"/proc/self/exe", "-keys", strconv.Itoa(*keysFlag), "-values", *valuesFlag, "-worker", job}, paths...)
	}
	perkv := func(line string) []string { return append([]string{*perkvFlag}, strings.Fields(line)...) }
	ours := &step{"perkv/fill", "perkv", nil, self("fill-perkv", "perkv"), nil}
	theirs := &step{"badger/fill", "badger", nil, self("fill-badger", "badger"), nil}
	ourBackup := &step{"perkv/backup", "perkv.bak", ours, perkv("backup perkv.bak --dir perkv"), nil}
	theirBackup := &step{"badger/backup", "badger.bak", theirs, self("backup-badger", "badger", "badger.bak"), nil}
	export := &step{"perkv/export", "perkv.jsonl", ours, perkv("export perkv.jsonl --dir perkv"), nil}
	return []*step{
		ourBackup, theirBackup,
		{"perkv/restore", "perkv-restored", ourBackup, perkv("restore perkv.bak --dir perkv-restored"), perkv("check --dir perkv-restored")},
		{"badger/restore", "badger-restored", theirBackup, self("restore-badger", "badger-restored", "badger.bak"), self("count-badger", "badger-restored")},
		export,
		{"perkv/import", "perkv-imported", export, perkv("import perkv.jsonl --dir perkv-imported"), perkv("check --dir perkv-imported")},
		{"perkv/check", "", ours, perkv("check --dir perkv"), nil},
	}
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	filter, err := regexp.Compile(*runFlag)
	if err != nil || *keysFlag < 1 || *roundsFlag < 1 || makers[*valuesFlag] == nil {
		flag.Usage()
		os.Exit(2)
	}
	if *workerFlag != "" {
		err = work(*workerFlag, flag.Args())
	} else {
		err = run(filter)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(filter *regexp.Regexp) (err error) {
	if *perkvFlag, err = exec.LookPath(*perkvFlag); err == nil {
		*perkvFlag, err = filepath.Abs(*perkvFlag)
	}
	if err != nil {
		return err
	}
	root := *dirFlag
	if root == "" {
		if root, err = os.MkdirTemp("", "perkv-bench-"); err != nil {
			return err
		}
		defer os.RemoveAll(root)
	}
	dir := filepath.Join(root, fmt.Sprint(*keysFlag, "-", *valuesFlag))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	chosen := slices.DeleteFunc(steps(), func(s *step) bool { return !filter.MatchString(s.name) })
	// The steps take turns, so that a slow spell of the machine falls on all alike.
	results := make([][]result, len(chosen))
	for range *roundsFlag {
		for i, s := range chosen {
			r, err := s.run(dir)
			if err != nil {
				return err
			}
			results[i] = append(results[i], r)
		}
	}
	fmt.Printf("%d keys, values of %s; medians of %d\n\n", *keysFlag, *valuesFlag, *roundsFlag)
	fmt.Println("| step | seconds | keys a second | CPU seconds | peak RSS, MiB | output, MiB |\n| --- | --: | --: | --: | --: | --: |")
	for i, s := range chosen {
		slices.SortFunc(results[i], func(a, b result) int { return int(a.wall - b.wall) })
		r := results[i][*roundsFlag/2]
		fmt.Printf("| %s | %.2f | %.0fk | %.2f | %d | %d |\n", s.name, r.wall.Seconds(), float64(*keysFlag)/r.wall.Seconds()/1000,
			r.cpu.Seconds(), r.peakRSS>>20, r.output>>20)
	}
	return nil
}

type result struct {
	wall, cpu       time.Duration
	peakRSS, output int64
}

func (s *step) run(dir string) (r result, err error) {
	if s.needs != nil {
		if _, err := os.Stat(filepath.Join(dir, s.needs.output)); errors.Is(err, fs.ErrNotExist) {
			if _, err := s.needs.run(dir); err != nil {
				return r, err
			}
		}
		if _, err := readAll(filepath.Join(dir, s.needs.output)); err != nil {
			return r, err
		}
	}
	output := filepath.Join(dir, s.output)
	if s.output != "" {
		if err := os.RemoveAll(output); err != nil {
			return r, err
		}
	}
	syscall.Sync() // no step pays for the writes of the last
	start := time.Now()
	_, state, err := execute(dir, s.command)
	if r.wall = time.Since(start); err != nil {
		return r, err
	}
	usage, _ := state.SysUsage().(*syscall.Rusage)
	r.cpu, r.peakRSS = state.UserTime()+state.SystemTime(), int64(usage.Maxrss)<<10 //nolint:unconvert // 32 bits on some machines
	if s.output != "" {
		r.output, err = readAll(output)
	}
	if s.count != nil && err == nil {
		var said string
		if said, _, err = execute(dir, s.count); err == nil && !strings.Contains(said, fmt.Sprint(" ", *keysFlag, " key")) {
			err = fmt.Errorf("%s has not left %d keys: %s", s.name, *keysFlag, said)
		}
	}
	return r, err
}

func execute(dir string, command []string) (said string, _ *os.ProcessState, _ error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return string(output), cmd.ProcessState, nil
}

// readAll brings a file, or a directory's files, into the page cache, and returns their size.
func readAll(path string) (total int64, err error) {
	err = filepath.WalkDir(path, func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		n, err := io.Copy(io.Discard, f)
		total += n
		return errors.Join(err, f.Close())
	})
	return total, err
}
