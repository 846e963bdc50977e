package main

import (
	"strings"
	"testing"
)

func TestGC(t *testing.T) {
	c := newCLI(t)
	reports := func(want string, args ...string) {
		t.Helper()
		c.fails(exitDone, want, "", args...)
	}
	c.ok("put k 1\nput k 2\nput k 3\nput gone 1\ndelete gone\n", "shell")
	reports("Nothing is old enough to remove", "gc")
	reports("The retention is 10m0s. Change it with --retention.", "gc")
	if lines := c.ok("", "history", "k"); strings.Count(lines, "\n") != 3 {
		t.Errorf("history within the retention is\n%s", lines)
	}
	reports("Removed 4 versions and freed ", "gc", "--retention", "1ns")
	reports("The retention is 1ns.", "gc")
	c.prints("3\n", "get", "k")
	c.fails(exitFailed, "not found", "", "inspect", "gone")
}
