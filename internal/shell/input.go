package shell

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/perkv/perkv"
)

const (
	prompt = "perkv> "
	// maxLine has room for the largest key and value with every byte escaped.
	maxLine = 4*(perkv.MaxKeySize+perkv.MaxValueSize) + 4096
	// maxEdited is the length at which the line editor starts to drop characters.
	maxEdited = 4096
)

// A lineReader returns the next line, or io.EOF.
type lineReader func() (string, error)

func (c *Config) lines() lineReader {
	if c.Terminal != nil {
		return c.editedLines()
	}
	lines := bufio.NewScanner(c.In)
	lines.Buffer(nil, maxLine)
	return func() (string, error) {
		if c.Interactive {
			fmt.Fprint(c.Err, prompt)
		}
		// A Scanner also yields the part of a line that came before a failed read.
		if lines.Scan() && lines.Err() == nil {
			return lines.Text(), nil
		}
		return "", cmp.Or(lines.Err(), io.EOF)
	}
}

// editedLines keeps the terminal raw only while a line is typed, so that Ctrl-C
// still interrupts a statement.
func (c *Config) editedLines() lineReader {
	fd, editor := int(c.Terminal.Fd()), newEditor(c.In, c.Err)
	return func() (line string, err error) {
		cooked, err := term.MakeRaw(fd)
		if err != nil {
			return "", err
		}
		defer func() { err = cmp.Or(err, term.Restore(fd, cooked)) }()
		if width, height, err := term.GetSize(fd); err == nil && width > 0 {
			_ = editor.SetSize(width, height) // only the wrapping depends on it
		}
		return editor.next()
	}
}

type editor struct{ *term.Terminal }

func newEditor(in io.Reader, out io.Writer) editor {
	e := editor{term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{in, out}, prompt)}
	// It would drop a pasted tab, and so join two words.
	e.AutoCompleteCallback = func(line string, pos int, key rune) (string, int, bool) {
		return line[:pos] + "\t" + line[pos:], pos + 1, key == '\t'
	}
	return e
}

// next passes over a line that may have been cut short, which must not be run.
func (e editor) next() (string, error) {
	for {
		line, err := e.ReadLine()
		if err != nil || utf8.RuneCountInString(line) < maxEdited {
			return line, err
		}
		fmt.Fprintf(e, "error: a typed line has fewer than %d characters: run a longer one from a script\n", maxEdited)
	}
}

// endOfInput returns what the failure to read a line means for the shell.
func endOfInput(err error, lineNumber int) error {
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case errors.Is(err, bufio.ErrTooLong):
		return misusef("line %d: longer than any statement: a value has at most %d MiB", lineNumber, perkv.MaxValueSize>>20)
	}
	return err
}
