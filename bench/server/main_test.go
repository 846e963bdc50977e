//go:build linux

package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	serveEtcdIfAsked()
	os.Exit(m.Run())
}

// Every row checks its own answers, and the run its totals.
func TestEveryRowRuns(t *testing.T) {
	*keysFlag, *roundsFlag, *timeFlag, *dirFlag = 2000, 1, 10*time.Millisecond, t.TempDir()
	var out strings.Builder
	if err := run(&out, regexp.MustCompile(""), columns); err != nil {
		t.Fatal(err)
	}
	if full := regexp.MustCompile(`(?m)x \|.*x \|$`).FindAllString(out.String(), -1); len(full) != len(rows) {
		t.Errorf("not every row has both ratios:\n%s", out.String())
	}
}
