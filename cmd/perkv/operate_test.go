package main

import (
	"context"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/remote"
	"github.com/perkv/perkv/tablekey"
)

func TestCheck(t *testing.T) {
	c := newCLI(t)
	c.ok("", "put", "a", "1")
	c.reports("1 key with 1 record", "", "check")
	e, err := engine.Open(engine.Config{Dir: c.dir, Memory: 8 << 20})
	if err == nil {
		err = errors.Join(e.Write([]codec.Mod{
			{Family: codec.FamilyDefault, Key: []byte("b\x1b"), TS: 7},
			{Family: codec.FamilyWrite, Key: []byte("c"), TS: 7, Value: []byte("?")},
		}), e.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	finds := func(c cli, want string, args ...string) {
		t.Helper()
		var stdout strings.Builder
		status, stderr := c.run(t.Context(), nil, &stdout, append([]string{"check"}, args...)...)
		if status != exitFailed || !strings.Contains(stderr, "found 2 problems") || !strings.Contains(stdout.String(), want) {
			t.Errorf("status %d, stdout %q, stderr %q", status, stdout.String(), stderr)
		}
	}
	finds(c, `key "b\x1b": no lock or write record refers to its value from transaction 7`)
	finds(c, `{"key_base64":"Yhs=","problem":"no lock`, "--json")
	c.reports("Found no problem", "", "check", "--prefix", "a")

	var exported strings.Builder
	if status, _ := c.run(t.Context(), nil, &exported, "export"); status != exitFailed {
		t.Errorf("the export of damaged data had status %d", status)
	}
	newCLI(t).fails(exitMisuse, `unknown field "error"`, exported.String(), "import", "-")

	served, _ := c.serve()
	finds(served, "node "+served.addr+`: key "b\x1b": no lock`)
}

func TestLocks(t *testing.T) {
	c, _ := newCLI(t).serve()
	c.reports("No key is locked", "", "locks")
	db, err := remote.Dial(t.Context(), []string{c.addr}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	tx, err := db.Begin(t.Context(), perkv.Pessimistic())
	if err == nil {
		err = errors.Join(tx.Put([]byte("a\x1b"), nil), tx.Put([]byte("b"), nil))
	}
	if err != nil {
		t.Fatal(err)
	}
	waited := make(chan error, 1)
	go func() {
		waited <- db.Update(t.Context(), func(tx *perkv.Txn) error { return tx.Delete([]byte("b")) }, perkv.Pessimistic())
	}()
	holder := timestampJSON(tx.StartTS())
	var table string
	for deadline := time.Now().Add(time.Minute); !strings.Contains(table, "WAITS FOR") && time.Now().Before(deadline); {
		table = c.ok("", "locks")
	}
	if !regexp.MustCompile(`\n"a\\x1b" +pessimistic +` + holder + ` +\S+s +0 +"a\\x1b"\nb .* 1 +"a\\x1b"\n\nWAITER.*\n\d+ +` + holder + ` +b\n$`).MatchString(table) {
		t.Errorf("locks printed\n%s", table)
	}
	if got := c.reports("More keys are locked", "", "locks", "--limit", "1", "--json"); !strings.Contains(got, `"holder":"`+holder+`","key_base64":"YRs="`) {
		t.Errorf("locks printed %s", got)
	}
	if err := errors.Join(tx.Rollback(), <-waited); err != nil {
		t.Error(err)
	}
}

func TestBenchRemovesItsKeys(t *testing.T) {
	quick := []string{"bench", "--keys", "1500", "--duration", "10ms", "--clients", "3"}
	onBoth(t, func(t *testing.T, newDB func() cli) {
		c := newDB()
		c.ok("", "put", "perkv-bench/mine", "1")
		table := c.reports("3 clients, 1500 keys under perkv-bench/", "", quick...)
		if !regexp.MustCompile(`^WORKLOAD.*\nload .*\nget .*\nscan .*\nput .*\ntransfer +\d+ +\S+s +\S+s\n$`).MatchString(table) {
			t.Errorf("bench printed\n%s", table)
		}
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		afterLoad := writerFunc(func(p []byte) (int, error) { interrupt(); return len(p), nil })
		if status, stderr := c.run(ctx, nil, afterLoad, append(quick, "--json")...); status != exitFailed || !strings.HasSuffix(stderr, "interrupted\n") {
			t.Errorf("status %d, stderr %q", status, stderr)
		}
		c.prints("perkv-bench/mine\t1\n", "scan")
	})
	c := newCLI(t)
	status, stderr := c.run(t.Context(), nil, io.Discard, quick...)
	if left, err := os.ReadDir(filepath.Dir(c.dir)); status != exitDone || len(left) > 0 || err != nil {
		t.Errorf("status %d, stderr %q; it left %v (%v)", status, stderr, left, err)
	}
}

func TestTypingAnyBytes(t *testing.T) {
	c := newCLI(t)
	c.ok("", "put", "--hex", "6b00FF", "00")
	c.ok("", "put", `"k"`, `"v"`)
	c.prints("\x00\n", "get", "--quoted", `"k\x00\xff"`)
	c.prints(`"k\x00\xff"`+"\t"+`"\x00"`+"\n", "scan", "--quoted", "--prefix", `"k\x00"`)
	c.prints(`{"key":"\"k\"","value":"\"v\""}`+"\n", "get", `"k"`, "--json")
	c.ok("", "delete", "--hex", "6b00ff")
	for command, want := range map[string]string{
		"history": `^{"commit_ts":"\d+","deleted":true,"time":"\S+Z"}\n{.*"value_base64":"AA=="}\n$`,
		"inspect": `^{"key_base64":"awD/","locks":\[\],"values":\[\],"writes":\[{"commit_ts":"\d+","kind":"delete","start_ts":"\d+"},{.*"AA=="}\]}\n$`,
	} {
		if got := c.ok("", command, "--hex", "6b00ff", "--json"); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%s printed %s", command, got)
		}
	}
}

func TestInspectJSONSaysWhenItIsCutShort(t *testing.T) {
	if recordsJSON(perkv.Records{More: true})["more"] != true {
		t.Error("it passes for the whole")
	}
}

func TestDecodedKeys(t *testing.T) {
	c := newCLI(t)
	row := hex.EncodeToString(tablekey.Row(7, 42))
	index, _ := tablekey.Index(7, 2, 42, tablekey.String("ann\x1b"))
	for _, key := range []string{row, hex.EncodeToString(index), "7465"} {
		c.ok("", "put", "--hex", key, "76")
	}
	c.prints("te\tv\ntable 7 index 2 (\"ann\\x1b\", 42)\tv\ntable 7 row 42\tv\n", "scan", "--decode")
	if got := c.ok("", "inspect", "--hex", row, "--decode"); !strings.HasPrefix(got, "table 7 row 42\nFAMILY") {
		t.Errorf("inspect printed\n%s", got)
	}
}
