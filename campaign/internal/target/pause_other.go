//go:build !unix

package target

import "os"

const canPause = false

func pause(*os.Process, bool) {}
