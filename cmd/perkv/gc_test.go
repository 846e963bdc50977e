package main

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/perkv/perkv"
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

func TestProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var terminal strings.Builder
		var polls int64
		failure := errors.New("failed")
		err := withProgress(&terminal, func() perkv.Stats {
			polls++
			return perkv.Stats{GCVisited: 10 * polls, GCRemoved: polls, GCCompacting: polls > 1}
		}, func() error {
			time.Sleep(250 * time.Millisecond)
			return failure
		})
		const want = "\r\x1b[KCollecting: 10 versions seen, 1 removed\r\x1b[KCompacting: 20 versions seen, 2 removed\r\x1b[K"
		if got := terminal.String(); got != want || !errors.Is(err, failure) {
			t.Errorf("got %q and %v", got, err)
		}
	})
}

func TestSize(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0.0 KiB", 1536: "1.5 KiB", 1 << 20: "1.0 MiB", 1 << 50: "1024.0 TiB"} {
		if got := size(bytes); got != want {
			t.Errorf("size(%d) = %s, want %s", bytes, got, want)
		}
	}
}
