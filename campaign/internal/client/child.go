package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"sync/atomic"

	"github.com/perkv/perkv/campaign/internal/history"
)

const childVariable = "PERKV_CAMPAIGN_CLIENT"

// A Child is a client in a process of its own. Whatever it is running when it
// dies has an unknown outcome.
type Child struct {
	Cmd   *exec.Cmd
	calls *rpc.Client
	gone  atomic.Bool
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

// StartChild runs this program again, which must call [ServeIfChild]. The caller waits for Cmd.
func StartChild(spec Spec, log io.Writer) (*Child, error) {
	self, errSelf := os.Executable()
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"=1"), log
	in, errIn := cmd.StdinPipe()
	out, errOut := cmd.StdoutPipe()
	if err := errors.Join(errSelf, errIn, errOut); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &Child{Cmd: cmd, calls: rpc.NewClient(pipes{out, in})}
	if err := c.calls.Call("Client.Open", spec, nil); err != nil {
		return nil, errors.Join(err, c.Close(), cmd.Wait())
	}
	return c, nil
}

// Run implements [Client].
func (c *Child) Run(p *Plan) (r Result) {
	if c.gone.Load() {
		return Result{Outcome: history.Failed, Err: "the client was gone"}
	}
	if c.calls.Call("Client.Run", p, &r) != nil {
		c.gone.Store(true)
		return Result{Outcome: history.Unknown, Err: "the client is gone"}
	}
	return r
}

// Close has the child finish what it is running, and exit.
func (c *Child) Close() error { return c.calls.Close() }

type childService struct{ client Client }

func (s *childService) Open(spec Spec, _ *struct{}) error {
	c, err := spec.Open(context.Background())
	if err == nil {
		s.client = c
	}
	return err
}

func (s *childService) Run(p *Plan, r *Result) error {
	*r = s.client.Run(p)
	return nil
}

// ServeIfChild does not return in a process that [StartChild] started.
func ServeIfChild() {
	if os.Getenv(childVariable) == "" {
		return
	}
	service := new(childService)
	err := rpc.RegisterName("Client", service)
	if err == nil {
		rpc.ServeConn(pipes{os.Stdin, os.Stdout})
	}
	if service.client != nil {
		err = service.client.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}
