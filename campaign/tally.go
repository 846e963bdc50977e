package main

import (
	"fmt"
	"io"
	"maps"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/perkv/perkv/campaign/internal/history"
)

// A tally counts what a run has done.
type tally struct {
	// outcomes are of all transactions so far, and checked of those in rounds that have passed.
	outcomes       [3]atomic.Int64
	checked        [3]int64
	faults, errors counts
	rounds, merges int
}

func (t *tally) accept() {
	for i := range t.checked {
		t.checked[i] = t.outcomes[i].Load()
	}
}

func (t *tally) String() string {
	var kinds []string
	total := 0
	for _, name := range t.faults.names() {
		total += t.faults.of[name]
		kinds = append(kinds, fmt.Sprint(name, " ", t.faults.of[name]))
	}
	return fmt.Sprintf("%d committed, %d failed, %d unknown, in %d rounds; %d merges; %d faults (%s)",
		t.checked[history.Committed], t.checked[history.Failed], t.checked[history.Unknown], t.rounds, t.merges, total, strings.Join(kinds, ", "))
}

func (t *tally) printErrors(w io.Writer) {
	for _, text := range t.errors.names() {
		fmt.Fprintf(w, "%8d  %q\n", t.errors.of[text], text)
	}
}

type counts struct {
	mu sync.Mutex
	of map[string]int
}

func (c *counts) add(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.of == nil {
		c.of = map[string]int{}
	}
	c.of[name]++
}

func (c *counts) names() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.of))
}

var particulars = regexp.MustCompile(`"(\\.|[^"\\])*"|\w*\d\w*`)

// gist leaves out of an error what makes it differ from others of its kind.
func gist(text string) string {
	text = particulars.ReplaceAllString(text, "_")
	return text[:min(len(text), 160)]
}

func dumpGoroutines(w io.Writer) {
	_ = pprof.Lookup("goroutine").WriteTo(w, 1) // it is only a help in finding the cause
}
