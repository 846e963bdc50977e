package shell

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
	"github.com/perkv/perkv/internal/waithook"
)

// A job is a statement that may wait for locks. It is a coroutine, which the
// wait hook suspends. A wait ends within the call that frees the lock, so between
// statements each job is plainly either queued or ready.
type job struct {
	source string
	txn    *txn

	suspend func(waithook.Wait) bool
	resume  func() (waithook.Wait, bool)
	wait    waithook.Wait // the latest

	// These are set once it has finished.
	result string
	err    error
}

// jobContext returns a context for a transaction whose calls run in jobs.
func (s *shell) jobContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithCancel(waithook.With(ctx, func(w waithook.Wait) {
		if w.Queued() { // a deadlock's victim has its answer already
			s.running.suspend(w)
		}
	}))
}

func (s *shell) start(t *txn, source string, work func() (string, error)) error {
	j := &job{source: source, txn: t}
	// A job is always resumed until it returns, so it needs no stopping.
	j.resume, _ = iter.Pull(func(suspend func(waithook.Wait) bool) {
		j.suspend = suspend
		j.result, j.err = work()
	})
	return s.advance(j)
}

// advance runs a job until it waits or finishes, and says which.
func (s *shell) advance(j *job) error {
	if s.step(j) {
		return s.report(j)
	}
	s.waiting = append(s.waiting, j)
	holders := make([]string, len(j.wait.Holders))
	for i, ts := range j.wait.Holders {
		holders[i] = s.name(perkv.Timestamp(ts))
	}
	s.printf("waiting for %s on %s", strings.Join(holders, ", "), text.Word(j.wait.Key))
	return nil
}

func (s *shell) step(j *job) (finished bool) {
	s.waiting = slices.DeleteFunc(s.waiting, func(other *job) bool { return other == j })
	s.running = j
	var waits bool
	j.wait, waits = j.resume()
	return !waits
}

// resumeReady runs the jobs whose waits have ended, and any that those set free.
func (s *shell) resumeReady() error {
	var failures error
	for failures == nil || s.Interactive {
		i := slices.IndexFunc(s.waiting, func(j *job) bool { return !j.wait.Queued() })
		if i < 0 {
			break
		}
		s.printf("resumed %s", s.waiting[i].source)
		failures = errors.Join(failures, s.advance(s.waiting[i]))
	}
	return failures
}

// waitingIn returns the job that a transaction waits in, or nil.
func (s *shell) waitingIn(t *txn) *job {
	if i := slices.IndexFunc(s.waiting, func(j *job) bool { return j.txn == t }); i >= 0 {
		return s.waiting[i]
	}
	return nil
}

// abandon ends a waiting job. Its transaction can then only be rolled back.
func (s *shell) abandon(j *job) {
	for j.txn.cancel(); !s.step(j); { //nolint:revive // the condition does the work
	}
}

// abandonWaiting comes before the last rollbacks, which would otherwise let
// statements take effect after the input has ended.
func (s *shell) abandonWaiting() error {
	jobs := slices.Clone(s.waiting)
	for _, j := range jobs {
		s.abandon(j)
		fmt.Fprintf(s.Err, "gave up on %s, which was still waiting\n", j.source)
	}
	if len(jobs) > 0 && !s.Interactive {
		return errors.New("the script ended during a wait: commit or roll back the lock's holder first")
	}
	return nil
}
