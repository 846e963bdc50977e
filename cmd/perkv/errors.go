package main

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/perkv/perkv"
)

// A misuseError is bad input that cobra could not have seen.
type misuseError struct{ error }

// An openError is a failure to open the directory.
type openError struct{ error }

func (e openError) Unwrap() error { return e.error }

// A dialError is a failure to connect to a server.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

// A startError is a failure to start a server.
type startError struct{ error }

func (e startError) Unwrap() error { return e.error }

// A diskError is what stopped a server.
type diskError struct{ error }

// advice returns a line that says what to do about a failure, or nothing.
func advice(err error) string {
	_, opening := errors.AsType[openError](err)
	_, dialing := errors.AsType[dialError](err)
	_, starting := errors.AsType[startError](err)
	_, diskFailed := errors.AsType[diskError](err)
	switch {
	case dialing:
		return "Check that 'perkv serve' is running there, and that the TLS flags match its own.\n"
	case diskFailed:
		return "Every commit that was acknowledged is on the disk. Check it, and start the server again.\n"
	case starting && errors.Is(err, syscall.EADDRINUSE):
		return "Stop what is listening there, or choose another port with --listen.\n"
	case starting && errors.Is(err, perkv.ErrInUse):
		return "Stop the program or server that has it open, or name another with --dir.\n"
	case opening && errors.Is(err, fs.ErrNotExist):
		return "Name a database with --dir or a server with --addr, or create one with 'perkv put'.\n"
	case opening && errors.Is(err, fs.ErrPermission):
		return "Run as the directory's owner, or name another with --dir.\n"
	case errors.Is(err, perkv.ErrInUse):
		return "If a server has it open, use --addr, as in --addr " + usualAddress + ". Otherwise stop the program or shell that does.\n"
	case errors.Is(err, perkv.ErrSnapshotTooOld):
		return "Read at a later time. An age needs its unit, as in 5m.\n"
	case errors.Is(err, perkv.ErrUndetermined):
		return "Check the disk or the connection, then read the key to see whether the write was made.\n"
	case errors.Is(err, perkv.ErrDiskFull):
		return "Free some space on the disk and try again.\n"
	case errors.Is(err, perkv.ErrCorrupt):
		return "Keep a copy of the directory as it is, and check the disk.\n"
	case opening:
		return "Check that --dir names a database, or a new or empty directory.\n"
	}
	return ""
}

// explainFlagError is for whoever meant "-5" as a key or a value.
func explainFlagError(_ *cobra.Command, err error) error {
	if e, ok := errors.AsType[*pflag.NotExistError](err); ok && e.GetSpecifiedShortnames() != "" {
		return fmt.Errorf("%w; put -- before a key or value that starts with a dash", err)
	}
	return err
}
