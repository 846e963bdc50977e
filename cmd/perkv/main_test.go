package main

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/perkv/perkv"
)

// A cli runs commands on one directory, which starts out missing.
type cli struct {
	*testing.T
	dir string
	// addr, if set, is a server to use instead.
	addr string
}

func newCLI(t *testing.T) cli { return cli{T: t, dir: filepath.Join(t.TempDir(), "data")} }

func (c cli) run(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) (status int, stderr string) {
	var out strings.Builder
	where := []string{"--dir", c.dir}
	if c.addr != "" {
		where = []string{"--addr", c.addr}
	}
	status = run(ctx, append(where, args...), stdin, stdout, &out)
	return status, out.String()
}

// ok returns the output of a command that must succeed, with nothing on stderr.
func (c cli) ok(stdin string, args ...string) string {
	c.Helper()
	var stdout strings.Builder
	if status, stderr := c.run(c.Context(), strings.NewReader(stdin), &stdout, args...); status != exitDone || stderr != "" {
		c.Fatalf("%q: status %d, stderr %q", args, status, stderr)
	}
	return stdout.String()
}

// reports returns the output of a command that must succeed, and say something on stderr.
func (c cli) reports(message, stdin string, args ...string) string {
	c.Helper()
	var stdout strings.Builder
	if status, stderr := c.run(c.Context(), strings.NewReader(stdin), &stdout, args...); status != exitDone || !strings.Contains(stderr, message) {
		c.Fatalf("%q: status %d, stderr %q; want %q", args, status, stderr, message)
	}
	return stdout.String()
}

func (c cli) prints(want string, args ...string) {
	c.Helper()
	if got := c.ok("", args...); got != want {
		c.Errorf("%q printed %q, want %q", args, got, want)
	}
}

// fails checks a command that must explain itself on stderr, and print no data.
func (c cli) fails(want int, message, stdin string, args ...string) {
	c.Helper()
	var stdout strings.Builder
	status, stderr := c.run(c.Context(), strings.NewReader(stdin), &stdout, args...)
	if status != want || !strings.Contains(stderr, message) || stdout.Len() > 0 && args[0] != "shell" {
		c.Errorf("%.40q: status %d, stdout %q, stderr %q; want %d and %q", args, status, stdout.String(), stderr, want, message)
	}
}

func (c cli) createdNothing() {
	c.Helper()
	if _, err := os.Stat(c.dir); !errors.Is(err, fs.ErrNotExist) {
		c.Errorf("the directory was created (%v)", err)
	}
}

func TestPutGetDelete(t *testing.T) {
	c := newCLI(t)
	c.prints("", "put", "pear", "ripe")
	c.prints("ripe\n", "get", "pear")
	c.prints("", "put", "--", "-k", "")
	c.prints("\n", "get", "--", "-k")
	const binary = "\x00\xff\x1b[2J\r\n"
	c.ok(binary, "put", "pear", "-")
	c.prints(binary+"\n", "get", "pear")
	c.prints("", "delete", "pear")
	c.prints("", "delete", "pear")
	c.fails(exitFailed, "key pear not found", "", "get", "pear")
}

func TestScan(t *testing.T) {
	c := newCLI(t)
	c.ok(`put a/1 "x y"`+"\n"+`put a/2 "\t\xff"`+"\n"+`put a/3 梨`+"\n"+`put "b\n" ""`, "shell")
	c.prints("a/1\tx y\na/2\t\"\\t\\xff\"\na/3\t梨\n\"b\\n\"\t\"\"\n", "scan")
	c.prints("a/3\na/2\n", "scan", "--prefix", "a/", "--reverse", "--limit", "2", "--keys-only")
	c.prints("a/2\n", "scan", "--start", "a/2", "--end", "a/3", "--keys-only")
	c.prints("a/2\na/3\n", "scan", "--prefix", "a/", "--start", "a/2", "--end", "z", "--keys-only")
	c.prints("", "scan", "--prefix", "a/", "--start", "b")
}

func TestInspectAndAsOf(t *testing.T) {
	c := newCLI(t)
	long := strings.Repeat("x", 256)
	c.ok("", "put", "k", "")
	c.ok("", "put", "k", long)
	table := c.ok("", "inspect", "k")
	m := regexp.MustCompile(`\nlock +- .*\nwrite +put +(\d+) .* value in default\nwrite +put .* (\d+) +""\ndefault +value +(\d+) .*256 bytes`).FindStringSubmatch(table)
	if m == nil || m[1] != m[3] {
		t.Fatalf("inspect printed\n%s", table)
	}
	c.prints("\n", "get", "k", "--as-of", m[2])
	c.prints("k\t\"\"\n", "scan", "--as-of", m[2])
	c.fails(exitFailed, "not found", "", "get", "k", "--as-of", "5m")
	c.fails(exitFailed, "too old", "", "get", "k", "--as-of", "2001-01-01T00:00:00Z")
	c.fails(exitFailed, "in the future", "", "scan", "--as-of", "2999-01-01T00:00:00Z")
	c.fails(exitFailed, "not found", "", "inspect", "other")
}

func TestHistory(t *testing.T) {
	c := newCLI(t)
	c.ok("put k one\ndelete k\nput k \"\\t\"\n", "shell")
	lines := c.ok("", "history", "k")
	m := regexp.MustCompile(`^\d+\t\S+Z\tput\t"\\t"\n\d+\t\S+Z\tdelete\n(\d+)\t\S+Z\tput\tone\n$`).FindStringSubmatch(lines)
	if m == nil {
		t.Fatalf("history printed\n%s", lines)
	}
	c.prints("one\n", "get", "k", "--as-of", m[1])
	c.fails(exitFailed, "key other not found in the last 10m0s", "", "history", "other")
}

func TestMisuseCreatesNothing(t *testing.T) {
	c := newCLI(t)
	for message, args := range map[string][]string{
		"unknown command":       {"frobnicate"},
		`command "nope"`:        {"help", "nope"},
		`"no" for "perkv node"`: {"help", "node", "no"},
		"bash, zsh, fish":       {"completion", "csh"},
		"unknown flag":          {"put", "k", "v", "--as-of", "5m"},
		"needs KEY and VALUE":   {"put", "k"},
		"unexpected argument":   {"put", "k", "two", "words"},
		"put -- before":         {"put", "k", "-5"},
		"key is empty":          {"put", "", "v"},
		"key too large":         {"put", strings.Repeat("k", perkv.MaxKeySize+1), "v"},
		"want a directory":      {"put", "k", "v", "--dir", ""},
		"an age such as 5m":     {"get", "k", "--as-of", "yesterday"},
		"1 or more":             {"scan", "--limit", "-1"},
		"mean --prefix fruit/":  {"scan", "fruit/"},
		"history needs KEY":     {"history"},
		"positive duration":     {"gc", "--retention", "0"},
		"such as 30s":           {"gc", "--retention", "5"},
		"gc takes only flags":   {"gc", "now"},
		"not hexadecimal":       {"put", "--hex", "k", "v"},
		"not a Go string":       {"put", "--quoted", "k", `"v`},
		"name of a FILE":        {"restore"},
		"takes one FILE":        {"import", "a", "b"},
		"only one of":           {"restore", "-", "-"},
		"--keys must be":        {"bench", "--keys", "1"},
		"10000 at most":         {"locks", "--limit", "10001"},
		"not both":              {"get", "k", "--addr", "127.0.0.1:1"},
		"not a host and port":   {"get", "k", "--addr", "http://localhost:2379"},
		"needs all of":          {"serve", "--tls-ca", "ca.pem"},
		"name one with --addr":  {"get", "k", "--tls-ca", "a", "--tls-cert", "b", "--tls-key", "c"},
		"at least 8MiB":         {"serve", "--memory", "512"},
		`"--advertise" flag`:    {"serve", "--advertise", " 127.0.0.1:1"},
		"--listen: ":            {"serve", "--listen", "2379"},
		"--addr is for clients": {"serve", "--addr", "127.0.0.1:1"},
		"perkv shell < FILE":    {"shell", "tour.txt"},
	} {
		c.fails(exitMisuse, message, "", args...)
	}
	c.fails(exitMisuse, "value too large", strings.Repeat("v", perkv.MaxValueSize+1), "put", "k", "-")
	c.fails(exitMisuse, "line 3: unknown statement", "# note\n\npu k v\nput k v\n", "shell")
	c.createdNothing()
}

func TestMissingDirectory(t *testing.T) {
	c := newCLI(t)
	for _, args := range [][]string{{"get", "k"}, {"scan"}, {"inspect", "k"}, {"delete", "k"}, {"history", "k"}, {"gc"}, {"gc", "--retention", "1s"},
		{"status"}, {"check"}, {"locks"}, {"backup", "-"}, {"backup", "-", "--hold", "1h"}} {
		c.fails(exitFailed, "does not exist\nName a database with --dir", "", args...)
	}
	c.createdNothing()
}

func TestDirectoryInUse(t *testing.T) {
	c := newCLI(t)
	db, err := perkv.Open(c.dir, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	for _, args := range [][]string{{"get", "k"}, {"put", "k", "v"}, {"delete", "k"}, {"history", "k"}, {"gc"}, {"shell"}, {"import", "-"}} {
		c.fails(exitFailed, "use --addr", "get k\n", args...)
	}
}

func TestForeignDirectory(t *testing.T) {
	c := cli{T: t, dir: t.TempDir()}
	if err := os.WriteFile(filepath.Join(c.dir, "notes.txt"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	c.fails(exitFailed, "Check that --dir names", "", "put", "k", "v")
}

func TestHelpHasExamples(t *testing.T) {
	c := newCLI(t)
	for _, cmd := range rootCommand().Commands() {
		if help := c.ok("", "help", cmd.Name()); cmd.Name() != "help" && !strings.Contains(help, "Examples:\n  perkv "+cmd.Name()) {
			t.Errorf("%s has no example:\n%s", cmd.Name(), help)
		}
	}
	c.createdNothing()
}

func TestCompletionGoesToStdout(t *testing.T) {
	if got := newCLI(t).ok("", "completion", "bash"); !strings.Contains(got, "__start_perkv") {
		t.Errorf("completion printed %.80q", got)
	}
}

func TestTourRunsTwice(t *testing.T) {
	c := newCLI(t)
	tour, err := os.ReadFile("../../examples/tour.txt")
	if err != nil {
		t.Fatal(err)
	}
	outcomes := regexp.MustCompile(`(?m)^(conflict|waiting|deadlock|resumed)`)
	for range 2 {
		got := strings.Join(outcomes.FindAllString(c.ok(string(tour), "shell"), -1), " ")
		if got != "conflict conflict waiting resumed waiting deadlock resumed" {
			t.Errorf("the outcomes were: %s", got)
		}
	}
	c.prints(c.ok("", "scan"), "scan", "--prefix", "tour/")
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestInterruptDuringAWait(t *testing.T) {
	c := newCLI(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	idle, typist := io.Pipe()
	defer typist.Close()
	stdin := io.MultiReader(strings.NewReader("a: begin pessimistic\na: put k 1\nput k 2\n"), idle)
	status, stderr := c.run(ctx, stdin, writerFunc(func(p []byte) (int, error) {
		if strings.Contains(string(p), "waiting") {
			go interrupt()
		}
		return len(p), nil
	}), "shell")
	const want = "gave up on put k 2, which was still waiting\nrolled back a, which was still open\nperkv: interrupted\n"
	if status != exitFailed || stderr != want {
		t.Errorf("status %d, stderr %q", status, stderr)
	}
	c.fails(exitFailed, "not found", "", "get", "k")
}

func TestFailedOutput(t *testing.T) {
	c := newCLI(t)
	c.ok("", "put", "k", "v")
	for _, tc := range []struct {
		command string
		err     error
		status  int
	}{
		{"scan", syscall.EPIPE, exitDone},
		{"scan", syscall.ENOSPC, exitFailed},
		{"shell", syscall.EPIPE, exitFailed},
	} {
		stdout := writerFunc(func([]byte) (int, error) { return 0, tc.err })
		status, stderr := c.run(t.Context(), strings.NewReader("get k\ndelete k\n"), stdout, tc.command)
		if status != tc.status || (stderr == "") != (status == exitDone) {
			t.Errorf("%s with %v: status %d, stderr %q", tc.command, tc.err, status, stderr)
		}
	}
	c.prints("v\n", "get", "k")
}
