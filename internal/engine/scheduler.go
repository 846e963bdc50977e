package engine

import (
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// retryPause is how long compactions rest after one has failed.
const retryPause = time.Second

// A scheduler is Pebble's own, with two differences. It pauses after a failed
// compaction, which Pebble would retry at once and forever. And it does not poll
// from a goroutine, which a failed Open would leave running: it acts when a
// flush or a compaction ends.
type scheduler struct {
	*pebble.ConcurrencyLimitScheduler
	backlog *backlog
}

func newScheduler(b *backlog) scheduler {
	return scheduler{pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest(), b}
}

func (s scheduler) Register(goroutines int, db pebble.DBForCompaction) {
	s.ConcurrencyLimitScheduler.Register(goroutines, scheduledDB{db, s})
}

func (s scheduler) TrySchedule() (bool, pebble.CompactionGrantHandle) {
	granted, _ := s.ConcurrencyLimitScheduler.TrySchedule()
	return granted, s
}

// Done frees a compaction's slot, which is harmless once Pebble is closed.
func (s scheduler) Done() {
	if s.backlog.lastFailed.Load() {
		time.AfterFunc(retryPause, s.ConcurrencyLimitScheduler.Done)
	} else {
		s.ConcurrencyLimitScheduler.Done()
	}
}

// A scheduledDB makes compactions that had to wait report to the scheduler too.
type scheduledDB struct {
	pebble.DBForCompaction
	scheduler scheduler
}

func (db scheduledDB) Schedule(pebble.CompactionGrantHandle) bool {
	return db.DBForCompaction.Schedule(db.scheduler)
}
