package target

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/cluster"
)

func wasRemoved(err error) bool { return strings.Contains(err.Error(), cluster.ErrRemoved.Error()) }

// replace has a new node join, and starts to remove an old one, which may have died for
// good. Other faults go on meanwhile, but one replacement ends before the next begins.
func (t *Target) replace(ctx context.Context, dead bool) error {
	if err := t.Settle(ctx); err != nil {
		return err
	}
	t.leaving = t.anyMachine()
	if dead {
		if err := t.crash(t.leaving); err != nil {
			return err
		}
		t.leaving.lost = true
	}
	if err := t.add(ctx); err != nil {
		return err
	}
	return Insist(ctx, "begin a removal", func() error {
		if err := t.remove(ctx, 200*time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		return nil
	})
}

// remove returns nil once the leaving node is no longer listed.
func (t *Target) remove(ctx context.Context, wait time.Duration) error {
	s, err := t.status(ctx)
	i := slices.IndexFunc(s.Nodes, func(n perkv.Node) bool { return n.Address == t.leaving.proxy.address() })
	if err != nil || i < 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if err := t.DB().RemoveNode(ctx, s.Nodes[i].ID); err != nil {
		return fmt.Errorf("%w, with %+v", err, s.Nodes)
	}
	return nil
}

func (t *Target) finishRemoval(ctx context.Context) error {
	m := t.leaving
	if m == nil {
		return nil
	}
	err := Insist(ctx, "remove "+m.name, func() error { return t.remove(ctx, 10*time.Second) })
	if err == nil && m.life != nil {
		err = m.await() // it stops by itself
	}
	if err != nil {
		return err
	}
	t.leaving, t.machines = nil, slices.DeleteFunc(t.machines, func(other *machine) bool { return other == m })
	return m.retire()
}
