//go:build linux || darwin || freebsd || netbsd || openbsd

package engine

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/errs"
)

// lockDir locks the directory itself. Unlike Pebble's lock file, this writes
// nothing, cannot be deleted, lets readers share, and is not fooled by a second
// path to the same directory within one process.
func lockDir(fsys vfs.FS, path string, shared bool) (io.Closer, error) {
	if fsys != vfs.Default {
		return lockByFile(fsys, path)
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	how := syscall.LOCK_EX
	if shared {
		how = syscall.LOCK_SH
	}
	if err = syscall.Flock(int(dir.Fd()), how|syscall.LOCK_NB); err == nil {
		return dir, nil
	}
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = fmt.Errorf("%w by another process, or by another DB in this one", errs.ErrInUse)
	}
	return nil, errors.Join(err, dir.Close())
}
