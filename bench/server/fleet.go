//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// A fleet is perkv's processes, which can be added, stopped and started again.
type fleet struct {
	*cluster
	binary, dir string
}

type status struct {
	Regions     int
	MinReplicas int `json:"min_replicas"`
	Nodes       []struct{ Replicas, Leaders int }
}

func newFleet(c *cluster, dir string, nodes int) (*fleet, error) {
	binary, err := buildPerkv(dir)
	f := &fleet{c, binary, dir}
	for i := 0; i < nodes && err == nil; i++ {
		if err = f.add(); err == nil && i == 0 {
			err = f.awaitReplicas(1)
		}
	}
	if err != nil {
		return nil, err
	}
	return f, f.awaitReplicas(nodes)
}

func (f *fleet) add() error {
	addrs, err := freeAddrs(1)
	if err != nil {
		return err
	}
	own := filepath.Join(f.dir, fmt.Sprint("perkv", len(f.nodes)))
	node := exec.Command(f.binary, "serve", "--dir", own, "--listen", addrs[0])
	if len(f.addrs) > 0 {
		node.Args = append(node.Args, "--join", strings.Join(f.addrs, ","))
	}
	f.addrs = append(f.addrs, addrs[0])
	return f.start(node, own)
}

// restart ends a node with a signal, and starts it again once meanwhile has returned.
func (f *fleet) restart(i int, signal syscall.Signal, meanwhile func()) error {
	old := f.nodes[i]
	if err := old.Process.Signal(signal); err != nil {
		return err
	}
	if err := old.Wait(); err != nil && signal != syscall.SIGKILL {
		return err
	}
	meanwhile()
	var again cluster
	if err := again.start(exec.Command(old.Path, old.Args[1:]...), strings.TrimSuffix(f.logs[i], ".log")); err != nil {
		return err
	}
	f.nodes[i] = again.nodes[0]
	return nil
}

func (f *fleet) command(args ...string) ([]byte, error) {
	output, err := exec.Command(f.binary, append(args, "--addr", strings.Join(f.addrs, ","))...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %s", err, failed.Stderr)
	}
	return output, err
}

func (f *fleet) awaitStatus(accept func(*status) bool) (s status, _ error) {
	err := f.await(func() error {
		s = status{}
		output, err := f.command("status", "--json")
		if err = errors.Join(err, json.Unmarshal(output, &s)); err == nil && !accept(&s) {
			err = fmt.Errorf("the status stays %+v", s)
		}
		return err
	})
	return s, err
}

func (f *fleet) awaitReplicas(want int) error {
	_, err := f.awaitStatus(func(s *status) bool { return s.MinReplicas >= min(want, 3) })
	return err
}

// awaitBalance waits until no move would make the nodes more even.
func (f *fleet) awaitBalance(nodes int) (status, error) {
	return f.awaitStatus(func(s *status) bool {
		even := len(s.Nodes) == nodes && s.MinReplicas == min(nodes, 3)
		for _, a := range s.Nodes {
			for _, b := range s.Nodes {
				even = even && a.Replicas-b.Replicas < 2 && a.Leaders-b.Leaders < 2+s.Regions/nodes/10
			}
		}
		return even
	})
}
