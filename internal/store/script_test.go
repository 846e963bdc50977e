package store_test

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/datadriven"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/tso"
)

// A setup is one way to run a script. The output must not depend on it.
type setup struct {
	name   string
	budget budget
	// warm reads every key after every command, so that the in-memory engine
	// holds it, and repeats every write, which must change nothing.
	warm bool
}

var setups = []setup{{"warm", roomy, true}, {"starved", starved, false}, {"cold", roomy, false}}

// suits keeps the scripts that depend on where a pessimistic lock lies to the
// setups that put it there.
func (s setup) suits(path string) bool {
	switch filepath.Base(filepath.Dir(path)) {
	case "locks_in_memory":
		return s.budget == roomy
	case "locks_on_disk":
		return s.budget == starved
	}
	return s.name != "cold" || !testing.Short()
}

// TestScripts runs the scenarios in testdata. A command prints its answer, then
// the answers of waiters that it woke, then the records that it removed (-) and
// added or rewrote (+). Its arguments are in script_commands_test.go.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		for _, setup := range setups {
			if !setup.suits(path) {
				continue
			}
			t.Run(setup.name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := &script{fixture: newFixture(t, setup.budget, nil), setup: setup, touched: map[string]bool{}}
					datadriven.RunTest(t, path, s.step)
				})
			})
		}
	})
}

type script struct {
	*fixture
	setup   setup
	touched map[string]bool
	records []string      // as last printed
	waiting []chan string // the lock requests not yet answered, in order of arrival
}

func (s *script) step(t *testing.T, d *datadriven.TestData) string {
	cmd, ok := commands[d.Cmd]
	if !ok {
		d.Fatalf(t, "unknown command %q", d.Cmd)
	}
	answer := s.run(cmd, d)
	out := slices.Concat([]string{answer}, s.woken(), s.changes())
	if s.setup.warm {
		if cmd.repeat != never {
			again := s.run(cmd, d)
			if changes := s.changes(); len(changes) > 0 || cmd.repeat == sameAnswer && again != answer {
				d.Fatalf(t, "answered %q, but a repeat answered %q and changed %q", answer, again, changes)
			}
		}
		for key := range s.touched {
			_, err := s.Get(t.Context(), mvcc.Read{TS: tso.Max, Isolation: mvcc.ReadCommitted}, []byte(key))
			must(t, err)
		}
	}
	return strings.Join(out, "\n")
}

func (s *script) run(cmd command, d *datadriven.TestData) string {
	a := newArgs(s, d.CmdArgs, d.Input)
	answer, err := cmd.run(s, a)
	a.checkAllUsed()
	return formatAnswer(answer, err)
}

func (s *script) woken() (answers []string) {
	synctest.Wait()
	s.waiting = slices.DeleteFunc(s.waiting, func(answer chan string) bool {
		if len(answer) == 0 {
			return false
		}
		answers = append(answers, <-answer)
		return true
	})
	return answers
}

func (s *script) changes() (lines []string) {
	var now []string
	for _, key := range slices.Sorted(maps.Keys(s.touched)) {
		records, err := s.Inspect(s.t.Context(), []byte(key))
		must(s.t, err)
		now = append(now, formatRecords(key, &records)...)
	}
	for _, record := range s.records {
		if !slices.Contains(now, record) {
			name, _, _ := strings.Cut(record, ":")
			if !slices.ContainsFunc(now, func(r string) bool { return strings.HasPrefix(r, name+":") }) {
				lines = append(lines, "- "+name)
			}
		}
	}
	for _, record := range now {
		if !slices.Contains(s.records, record) {
			lines = append(lines, "+ "+record)
		}
	}
	s.records = now
	return lines
}
