package monitor

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/perkv/perkv/internal/metrics"
)

const (
	sampleInterval = time.Second
	// chartedSamples is how far back the charts go, and recentSamples the diagnosis.
	chartedSamples = 300
	recentSamples  = 10
)

// A history is kept on the server, so that whoever opens the dashboard because
// of some trouble sees how it began.
type history struct {
	mu     sync.Mutex
	recent []sample
	points []point
}

type sample struct {
	at time.Time
	metrics.Snapshot
}

// A point is one step of the charts: rates a second, and 99th percentiles in
// nanoseconds, which are left out if there was nothing to time.
type point struct {
	UnixMilli                 int64
	Reads, Commits, Conflicts float64
	Read, Write, Wait, Disk   time.Duration `json:",omitempty"`
}

// Run samples the node until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	for tick := time.Tick(sampleInterval); ; {
		m.history.add(sample{time.Now(), m.source.Node.Metrics()})
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

func (h *history) add(s sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if n := len(h.recent); n > 0 {
		i := between(&h.recent[n-1], &s)
		h.points = appendUpTo(h.points, chartedSamples, point{
			s.at.UnixMilli(), i.rate(i.reads), i.rate(i.commits), i.rate(i.conflicts),
			p99(i.read), p99(i.write), p99(i.wait), p99(i.disk),
		})
	}
	h.recent = appendUpTo(h.recent, recentSamples, s)
}

func appendUpTo[T any](list []T, most int, v T) []T {
	return append(list[max(len(list)+1-most, 0):], v)
}

// read returns the points, and what has happened from the oldest recent sample to now.
func (h *history) read(now *sample) ([]point, interval) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.recent) == 0 {
		return nil, between(now, now)
	}
	return slices.Clone(h.points), between(&h.recent[0], now)
}

// An interval is what happened between two samples.
type interval struct {
	length, stalled                        time.Duration
	reads, diskReads, rows, skipped        int64
	commits, conflicts, deadlocks, refused int64
	read, write, wait, disk                metrics.Latency
}

func between(a, b *sample) interval {
	from, to := &a.Store, &b.Store
	i := interval{
		length: b.at.Sub(a.at), stalled: b.Disk.StallTime - a.Disk.StallTime, refused: b.Disk.Refused - a.Disk.Refused,
		reads: to.Reads - from.Reads, diskReads: to.DiskReads - from.DiskReads,
		rows: to.RowsRead - from.RowsRead, skipped: to.VersionsSkipped - from.VersionsSkipped,
		conflicts: to.Conflicts + to.Blocked - from.Conflicts - from.Blocked, deadlocks: to.Deadlocks - from.Deadlocks,
		wait: to.LockWaits.Sub(from.LockWaits), disk: b.Disk.Writes.Sub(a.Disk.Writes),
	}
	for mode := range metrics.Modes {
		i.commits += to.Commits[mode] - from.Commits[mode]
	}
	latency := func(commands ...metrics.Command) (sum metrics.Latency) {
		for _, c := range commands {
			sum = sum.Add(to.Latency[c].Sub(from.Latency[c]))
		}
		return sum
	}
	i.read, i.write = latency(metrics.Get, metrics.BatchGet, metrics.Scan), latency(metrics.Prewrite, metrics.Commit)
	return i
}

func (i *interval) rate(n int64) float64 {
	return float64(n) / max(i.length, time.Millisecond).Seconds()
}

func p99(l metrics.Latency) time.Duration { return l.Quantile(0.99) }
