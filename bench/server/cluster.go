//go:build linux

package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A cluster is the processes of one system.
type cluster struct {
	nodes []*exec.Cmd
	// addrs are those for clients.
	addrs []string
	logs  []string
}

// freeAddrs returns addresses on loopback that were free just now.
func freeAddrs(n int) ([]string, error) {
	addrs := make([]string, n)
	for i := range addrs {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		addrs[i] = l.Addr().String()
	}
	return addrs, nil
}

// start runs a node, whose output goes to a file beside its directory.
func (c *cluster) start(node *exec.Cmd, dir string) error {
	log, err := os.Create(dir + ".log")
	if err != nil {
		return err
	}
	defer log.Close()
	node.Stdout, node.Stderr, node.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := node.Start(); err != nil {
		return err
	}
	c.nodes, c.logs = append(c.nodes, node), append(c.logs, log.Name())
	return nil
}

// await calls ready until it succeeds. If it never does, the error has the nodes' output.
func (c *cluster) await(ready func() error) error {
	start, err := time.Now(), ready()
	for ; err != nil && time.Since(start) < 2*time.Minute; err = ready() {
		time.Sleep(50 * time.Millisecond)
	}
	for i := 0; err != nil && i < len(c.logs); i++ {
		output, unread := os.ReadFile(c.logs[i])
		err = errors.Join(err, fmt.Errorf("node %d printed: %s", i+1, output), unread)
	}
	return err
}

func (c *cluster) stop() {
	for _, node := range c.nodes {
		_ = node.Process.Kill() // its data is about to go
		_ = node.Wait()
	}
}

// cpuTime returns how much a process has used, or zero once it is gone.
func cpuTime(pid int) time.Duration {
	const processClock = 2 // as clock_getcpuclockid(3) makes it
	var t unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|processClock), &t)
	return time.Duration(t.Nano())
}

func (c *cluster) cpu() (total time.Duration) {
	for _, node := range c.nodes {
		total += cpuTime(node.Process.Pid)
	}
	return total
}

// settle waits for the work that a turn has left, such as a compaction, so that
// the next does not pay for it.
func (c *cluster) settle() {
	const step, idle, most = 30 * time.Millisecond, 6 * time.Millisecond, 5 * time.Second
	for start := time.Now(); time.Since(start) < most; {
		before := c.cpu()
		if time.Sleep(step); c.cpu()-before < idle {
			return
		}
	}
}
