package jsonl

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/perkv/perkv"
)

// read returns the pairs as "key=value|".
func read(in io.Reader) (string, error) {
	var pairs strings.Builder
	_, err := Read(in, func(key, value []byte) error {
		pairs.WriteString(string(key) + "=" + string(value) + "|")
		return nil
	})
	return pairs.String(), err
}

func TestTextStaysReadable(t *testing.T) {
	for value, want := range map[string]string{
		"":                  `"value":""`,
		"梨 <é> & 😀":         `"value":"梨 <é> & 😀"`,
		"{\"a\":\t\\}\r\n":  `"value":"{\"a\":\t\\}\r\n"`,
		"\x7f\u009b\u202eé": `"value":"\u007f\u009b\u202eé"`,
		"\U000e0041":        `"value":"\udb40\udc41"`,
		"\x1b[2J":           `"value_base64":"G1sySg=="`,
		"\xff":              `"value_base64":"/w=="`,
	} {
		want = `{"key":"k",` + want + "}\n"
		general, err := Object{}.With("value", []byte(value)).With("key", []byte("k")).Append(nil)
		if fast := AppendPair(nil, []byte("k"), []byte(value)); string(fast) != want || string(general) != want || err != nil {
			t.Errorf("%q is written as %s and %s (%v)", value, fast, general, err)
		}
	}
}

func TestAnyBytesRoundTrip(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	pieces := []string{"a", " ", `"`, `\`, `\u`, "\n", "\r", "\x00", "\x7f", "\xff", "\xed\xa0\x80", "é", "\ufeff", "\ufffd", "\u0085", "\u2028", "😀", "\U0010ffff"}
	draw := func(least int) (b []byte) {
		for range least + rng.IntN(4) {
			b = append(b, pieces[rng.IntN(len(pieces))]...)
		}
		return b
	}
	for range 3000 {
		key, value := draw(1), draw(0)
		line := AppendPair(nil, key, value)
		got, err := read(bytes.NewReader(line))
		hidden := strings.ContainsFunc(string(line[:len(line)-1]), func(r rune) bool { return !strconv.IsPrint(r) })
		if got != string(key)+"="+string(value)+"|" || err != nil || hidden || !json.Valid(line) {
			t.Fatalf("%q and %q are written as %q, and read as %q (%v)", key, value, line, got, err)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "{\"key\":\"a\",\"value\":\"é\\n\"}\n{\"key\":\"b\",\"value_base64\":\"/w==\"}\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, file := range map[string]string{
		"clean":           clean,
		"BOM":             "\ufeff" + clean,
		"joined files":    "\ufeff" + strings.Replace(clean, "}\n", "}\n\ufeff", 1),
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"blank lines":     "\n" + strings.ReplaceAll(clean, "\n", "\n \t\r\n\n"),
		"no last newline": strings.TrimSpace(clean),
		"spaces":          strings.NewReplacer("{", " { ", ":", " :\t", ",", ", ", "}", " } ").Replace(clean),
		"UTF-16":          utf16,
		"other spelling":  `{"value":"\u00e9\u000a","\u006bey":"a"}` + "\n" + `{"key_base64":"Yg==","value_base64":"\/w=="}`,
	} {
		if got, err := read(iotest.OneByteReader(strings.NewReader(file))); got != "a=é\n|b=\xff|" || err != nil {
			t.Errorf("%s: got %q and %v", name, got, err)
		}
	}
}

func TestBadLineIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		`pear,ripe`:                          "want one object on each line",
		`[{"key":"k","value":"v"}]`:          "want one object on each line",
		`{"key":"k","value":"v"},`:           "want one object on each line",
		`{"key":"k","value":"v"} {}`:         "want one object on each line",
		"{}\r{}":                             "save the file with LF or CRLF",
		`{`:                                  "cut short",
		`{"key":"k","value":"v`:              "cut short",
		`{"key":"k","value":"v"`:             "cut short",
		`{"key":"k","value":"v",}`:           "not JSON at byte",
		`{'key':'k'}`:                        "not JSON at byte 2",
		`{"key":"k","value":"\ud800"}`:       "surrogate",
		"{\"key\":\"k\",\"value\":\"\xe9\"}": "not UTF-8",
		`{"key":"k"}`:                        `no "value"`,
		`{"value":"v"}`:                      `no "key"`,
		`{"key":"","value":"v"}`:             "key is empty",
		`{"key":"k","value":null}`:           "must be a string, and not null",
		`{"key":7,"value":"v"}`:              "must be a string, and not 7",
		`{"key":"k","Value":"v"}`:            `unknown field "Value"`,
		`{"key":"k","key":"l"}`:              "more than one key",
		`{"value":"","value_base64":""}`:     "more than one value",
		`{"key":"k","value_base64":"/w"}`:    "value_base64: illegal base64",
		`{"value":"","key":"` + strings.Repeat("k", perkv.MaxKeySize+1) + `"}`: "key too large",
	} {
		_, err := read(strings.NewReader("{\"key\":\"a\",\"value\":\"\"}\r\n\n" + line + "\n"))
		if e, ok := errors.AsType[*LineError](err); !ok || e.Line != 3 || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50s: got %v, want line 3 and %q", line, err, want)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestLimits(t *testing.T) {
	if testing.Short() {
		t.Skip("it reads 100 MiB")
	}
	largest := strings.Repeat("\x7f", perkv.MaxValueSize)
	if got, err := read(strings.NewReader(`{"key":"k","value":"` + strings.Repeat(`\u007f`, len(largest)) + `"}`)); got != "k="+largest+"|" || err != nil {
		t.Errorf("the largest value gave %d bytes and %v", len(got), err)
	}
	if _, err := read(endless{}); !errors.Is(err, perkv.ErrTooLarge) {
		t.Errorf("a line without end gave %v", err)
	}
}

func TestFailedReadIsNotABadLine(t *testing.T) {
	failure := errors.New("failed")
	if _, err := read(io.MultiReader(strings.NewReader(`{"key":`), iotest.ErrReader(failure))); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
}
