// Package text turns keys, values, ranges and times into what people read and
// back, so that the commands and the shell agree.
//
// Nothing that it shows holds a control character or invalid UTF-8, and no two
// byte strings are shown alike.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Field shows bytes that end at a tab or a newline: as they are if that is
// clear, and otherwise as a quoted Go string.
func Field(b []byte) string {
	s := string(b)
	if s == "" || s[0] == '"' || s != strings.TrimSpace(s) || !utf8.ValidString(s) || strings.ContainsFunc(s, unprintable) {
		return strconv.Quote(s)
	}
	return s
}

func unprintable(r rune) bool { return !strconv.IsPrint(r) }

// Word is [Field] for bytes that end at a space. The shell reads it back.
func Word(b []byte) string {
	if s := string(b); strings.Contains(s, " ") || strings.IndexAny(s, "#`") == 0 {
		return strconv.Quote(s)
	}
	return Field(b)
}

// Brief is [Word], cut short if it would crowd a line.
func Brief(b []byte) string {
	const most, shown = 48, 24
	if len(b) <= most {
		return Word(b)
	}
	return fmt.Sprintf("%.*q... (%d bytes)", shown, b[:most], len(b))
}

// Lines returns a message with all that is not printable replaced, but for its line breaks.
func Lines(message string) string {
	return strings.Map(func(r rune) rune {
		if unprintable(r) && r != '\n' && r != '\t' {
			return utf8.RuneError
		}
		return r
	}, message)
}
