//go:build !(linux || darwin || freebsd || netbsd || openbsd)

package engine

import (
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func lockDir(fsys vfs.FS, path string, _ bool) (io.Closer, error) { return lockByFile(fsys, path) }
