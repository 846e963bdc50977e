package cluster

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/tso"
)

// An oracleSample is the last that a node has heard of the cluster's time.
//
// Asking the oracle about each timestamp in a request would double the cost of
// the request. But the oracle follows a clock, so for a short while a sample and
// the time since it arrived say where the oracle has got to at least.
type oracleSample struct {
	last atomic.Pointer[sample]
	// aging asks for a new sample, unless one is being fetched.
	aging chan struct{}
}

type sample struct {
	ts tso.Timestamp
	at time.Duration
}

// sampleTicks is how long a sample is carried forward. While the oracle runs at half
// speed, a timestamp can pass that is ahead of it by half of this.
const sampleTicks = 4

var callNow = call[struct{}, tso.Timestamp]("Now")

func (m *member) issue(ctx context.Context) (ts tso.Timestamp, _ error) {
	err := m.Placement(ctx, func(s *placement.State) (err error) {
		ts, err = s.Oracle.Next()
		return err
	})
	return ts, err
}

// now returns a new timestamp.
func (m *member) now(ctx context.Context) (ts tso.Timestamp, err error) {
	if m.placementLeader() == m.ID() {
		ts, err = m.issue(ctx)
	}
	if ts == 0 || err != nil {
		if ts, err = callNow.onPlacement(ctx, m, 10, struct{}{}); err != nil {
			return 0, err
		}
	}
	// An answer that was slow to come says less than the one before.
	at := m.clock()
	if old := m.oracle.last.Load(); old == nil || at-old.at > m.ticks(sampleTicks)/2 || ts > old.ts.Add(max(at-old.at, 0)) {
		m.oracle.last.Store(&sample{ts, at})
	}
	return ts, nil
}

func (m *member) Reached(ts tso.Timestamp) bool {
	if s := m.driver.state(); s != nil && ts <= s.Oracle.Last() {
		return true
	}
	s := m.oracle.last.Load()
	if s == nil {
		return false
	}
	age := m.clock() - s.at
	if age > m.ticks(sampleTicks) {
		return ts <= s.ts
	}
	if age > m.ticks(sampleTicks)/2 {
		select {
		case m.oracle.aging <- struct{}{}:
		default:
		}
	}
	return ts <= s.ts.Add(age)
}

func (m *member) refreshSamples() {
	for {
		select {
		case <-m.oracle.aging:
			_, _ = m.now(m.stopped) // or a request will ask for itself
		case <-m.stopped.Done():
			return
		}
	}
}
