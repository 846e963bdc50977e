package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestExportAndImport(t *testing.T) {
	onBoth(t, func(_ *testing.T, newDB func() cli) {
		c := newDB()
		c.ok(`put a/1 "梨\n"`+"\n"+`put a/2 ""`+"\n"+`put "b\xff" "\x00"`, "shell")
		const want = `{"key":"a/1","value":"梨\n"}` + "\n" + `{"key":"a/2","value":""}` + "\n" + `{"key_base64":"Yv8=","value_base64":"AA=="}` + "\n"
		c.prints(want, "export")
		c.prints(want, "scan", "--json")
		c.prints(`{"key":"a/2","value":""}`+"\n", "export", "--prefix", "a/", "--start", "a/2")
		before, _, _ := strings.Cut(c.ok("", "history", "--hex", "62ff"), "\t")
		c.ok("", "delete", "a/1")
		file := c.file("all.jsonl", "")
		c.reports("Exported 3 keys", "", "export", file, "--as-of", before)

		target := newDB()
		target.ok("", "put", "a/1", "old")
		target.fails(exitMisuse, "stdin: line 5: it has no \"value\"\nNothing was imported", want+"\n{\"key\":\"k\"}", "import", "-")
		target.prints("a/1\told\n", "scan")
		target.reports("Imported 3 keys", "", "import", file)
		target.prints(want, "export")
	})
}

func TestImportBeyondItsBuffer(t *testing.T) {
	var lines strings.Builder
	for i := range 100 {
		fmt.Fprintf(&lines, `{"key":"k%02d","value":"%0100000d"}`+"\n", i%90, i)
	}
	onBoth(t, func(_ *testing.T, newDB func() cli) {
		c := newDB()
		c.reports("Imported 90 keys", lines.String(), "import", "-")
		c.prints(fmt.Sprintf("%0100000d\n", 91), "get", "k01")
		c.reports("Found no problem", "", "check")
	})
}

func TestWrongFileCreatesNothing(t *testing.T) {
	c := newCLI(t)
	file := c.file("notes.txt", `{"key":"k","value":"v"}`+"\nbuy pears\n")
	c.fails(exitMisuse, "notes.txt: line 2: want one object", "", "import", file)
	c.fails(exitFailed, "does not begin as a perkv backup", "", "restore", file)
	c.fails(exitFailed, "missing.jsonl", "", "import", file+"missing.jsonl")
	c.fails(exitMisuse, "is a directory", "", "restore", t.TempDir())
	c.createdNothing()
}

func TestExportThatCannotStartFailsTheImportAfterIt(t *testing.T) {
	var piped strings.Builder
	if status, _ := newCLI(t).run(t.Context(), nil, &piped, "export"); status != exitFailed {
		t.Fatalf("exported a missing directory, with status %d", status)
	}
	if status, _ := newCLI(t).run(t.Context(), strings.NewReader(piped.String()), &piped, "import", "-"); status == exitDone {
		t.Fatal("the import succeeded")
	}
}
