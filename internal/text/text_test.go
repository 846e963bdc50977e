package text

import (
	"testing"
	"time"

	"github.com/perkv/perkv"
)

func TestQuotesOnlyWhenNeeded(t *testing.T) {
	for _, c := range []struct{ in, field, word string }{
		{"pear", "pear", "pear"},
		{"梨/é", "梨/é", "梨/é"},
		{`C:\dir`, `C:\dir`, `C:\dir`},
		{`{"a": 1}`, `{"a": 1}`, `"{\"a\": 1}"`},
		{"#fff", "#fff", `"#fff"`},
		{"`a`", "`a`", "\"`a`\""},
		{"", `""`, `""`},
		{"a ", `"a "`, `"a "`},
		{`"a"`, `"\"a\""`, `"\"a\""`},
		{"a\tb\n", `"a\tb\n"`, `"a\tb\n"`},
		{"\x1b[2J", `"\x1b[2J"`, `"\x1b[2J"`},
		{"é\xff", `"é\xff"`, `"é\xff"`},
		{"a\u202eb", `"a\u202eb"`, `"a\u202eb"`},
	} {
		if field, word := Field([]byte(c.in)), Word([]byte(c.in)); field != c.field || word != c.word {
			t.Errorf("%q shown as %s and %s, want %s and %s", c.in, field, word, c.field, c.word)
		}
		if back, err := ParseField(c.field); string(back) != c.in || err != nil {
			t.Errorf("%s read back as %q, %v", c.field, back, err)
		}
	}
	if got, err := ParseField("\"\xff\""); err == nil {
		t.Errorf("a raw byte in quotes was read as %q", got)
	}
}

func TestParseTime(t *testing.T) {
	now := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	for in, want := range map[string]perkv.Timestamp{
		"471570300660603736":          471570300660603736,
		"5m":                          perkv.TimestampAt(now.Add(-5 * time.Minute)),
		"2030-01-02T05:04:05.5+02:00": perkv.TimestampAt(now.Add(time.Second / 2)),
	} {
		if got, err := ParseTime(in, now); got != want || err != nil {
			t.Errorf("%s: got %d, %v; want %d", in, got, err, want)
		}
	}
	for _, in := range []string{"", "-5m", "yesterday", "2030-01-02", "2030-01-02T03:04:05", "99999999999999999999"} {
		if got, err := ParseTime(in, now); err == nil {
			t.Errorf("%q: got %d, want an error", in, got)
		}
	}
}
