package shell

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/perkv/perkv/internal/text"
)

// A word is a run of characters without spaces, or a quoted Go string.
type word struct {
	raw   string // as typed, so that a quoted word is never a keyword
	value string
}

// A line is a line of input, split up. Either part may be empty.
type line struct {
	words   []word
	comment string // with its #
}

func split(s string) (line, error) {
	var l line
	s = strings.TrimPrefix(s, "\ufeff")
	if !utf8.ValidString(s) {
		return l, errors.New(`not UTF-8: save the script as UTF-8, and write other bytes as "\xff"`)
	}
	if i := strings.IndexFunc(s, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }); i >= 0 {
		return l, fmt.Errorf("control character %.1q: end lines with LF or CRLF, and write other bytes as quoted escapes", s[i:])
	}
	for s = strings.TrimSpace(s); s != ""; s = strings.TrimSpace(s) {
		if s[0] == '#' {
			l.comment = s
			break
		}
		w, err := firstWord(s)
		if err != nil {
			return l, err
		}
		l.words, s = append(l.words, w), s[len(w.raw):]
	}
	return l, nil
}

func firstWord(s string) (word, error) {
	if s[0] != '"' && s[0] != '`' {
		if end := strings.IndexFunc(s, unicode.IsSpace); end >= 0 {
			s = s[:end]
		}
		return word{s, s}, nil
	}
	raw, err := strconv.QuotedPrefix(s)
	if err != nil {
		return word{}, errors.New(`a quoted string has no closing quote, or a bad escape (a backslash is \\)`)
	}
	if next, size := utf8.DecodeRuneInString(s[len(raw):]); size > 0 && !unicode.IsSpace(next) {
		return word{}, errors.New(`a closing quote needs a space after it (a quote inside a string is \")`)
	}
	value, err := strconv.Unquote(raw)
	return word{raw, value}, err
}

// String returns the line as it is echoed: evenly spaced, with long words cut short.
func (l line) String() string {
	const longWord = 80
	var parts []string
	for _, w := range l.words {
		if len(w.value) > longWord {
			w.raw = text.Brief([]byte(w.value))
		}
		parts = append(parts, w.raw)
	}
	return strings.TrimSpace(strings.Join(parts, " ") + "  " + l.comment)
}
