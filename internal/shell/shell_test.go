package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/cockroachdb/datadriven"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
)

func newDB(t *testing.T) *perkv.DB {
	t.Helper()
	db, err := perkv.Open("", &perkv.Options{InMemory: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return db
}

func dialDB(t *testing.T) *perkv.DB {
	s := servertest.Start(t, server.Config{Node: node.Config{Retention: gc.DefaultRetention}})
	s.SplitAt("r/2", "tour/k", "y")
	return s.Dial(nil)
}

// transcript returns all that a shell prints, and then its error.
func transcript(ctx context.Context, db *perkv.DB, in io.Reader, interactive bool) string {
	var out strings.Builder
	err := Run(ctx, Config{Open: func() (*perkv.DB, error) { return db, nil }, In: in, Out: &out, Err: &out, Interactive: interactive})
	if _, misuse := errors.AsType[MisuseError](err); misuse {
		fmt.Fprintln(&out, "MISUSE", err)
	} else if err != nil {
		fmt.Fprintln(&out, "FAILED", err)
	}
	return normalize(out.String())
}

var (
	timestampPattern = regexp.MustCompile(`\b\d{18}\b`)
	// Over the wire, a transaction that holds only shared locks makes up a primary.
	sharedPrimaryPattern = regexp.MustCompile(`primary .*, shared`)
	timePattern          = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:]+(Z|[+-][\d:]+)`)
)

// normalize numbers timestamps in their order, which keeps how they relate.
func normalize(s string) string {
	s = sharedPrimaryPattern.ReplaceAllString(s, "primary KEY, shared")
	all := slices.Compact(slices.Sorted(slices.Values(timestampPattern.FindAllString(s, -1))))
	s = timestampPattern.ReplaceAllStringFunc(s, func(ts string) string { return fmt.Sprintf("ts%02d", slices.Index(all, ts)+1) })
	return timePattern.ReplaceAllString(s, "TIME")
}

func readTour(t *testing.T) string {
	t.Helper()
	tour, err := os.ReadFile("../../examples/tour.txt")
	if err != nil {
		t.Fatal(err)
	}
	return string(tour)
}

// Each file has one database. Its commands are a shell each: "script" and
// "terminal" run their input, "each" runs every line as a script, and "tour"
// runs the tour, less its comments.
func TestScripts(t *testing.T) {
	for kind, open := range map[string]func(*testing.T) *perkv.DB{"embedded": newDB, "remote": dialDB} {
		t.Run(kind, func(t *testing.T) { runScripts(t, open) })
	}
}

func runScripts(t *testing.T, open func(*testing.T) *perkv.DB) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		db := open(t)
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			scripts := []string{d.Input}
			switch d.Cmd {
			case "script", "terminal":
			case "each":
				scripts = strings.Split(d.Input, "\n")
			case "tour":
				scripts[0] = regexp.MustCompile(`(?m)^#.*`).ReplaceAllString(readTour(t), "")
			default:
				d.Fatalf(t, "unknown command %s", d.Cmd)
			}
			var out strings.Builder
			for _, script := range scripts {
				out.WriteString(transcript(t.Context(), db, strings.NewReader(script), d.Cmd == "terminal"))
			}
			return strings.ReplaceAll(out.String(), "> \n", ">\n")
		})
	})
}

func TestScriptAsPeopleSaveIt(t *testing.T) {
	tour := readTour(t)
	want := transcript(t.Context(), newDB(t), strings.NewReader(tour), false)
	for name, script := range map[string]string{
		"BOM":             "\ufeff" + tour,
		"CRLF":            strings.ReplaceAll(tour, "\n", "\r\n"),
		"blank lines":     strings.ReplaceAll(tour, "\n", "\n \t\n\n"),
		"no last newline": strings.TrimSpace(tour),
		"tabs":            regexp.MustCompile(`(?m)^(\w+:?) (\S+)`).ReplaceAllString(tour, "\t$1\t$2\t"),
	} {
		if got := transcript(t.Context(), newDB(t), strings.NewReader(script), false); got != want {
			t.Errorf("%s: got\n%s", name, got)
		}
	}
}

func TestUnreadableLines(t *testing.T) {
	for script, want := range map[string]string{
		"\xff\xfeg\x00e\x00t\x00":           "MISUSE line 1: not UTF-8",
		"# old Mac\rput a 1\r":              `MISUSE line 1: control character "\r"`,
		"\nput a \x1b[2J":                   `MISUSE line 2: control character "\x1b"`,
		"\n" + strings.Repeat("x", maxLine): "MISUSE line 2: longer than any statement",
	} {
		if got := transcript(t.Context(), nil, strings.NewReader(script), false); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestLargestValue(t *testing.T) {
	db := newDB(t)
	value := strings.Repeat("v", perkv.MaxValueSize)
	var out strings.Builder
	err := Run(t.Context(), Config{
		Open: func() (*perkv.DB, error) { return db, nil }, Out: &out, Err: &out,
		In: strings.NewReader("put k " + value + "\nget k\nput k v" + value),
	})
	if !strings.Contains(out.String(), "\nk = "+value+"\n") {
		t.Errorf("the value did not come back: %.200q", out.String())
	}
	if !errors.Is(err, perkv.ErrTooLarge) || !strings.HasPrefix(err.Error(), "line 3:") {
		t.Errorf("got %v, want line 3 to be too large", err)
	}
}

func TestLineCutShortIsNotRun(t *testing.T) {
	in := io.MultiReader(strings.NewReader("a: begin\ndelete range prefix us"), iotest.ErrReader(errors.New("cut")))
	const want = "> a: begin\nbegan at ts01\nrolled back a, which was still open\nFAILED cut\n"
	if got := transcript(t.Context(), newDB(t), in, false); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestEditedLines(t *testing.T) {
	const up, left, backspace = "\x1b[A", "\x1b[D", "\x7f"
	var out strings.Builder
	e := newEditor(strings.NewReader("put a 1\r"+up+left+left+backspace+"b\r"+"get\tb\r"+
		"put long "+strings.Repeat("v", maxEdited)+"\r"+"exit\r"+"delete range prefix us"), &out)
	var got []string
	for line, err := e.next(); !errors.Is(err, io.EOF); line, err = e.next() {
		got = append(got, line)
	}
	if want := []string{"put a 1", "put b 1", "get\tb", "exit"}; !slices.Equal(got, want) {
		t.Errorf("got %.40q, want %q", got, want)
	}
	if !strings.Contains(out.String(), "error: a typed line has fewer than 4096 characters") {
		t.Error("the long line was dropped without a word")
	}
}
