package store_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/store"
)

var (
	errRejected = errors.New("rejected by the log")
	errLost     = fmt.Errorf("%w: lost by the log", errs.ErrUndetermined)
)

// A heldLog can keep proposals ordered but not durable for as long as a test likes.
type heldLog struct {
	store.Log
	t      *testing.T
	engine *engine.Engine

	mu      sync.Mutex
	holding bool
	held    []*store.Proposal
	refusal error
}

// withHeldLog runs a test in a bubble, once for each memory budget.
func withHeldLog(t *testing.T, test func(*testing.T, *fixture, *heldLog)) {
	for name, b := range map[string]budget{"roomy": roomy, "starved": starved} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := &heldLog{t: t}
				test(t, newFixture(t, b, func(e *engine.Engine, apply store.Apply) store.Log {
					l.Log, l.engine = store.NewLocalLog(e, apply), e
					return l
				}), l)
			})
		})
	}
}

func (l *heldLog) Submit(p *store.Proposal) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.refusal != nil:
		return l.refusal
	case l.holding:
		l.held = append(l.held, p)
		return nil
	}
	return l.Log.Submit(p)
}

func (l *heldLog) Close() {
	l.release()
	l.Log.Close()
}

func (l *heldLog) hold() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holding = true
}

// refuse makes Submit return err, or work again if that is nil.
func (l *heldLog) refuse(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refusal = err
}

// show lets the engine show the held writes, as it does while they are syncing.
func (l *heldLog) show() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.held {
		must(l.t, l.engine.Write(p.Mods))
	}
}

func (l *heldLog) release() {
	l.end(func(p *store.Proposal) { must(l.t, l.Log.Submit(p)) })
}

func (l *heldLog) fail(err error) {
	l.end(func(p *store.Proposal) { p.Done(err) })
}

func (l *heldLog) end(finish func(*store.Proposal)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.held {
		finish(p)
	}
	l.holding, l.held = false, nil
}

// A call is a request running in the background.
type call struct {
	done   chan struct{}
	answer string
	err    error
}

func launch(request func() (string, error)) *call {
	c := &call{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.answer, c.err = request()
	}()
	return c
}

// start returns once the request has finished or is waiting, but not for a latch.
func start(request func() (string, error)) *call {
	defer synctest.Wait()
	return launch(request)
}

func (c *call) finished() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (c *call) result() string {
	<-c.done
	return formatAnswer(c.answer, c.err)
}

func (c *call) failure() error {
	<-c.done
	return c.err
}
