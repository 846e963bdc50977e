package engine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/errs"
)

// FormatVersion is the version of the directories that this code writes, and
// the newest that it opens.
const FormatVersion = 1

const (
	formatFile = "FORMAT"
	// draftFile is the format file while the database is being created. Once it
	// has its final name, a missing database is damage, and is never recreated.
	draftFile  = "FORMAT.new"
	formatText = "perkv format %d\n"
)

// A claim is a locked directory that is known to be ours.
type claim struct {
	fs    vfs.FS
	path  string
	lock  io.Closer
	fresh bool // the database is still to be created
}

// claimDir changes nothing in a directory that it refuses.
func claimDir(fsys vfs.FS, path string, readOnly bool) (*claim, error) {
	if path == "" {
		return nil, errors.New("no directory given")
	}
	switch info, err := fsys.Stat(path); {
	case errors.Is(err, fs.ErrNotExist) && !readOnly:
		if err := makeDir(fsys, path); err != nil {
			return nil, err
		}
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("directory %w", notExist("does not exist"))
	case err != nil:
		return nil, err
	case !info.IsDir():
		return nil, errors.New("not a directory")
	}
	lock, err := lockDir(fsys, path, readOnly)
	if err != nil {
		return nil, err
	}
	c := &claim{fs: fsys, path: path, lock: lock}
	if err := c.identify(readOnly); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return c, nil
}

// notExist is [fs.ErrNotExist] in other words.
type notExist string

func (e notExist) Error() string { return string(e) }
func (notExist) Unwrap() error   { return fs.ErrNotExist }

func (c *claim) identify(readOnly bool) error {
	names, err := c.fs.List(c.path)
	if err != nil {
		return err
	}
	if slices.Contains(names, formatFile) {
		return c.checkFormat()
	}
	if i := slices.IndexFunc(names, isForeign); i >= 0 && !slices.Contains(names, draftFile) {
		return fmt.Errorf("not a perkv directory: it holds %q but no %s file", names[i], formatFile)
	}
	if readOnly {
		return notExist("directory holds no database")
	}
	c.fresh = true
	f, err := c.fs.Create(c.fs.PathJoin(c.path, draftFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(f, formatText, FormatVersion)
	return errors.Join(err, f.Sync(), f.Close(), syncDir(c.fs, c.path))
}

// isForeign reports whether a file makes its directory count as not empty. The
// exceptions are left by file systems, desktops and version control.
func isForeign(name string) bool {
	return !slices.Contains([]string{"lost+found", ".DS_Store", ".gitkeep", ".keep", ".gitignore", lockFile}, name)
}

func (c *claim) checkFormat() error {
	f, err := c.fs.Open(c.fs.PathJoin(c.path, formatFile))
	if err != nil {
		return err
	}
	text, err := io.ReadAll(io.LimitReader(f, 64))
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	var version int
	if _, err := fmt.Sscanf(string(text), formatText, &version); err != nil || version < 1 {
		return fmt.Errorf("not a perkv directory, or %w: its %s file says %q",
			errs.ErrCorrupt, formatFile, strings.TrimSpace(string(text)))
	}
	if version > FormatVersion {
		return fmt.Errorf("%w: the directory has format version %d and this perkv reads up to version %d; upgrade perkv",
			errors.ErrUnsupported, version, FormatVersion)
	}
	return nil
}

// syncLogs makes durable what a killed writer may have left unsynced, which a
// reader is about to show. Media that cannot sync hold nothing unsynced.
func (c *claim) syncLogs() {
	names, _ := c.fs.List(c.path)
	for _, name := range names {
		if !strings.HasSuffix(name, logSuffix) {
			continue
		}
		if f, err := c.fs.Open(c.fs.PathJoin(c.path, name)); err == nil {
			_ = errors.Join(f.Sync(), f.Close())
		}
	}
}

// seal marks the database as created.
func (c *claim) seal() error {
	if err := c.fs.Rename(c.fs.PathJoin(c.path, draftFile), c.fs.PathJoin(c.path, formatFile)); err != nil {
		return err
	}
	return syncDir(c.fs, c.path)
}

// makeDir creates a directory and its parents so that they survive a power cut.
func makeDir(fsys vfs.FS, path string) error {
	parent := fsys.PathDir(fsys.PathJoin(path))
	if _, err := fsys.Stat(parent); errors.Is(err, fs.ErrNotExist) && parent != path {
		if err := makeDir(fsys, parent); err != nil {
			return err
		}
	}
	if err := fsys.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return syncDir(fsys, parent)
}

func syncDir(fsys vfs.FS, path string) error {
	dir, err := fsys.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// lockFile is what lockByFile leaves in the directory.
const lockFile = "LOCK"

// lockByFile is Pebble's own lock, which is always exclusive.
func lockByFile(fsys vfs.FS, path string) (io.Closer, error) {
	lock, err := fsys.Lock(fsys.PathJoin(path, lockFile))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errs.ErrInUse, err)
	}
	return lock, nil
}
