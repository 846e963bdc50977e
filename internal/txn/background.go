package txn

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/perkv/perkv/internal/errs"
)

// lingerTime is how long a caller whose context has ended may still be kept, by
// each step that finishes what it began. Whatever that leaves, others resolve.
const lingerTime = 3 * time.Second

// Linger returns a context that ends a few seconds after ctx does.
func Linger(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Done() == nil {
		return ctx, func() {}
	}
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unwatch := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(lingerTime):
			cancel()
		case <-lingering.Done():
		}
	})
	return lingering, func() {
		unwatch()
		cancel()
	}
}

// detach returns a context for finishing what a transaction has begun.
func (c *Client) detach(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.local != nil {
		return context.WithoutCancel(ctx), func() {} // nobody else would finish it
	}
	return Linger(ctx)
}

// tasks is a set of work under way. Unlike a WaitGroup, it can be waited for
// while more is added.
type tasks struct {
	mu      sync.Mutex
	running map[chan struct{}]struct{}
	closed  bool
}

// add fails once the set is closed.
func (s *tasks) add() (done func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errs.ErrClosed
	}
	if s.running == nil {
		s.running = map[chan struct{}]struct{}{}
	}
	task := make(chan struct{})
	s.running[task] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.running, task)
		close(task)
	}, nil
}

// wait returns once all that was added before the call is done.
func (s *tasks) wait() {
	s.mu.Lock()
	running := slices.Collect(maps.Keys(s.running))
	s.mu.Unlock()
	for _, task := range running {
		<-task
	}
}

func (s *tasks) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.wait()
}

// Wait returns once the secondaries of all commits so far are committed.
func (c *Client) Wait() { c.secondaries.wait() }

// Close refuses new commits over the wire, finishes those under way, and stops
// all heartbeats. It must be called at most once.
func (c *Client) Close() {
	c.commits.close()
	c.secondaries.close()
	close(c.closed)
}

// Abandon comes after Close, and gives back what open transactions hold. One
// that is in the middle of a call leaves its locks to run out.
func (c *Client) Abandon() {
	var releasing sync.WaitGroup
	for holder := range c.holders.Range {
		if h, _ := holder.(*holdings); h.mu.TryLock() {
			releasing.Go(func() {
				defer h.mu.Unlock()
				_ = h.releaseLocked() // or they run out
			})
		}
	}
	releasing.Wait()
}

func (c *Client) checkOpen() error {
	select {
	case <-c.closed:
		return errs.ErrClosed
	default:
		return nil
	}
}
