package txn

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/perkv/perkv/internal/errs"
)

// A PanicError is a panic in a transaction's closure.
type PanicError struct {
	Value any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic in transaction: %v", e.Value) }

// Run runs fn in a transaction, which it starts in t, and commits if fn returns
// nil. After a conflict or a deadlock it runs fn again, each time better
// protected, until it succeeds or the context ends.
func (c *Client) Run(ctx context.Context, t *Txn, opts Options, fn func() error) error {
	var next *rerun
	for wait := (backoff{}); ; {
		err := c.attempt(ctx, t, opts, next, fn)
		if t.w == nil {
			return err
		}
		if t.w.lost == nil {
			// A commit, even one in doubt, is ordered after all that it read. Nothing else is.
			if t.provisional && t.commitTS == 0 && !errors.Is(err, errs.ErrUndetermined) {
				if lost := c.local.Sync(); lost != nil {
					return notCommitted(lost)
				}
			}
			return err
		}
		if next = t.planRerun(); c.local == nil && next.attempt > 1 {
			// Locks were not enough, and the wire has nothing stronger.
			if err := wait.sleep(ctx); err != nil {
				return err
			}
		}
	}
}

func (c *Client) attempt(ctx context.Context, t *Txn, opts Options, plan *rerun, fn func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			if err = (&PanicError{v, debug.Stack()}); t.w != nil {
				t.w.lost = nil
			}
		}
		_ = t.Rollback() // what fn returned matters more
	}()
	if plan != nil {
		err = plan.begin(ctx, c, t, opts)
	} else {
		err = c.begin(ctx, t, opts, true)
	}
	if err != nil {
		return err
	}
	if err := fn(); err != nil {
		return err
	}
	return t.commit()
}
