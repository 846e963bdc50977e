//go:build unix

package target

import (
	"os"
	"syscall"
)

const canPause = true

func pause(p *os.Process, paused bool) {
	signal := syscall.SIGCONT
	if paused {
		signal = syscall.SIGSTOP
	}
	_ = p.Signal(signal) // it may have ended
}
