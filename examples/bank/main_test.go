package main

import (
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/perkv/perkv"
)

func TestKeepsTheTotalAndCleansUp(t *testing.T) {
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	var out strings.Builder
	if err := run(t.Context(), "", 50*time.Millisecond, &out); err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`^[1-9]\d* durable transfers .*\n[1-9]\d* audits .* always 100000\n$`).MatchString(out.String()) {
		t.Errorf("printed %q", out.String())
	}
	if left, err := os.ReadDir(tmp); len(left) > 0 || err != nil {
		t.Errorf("left %v behind (%v)", left, err)
	}
}

func TestAuditNoticesMissingMoney(t *testing.T) {
	dir := t.TempDir()
	if err := run(t.Context(), dir, 0, io.Discard); err != nil {
		t.Fatal(err)
	}
	db, err := perkv.Open(dir, nil)
	if err != nil {
		t.Fatal(err)
	}
	if err := db.Update(t.Context(), func(tx *perkv.Txn) error { return add(tx, 7, -1) }); err != nil {
		t.Fatal(err)
	}
	if err := db.Close(); err != nil {
		t.Fatal(err)
	}
	if err := run(t.Context(), dir, 0, io.Discard); err == nil || !strings.Contains(err.Error(), "hold 99999") {
		t.Errorf("got %v, want the audit to fail", err)
	}
}
