package monitor

import (
	"strings"
	"testing"
	"time"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/metrics"
)

func latencyOf(n int, d time.Duration) metrics.Latency {
	var h metrics.Histogram
	for range n {
		h.Observe(d)
	}
	return h.Read()
}

func TestEachTroubleMarksItsOwnCard(t *testing.T) {
	busy := metrics.Snapshot{
		Store: metrics.Store{
			Commits: [metrics.Modes]int64{1000}, Conflicts: 50, Waiting: 3, LockWaits: latencyOf(100, time.Millisecond),
			RowsRead: 1000, VersionsSkipped: 2000,
		},
		GC:   metrics.GC{Lag: time.Minute},
		Disk: metrics.Disk{Writes: latencyOf(100, 5*time.Millisecond)},
	}
	for want, change := range map[string]func(*metrics.Snapshot){
		"":                            func(*metrics.Snapshot) {},
		"Locks: waiting now":          func(m *metrics.Snapshot) { m.Store.LockWaits = metrics.Latency{} },
		"Locks: wait, p99":            func(m *metrics.Snapshot) { m.Store.LockWaits = latencyOf(5, time.Second) },
		"Locks: conflicts a second":   func(m *metrics.Snapshot) { m.Store.Blocked = 500 },
		"Locks: deadlocks":            func(m *metrics.Snapshot) { m.Store.Deadlocks = 1 },
		"Garbage collection: lag":     func(m *metrics.Snapshot) { m.GC.Lag = time.Hour },
		"Garbage collection: skipped": func(m *metrics.Snapshot) { m.Store.RowsRead = 10 },
		"Disk: synced write":          func(m *metrics.Snapshot) { m.Disk.Pending = time.Second },
		"Disk: synced write, p99":     func(m *metrics.Snapshot) { m.Disk.Writes = latencyOf(5, time.Second) },
		"Disk: writers stalled":       func(m *metrics.Snapshot) { m.Disk.StallTime = time.Millisecond },
		"Disk: writes refused":        func(m *metrics.Snapshot) { m.Disk.Refused = 1 },
	} {
		now := sample{time.Unix(10, 0), busy}
		change(&now.Snapshot)
		recent := between(&sample{at: time.Unix(0, 0)}, &now)
		var got []string
		for _, c := range diagnose(&backend.Status{Metrics: now.Snapshot}, &recent) {
			for _, s := range c.Signs {
				if s.Troubled {
					got = append(got, c.Name+": "+s.Name)
				}
			}
		}
		if len(got) != min(len(want), 1) || !strings.HasPrefix(strings.Join(got, ""), want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestHistoryHasRatesAndIsBounded(t *testing.T) {
	var h history
	var s sample
	for range 2 * chartedSamples {
		s.at = s.at.Add(2 * time.Second)
		s.Store.Reads += 100
		s.Store.Commits[metrics.Async] += 10
		s.Store.Latency[metrics.Scan] = s.Store.Latency[metrics.Scan].Add(latencyOf(1, time.Millisecond))
		h.add(s)
	}
	points, recent := h.read(&s)
	if p := points[0]; len(points) != chartedSamples || p.Reads != 50 || p.Commits != 5 || p.Read.Round(time.Millisecond) != time.Millisecond || p.Write != 0 {
		t.Errorf("%d points, from %+v", len(points), p)
	}
	if recent.reads != 100*(recentSamples-1) {
		t.Errorf("%d recent reads", recent.reads)
	}
}
