package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/spf13/cobra"
)

// standardStream, in place of a file's name, means stdin or stdout.
const standardStream = "-"

func fileName(name string) string {
	if name == standardStream {
		return "stdin"
	}
	return name
}

// readFiles runs work on some open files, and shows how much of them it has read.
func readFiles(cmd *cobra.Command, verb string, names []string, work func([]io.Reader, *progress) error) error {
	m, files := newMeter(verb, 0), make([]io.Reader, len(names))
	for i, name := range names {
		if name == standardStream && slices.Index(names, name) < i {
			return misuse(errors.New("stdin can be only one of the files"))
		}
		file, size, err := openInput(cmd, name)
		if err != nil {
			return err
		}
		defer file.Close()
		if files[i] = io.TeeReader(file, m); size < 0 || m.total < 0 {
			m.total = -1
		} else {
			m.total += size
		}
	}
	err := withProgress(cmd.ErrOrStderr(), m.line, func(p *progress) error { return work(files, p) })
	if errors.Is(err, fs.ErrClosed) {
		return cmp.Or(cmd.Context().Err(), err)
	}
	return err
}

// openInput returns a negative size for a stream.
func openInput(cmd *cobra.Command, name string) (_ io.ReadCloser, size int64, _ error) {
	if name == standardStream {
		if isTerminal(cmd.InOrStdin()) {
			return nil, 0, misuse(errors.New("stdin is a terminal: name a file, or pipe one in"))
		}
		return interruptible(cmd.Context(), cmd.InOrStdin()), -1, nil
	}
	info, err := os.Stat(name)
	if err != nil {
		return nil, 0, err
	} else if info.IsDir() {
		return nil, 0, misuse(fmt.Errorf("%s is a directory: want a file", name))
	}
	if size = -1; info.Mode().IsRegular() {
		size = info.Size()
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, 0, err
	}
	// Closing fails the read under way, and all later ones.
	context.AfterFunc(cmd.Context(), func() { _ = file.Close() })
	return file, size, nil
}

// writeFile runs work on a file or on stdout, and shows how much it has written.
func writeFile(cmd *cobra.Command, verb, name string, work func(io.Writer) error) (written int64, err error) {
	m, stdout := newMeter(verb, -1), cmd.OutOrStdout()
	metered := func(w io.Writer) error { return work(io.MultiWriter(w, m)) }
	if name == standardStream && isTerminal(stdout) {
		err = metered(stdout) // the data is progress enough
	} else {
		err = withProgress(cmd.ErrOrStderr(), m.line, func(*progress) error {
			if name == standardStream {
				return metered(stdout)
			}
			return replaceFile(name, metered)
		})
	}
	return m.bytes.Load(), err
}

// replaceFile gives a file new contents, durably, or else leaves it as it was.
func replaceFile(name string, write func(io.Writer) error) error {
	mode := fs.FileMode(0o600) // it has all the data, so it is as private as the directory
	switch info, err := os.Stat(name); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return misuse(fmt.Errorf("%s is not a regular file: to write to stdout, give %s", name, standardStream))
	default:
		mode = info.Mode().Perm()
		if name, err = filepath.EvalSymlinks(name); err != nil {
			return err
		}
	}
	draft, err := os.CreateTemp(filepath.Dir(name), filepath.Base(name)+".*.partial")
	if err != nil {
		return fmt.Errorf("write %s: %w", name, errors.Unwrap(err))
	}
	if err = write(draft); err == nil {
		_ = draft.Chmod(mode) // some file systems have no modes
		err = draft.Sync()
	}
	if err = errors.Join(err, draft.Close()); err == nil {
		err = os.Rename(draft.Name(), name)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	dir, err := vfs.Default.OpenDir(filepath.Dir(name)) // which can be synced on any system
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func isRegular(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular()
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}
