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

// misuse marks an error, if there is one.
func misuse(err error) error {
	if err != nil {
		return misuseError{err}
	}
	return nil
}

// An advised error comes with what to do about it.
type advised struct {
	error
	advice string
}

func (e advised) Unwrap() error { return e.error }

// adviseOpening explains a failure to open a directory.
func adviseOpening(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return advised{err, "Name a database with --dir or a server with --addr, or create one with 'perkv put'."}
	case errors.Is(err, fs.ErrPermission):
		return advised{err, "Run as the directory's owner, or name another with --dir."}
	case advice(err) == "":
		return advised{err, "Check that --dir names a database, or a new or empty directory."}
	}
	return err
}

// advice says what to do about a failure, if anything can be said.
func advice(err error) string {
	if e, ok := errors.AsType[advised](err); ok {
		return e.advice
	}
	switch {
	case errors.Is(err, perkv.ErrInUse):
		return "If a server has it open, use --addr, as in --addr " + usualAddress + ". Otherwise stop the program or shell that does."
	case errors.Is(err, perkv.ErrClusterMember):
		return "Start it with 'perkv serve', and use --addr. If the rest of the cluster is lost for good, see 'perkv node detach --help'."
	case errors.Is(err, perkv.ErrSnapshotTooOld):
		return "Read at a later time. An age needs its unit, as in 5m."
	case errors.Is(err, perkv.ErrUndetermined):
		return "Check the disk or the connection, then read the key to see whether the write was made."
	case errors.Is(err, perkv.ErrDiskFull), errors.Is(err, syscall.ENOSPC):
		return "Free some space on the disk and try again."
	case errors.Is(err, perkv.ErrCorrupt):
		return "Keep a copy of the directory as it is, and check the disk. 'perkv check' lists the damage, if the database opens."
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
