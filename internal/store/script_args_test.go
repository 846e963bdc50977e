package store_test

import (
	"strconv"
	"strings"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// args are the named arguments of a command, or of one line of its input. A
// missing one is zero, and a misspelt one fails the test.
type args struct {
	s      *script
	unused map[string][]string
	input  string
}

func newArgs(s *script, list []datadriven.CmdArg, input string) args {
	a := args{s, map[string][]string{}, input}
	for _, arg := range list {
		a.unused[arg.Key] = arg.Vals
	}
	return a
}

func (a args) checkAllUsed() {
	if len(a.unused) > 0 {
		a.s.t.Fatalf("unknown arguments %v", a.unused)
	}
}

func (a args) list(name string) []string {
	defer delete(a.unused, name)
	return a.unused[name]
}

func (a args) flag(name string) bool {
	defer delete(a.unused, name)
	_, ok := a.unused[name]
	return ok
}

func (a args) text(name string) string { return strings.Join(a.list(name), ",") }

func (a args) number(name string) uint64 { return uint64(a.ts(name)) }

func (a args) ts(name string) tso.Timestamp { return a.parseTS(a.text(name)) }

// parseTS reads "max", a plain number, or a physical time such as "5ms".
func (a args) parseTS(text string) tso.Timestamp {
	switch text {
	case "":
		return 0
	case "max":
		return tso.Max
	}
	digits, physical := strings.CutSuffix(text, "ms")
	n, err := strconv.ParseUint(digits, 10, 64)
	must(a.s.t, err)
	if physical {
		return tso.At(time.UnixMilli(int64(n)))
	}
	return tso.Timestamp(n)
}

func (a args) timestamps(name string) (list []tso.Timestamp) {
	for _, text := range a.list(name) {
		list = append(list, a.parseTS(text))
	}
	return list
}

func (a args) duration(name string) time.Duration {
	return time.Duration(a.ts(name).Physical()) * time.Millisecond
}

func (a args) keys() [][]byte {
	names := a.list("key")
	for _, name := range names {
		a.s.touched[name] = true
	}
	return keys(names...)
}

func (a args) key() []byte { return a.keys()[0] }

func (a args) span() span.Span {
	return span.Span{Start: []byte(a.text("from")), End: []byte(a.text("to"))}
}

// value reads a word, "x*300" for 300 of a letter, or nothing for the empty value.
func (a args) value() []byte {
	text := a.text("value")
	if letter, count, ok := strings.Cut(text, "*"); ok {
		text = strings.Repeat(letter, int(a.parseTS(count)))
	}
	return []byte(text)
}

// choice returns the position among names of an argument's value.
func choice[T ~uint8](a args, name string, names ...string) T {
	text := a.text(name)
	for i := range names {
		if names[i] == text {
			return T(i)
		}
	}
	a.s.t.Fatalf("%s=%s is not one of %q", name, text, names)
	return 0
}
