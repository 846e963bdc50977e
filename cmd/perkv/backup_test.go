package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func (c cli) file(name, contents string) string {
	c.Helper()
	path := filepath.Join(filepath.Dir(c.dir), name)
	if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
		c.Fatal(err)
	}
	return path
}

func (c cli) contents(path string) string {
	c.Helper()
	contents, err := os.ReadFile(path)
	if err != nil {
		c.Fatal(err)
	}
	return string(contents)
}

func TestBackupAndRestore(t *testing.T) {
	onBoth(t, func(t *testing.T, newDB func() cli) {
		c := newDB()
		full, second, third := c.file("full.bak", "an older backup"), c.file("2.bak", ""), c.file("3.bak", "")
		c.ok("put a 1\nput b 2\n", "shell")
		c.reports("2 keys as of", "", "backup", full, "--hold", "1h")
		c.ok("delete a\nput c 3\n", "shell")
		ts := strings.TrimSpace(c.reports("2 changes since", "", "backup", second, "--since", full))
		c.ok("", "put", "b", "4")
		if got := c.reports("1 change since "+ts, "", "backup", third, "--since", ts, "--json"); !strings.Contains(got, `"since":"`+ts+`"`) {
			t.Errorf("backup printed %s", got)
		}
		if got := c.ok("", "verify", full, second, third); strings.Count(got, "\tincremental\t") != 2 {
			t.Errorf("verify printed\n%s", got)
		}
		c.fails(exitFailed, "not empty", "", "restore", full)

		target := newDB()
		cut := c.file("cut.bak", c.contents(second)[:50])
		for message, files := range map[string][]string{
			"3.bak: bad backup: gap in the chain": {full, third},
			"a full backup must come first":       {second, third},
			"cut.bak: bad backup: it is cut":      {full, cut, third},
		} {
			target.fails(exitFailed, message, "", append([]string{"restore"}, files...)...)
		}
		c.fails(exitFailed, "cut.bak: bad backup", "", "verify", cut)
		target.prints("", "scan")
		target.reports("Restored 2 keys", c.contents(second), "restore", full, "-", third)
		target.prints("b\t4\nc\t3\n", "scan")

		piped := newDB()
		piped.reports("Restored 2 keys", c.reports("Wrote", "", "backup", "-"), "restore", "-")
		piped.prints("b\t4\nc\t3\n", "scan")
	})
}

func TestFailedBackupReplacesNothing(t *testing.T) {
	c, other := newCLI(t), newCLI(t)
	c.ok("", "put", "k", "v")
	other.ok("", "put", "k", "w")
	good, foreign := c.file("good.bak", "good"), other.file("foreign.bak", "")
	other.reports("1 key", "", "backup", foreign)
	c.fails(exitFailed, "Take a full backup, with --hold", "", "backup", good, "--since", "1")
	c.fails(exitFailed, "not a backup of this database", "", "backup", good, "--since", foreign)
	c.fails(exitMisuse, "builds on", "", "backup", good, "--since", good)
	c.fails(exitMisuse, "not a regular file", "", "backup", c.dir)
	c.fails(exitFailed, "write "+filepath.Join(c.dir, "no", "x.bak"), "", "backup", filepath.Join(c.dir, "no", "x.bak"))
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	if status, stderr := c.run(ctx, nil, io.Discard, "backup", good); status != exitFailed {
		t.Errorf("status %d, stderr %q", status, stderr)
	}
	if left, _ := filepath.Glob(good + "*"); len(left) != 1 || c.contents(good) != "good" {
		t.Errorf("it left %q, with %q", left, c.contents(good))
	}
}

func TestBackupKeepsLinkAndMode(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it has neither for everyone")
	}
	c := newCLI(t)
	c.ok("", "put", "k", "v")
	target := c.file("target.bak", "")
	if err := errors.Join(os.Chmod(target, 0o640), os.Symlink(target, target+".link")); err != nil {
		t.Fatal(err)
	}
	c.reports("1 key", "", "backup", target+".link")
	c.ok("", "verify", target)
	if info, err := os.Stat(target); err != nil || info.Mode() != 0o640 {
		t.Errorf("got %v and %v", info, err)
	}
}

func TestIncrementalDoesNotReplaceWhatItBuildsOn(t *testing.T) {
	c := newCLI(t)
	c.ok("", "put", "k", "v")
	full := filepath.Join(t.TempDir(), "full")
	since := strings.TrimSpace(c.reports("Wrote", "", "backup", full))
	before := c.contents(full)
	if c.fails(exitMisuse, "name a new file", "", "backup", full, "--since", since); c.contents(full) != before {
		t.Fatal("the full backup was replaced")
	}

	monday, tuesday := full+".1", full+".2"
	c.reports("Wrote", "", "backup", monday, "--since", full, "--hold", "1h")
	since = strings.TrimSpace(c.reports("Wrote", "", "backup", tuesday, "--since", monday, "--hold", "1h"))
	c.fails(exitMisuse, "name a new file", "", "backup", monday, "--since", tuesday)
	c.fails(exitMisuse, "name a new file", "", "backup", monday, "--since", since)
	c.ok("", "verify", full, monday, tuesday)

	// The next week's chain takes the same names.
	c.reports("Wrote", "", "backup", full, "--hold", "1h")
	c.reports("Wrote", "", "backup", monday, "--since", full, "--hold", "1h")
	c.reports("Wrote", "", "backup", tuesday, "--since", monday)
	c.ok("", "verify", full, monday, tuesday)
}

func TestErrorShowsNoControlBytes(t *testing.T) {
	newCLI(t).fails(exitFailed, "a\uFFFD[2Jb", "", "import", "a\x1b[2Jb")
}
