package target

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv/campaign/internal/client"
)

// A Seat is a place for a client. Faults replace the client, and workers use whichever is there.
type Seat struct {
	Kind client.Kind
	// child says that its clients are processes.
	child   bool
	current atomic.Pointer[occupant]
	// dawdling is as in [client.Style].
	dawdling atomic.Bool
}

type occupant struct {
	client.Client
	inUse  sync.RWMutex
	killed atomic.Bool
}

func (s *Seat) String() string {
	if s.child {
		return fmt.Sprint(s.Kind, " in a process")
	}
	return s.Kind.String()
}

// Run is safe for concurrent use.
func (s *Seat) Run(p *client.Plan) client.Result {
	if s.dawdling.Load() {
		p.Dawdle, p.Timeout = true, max(p.Timeout, 10*time.Second)
	}
	for {
		if o := s.current.Load(); o.inUse.TryRLock() {
			defer o.inUse.RUnlock()
			return o.Run(p)
		}
	}
}

func (s *Seat) seat(c client.Client) (former *occupant) { return s.current.Swap(&occupant{Client: c}) }

// connect gives a seat a new client, which knows nothing yet of leaders and regions.
func (t *Target) connect(ctx context.Context, s *Seat) (err error) {
	var c client.Client
	if spec := (client.Spec{Kind: s.Kind, Addrs: t.addresses()}); s.child {
		c, err = client.StartChild(spec, t.log)
	} else {
		c, err = spec.Open(ctx)
	}
	if err == nil {
		t.dismiss(s.seat(c))
	}
	return err
}

// dismiss closes a client once its transactions have returned.
func (t *Target) dismiss(o *occupant) {
	if o == nil {
		return
	}
	t.background.Go(func() {
		o.inUse.Lock() // for good
		err := o.Close()
		if child, ok := o.Client.(*client.Child); ok {
			err = errors.Join(err, child.Cmd.Wait())
		}
		if err != nil && !o.killed.Load() {
			t.fail(fmt.Errorf("close a client: %w", err))
		}
	})
}
