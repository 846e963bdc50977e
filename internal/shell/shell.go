// Package shell runs statements against a database, with several named
// transactions open at once.
//
// A statement that must wait for a lock is set aside while the shell reads on,
// and resumed after the statement that ends its wait. Only one statement runs at
// a time, so a script prints the same on every run, timestamps apart.
package shell

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/perkv/perkv"
)

// Config says what a shell works on.
type Config struct {
	// Open is called at most once, and the caller closes what it returns. A script
	// calls it only for a statement that needs it, so a bad one creates nothing.
	Open func() (*perkv.DB, error)
	// In should fail its reads once the context ends.
	In io.Reader
	// Out takes results, and Err takes prompts, errors and notes.
	Out, Err io.Writer
	// Interactive prompts and carries on after an error. Otherwise the input is a
	// script, which is echoed and stops at the first error.
	Interactive bool
	// Terminal, if set, is the one behind both In and Err. Lines can then be edited,
	// and earlier ones recalled.
	Terminal *os.File
}

// A MisuseError is a line that is not a statement, or that names a transaction
// that cannot take it.
type MisuseError struct{ error }

func (e MisuseError) Unwrap() error { return e.error }

func misusef(format string, args ...any) error { return MisuseError{fmt.Errorf(format, args...)} }

var errExit = errors.New("exit")

type shell struct {
	Config
	db  *perkv.DB
	out *bufio.Writer // keeps its first error until it is flushed

	lineNumber int
	// afterStatement says that the last line echoed was a statement.
	afterStatement bool

	txns map[string]*txn // the latest of each name
	// names has the transaction behind each start and commit timestamp.
	names map[perkv.Timestamp]string

	running *job
	waiting []*job // in the order in which they began to wait
}

// Run reads and runs statements until the input or ctx ends, and then rolls back
// what is still open. Outcomes such as a conflict are printed, and are not errors.
func Run(ctx context.Context, cfg Config) error {
	s := &shell{Config: cfg, out: bufio.NewWriter(cfg.Out), txns: map[string]*txn{}, names: map[perkv.Timestamp]string{}}
	if s.Interactive {
		if err := s.open(); err != nil {
			return err
		}
		fmt.Fprintln(s.Err, "Type help for the statements, and exit or Ctrl-D to leave.")
	}
	err := s.read(ctx)
	return cmp.Or(err, s.abandonWaiting(), s.rollBackOpen())
}

func (s *shell) open() (err error) {
	if s.db == nil {
		s.db, err = s.Open()
	}
	return err
}

func (s *shell) read(ctx context.Context) error {
	for next := s.lines(); ; {
		s.lineNumber++
		input, err := next()
		if err != nil {
			if s.Interactive {
				fmt.Fprintln(s.Err) // to leave the prompt's line
			}
			return endOfInput(err, s.lineNumber)
		}
		err = s.runLine(ctx, input)
		if err := cmp.Or(s.out.Flush(), ctx.Err()); err != nil {
			return fmt.Errorf("stopped after line %d: %w", s.lineNumber, err)
		}
		switch {
		case err == nil:
		case errors.Is(err, errExit):
			return nil
		case s.Interactive:
			fmt.Fprintln(s.Err, "error:", err)
		default:
			return fmt.Errorf("line %d: %w", s.lineNumber, err)
		}
	}
}

func (s *shell) runLine(ctx context.Context, input string) error {
	l, err := split(input)
	if err != nil {
		return MisuseError{err}
	}
	if s.echo(l); len(l.words) == 0 {
		return s.resumeReady() // a server's other clients may have freed a lock
	}
	st, err := parse(l.words)
	if err != nil {
		return MisuseError{err}
	}
	err = s.execute(ctx, st, line{words: l.words}.String())
	if err != nil && !s.Interactive {
		return err // nothing more of a failed script may take effect
	}
	return errors.Join(err, s.resumeReady())
}

// echo repeats a script's line. A comment starts a paragraph, whatever blank
// lines the script has.
func (s *shell) echo(l line) {
	switch {
	case s.Interactive:
	case len(l.words) > 0:
		s.printf("> %s", l)
		s.afterStatement = true
	case l.comment != "":
		if s.afterStatement {
			s.printf("")
		}
		s.printf("%s", l)
		s.afterStatement = false
	}
}

func (s *shell) printf(format string, args ...any) { fmt.Fprintf(s.out, format+"\n", args...) }
