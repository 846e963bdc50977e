package monitor

import (
	"time"

	"github.com/perkv/perkv/internal/backend"
)

// A card is the signs of one kind of trouble.
type card struct {
	Name  string
	Signs []sign
}

// A sign is a figure, and whether it is beyond what a healthy node shows.
type sign struct {
	Name  string
	Value float64
	// Unit is "ns", "bytes", "share", nothing for a count, or "unknown" if there is no figure.
	Unit     string
	Troubled bool
}

func duration(name string, d, limit time.Duration) sign {
	return sign{name, float64(d), "ns", d > limit}
}

// diagnose applies the limits that docs/monitoring.md gives.
func diagnose(s *backend.Status, i *interval) []card {
	now := &s.Metrics
	skipped := float64(i.skipped) / float64(max(i.rows, 1))
	hits := sign{Name: "reads from memory", Unit: "unknown"}
	if i.reads > 0 {
		hits.Value, hits.Unit = max(1-float64(i.diskReads)/float64(i.reads), 0), "share"
	}
	return []card{
		{"Locks", []sign{
			// A few wait at any moment on a busy node, but they also get through.
			{"waiting now", float64(now.Store.Waiting), "", now.Store.Waiting > i.wait.Count},
			duration("wait, p99", p99(i.wait), 500*time.Millisecond),
			{"conflicts a second", i.rate(i.conflicts), "", i.conflicts > 10+i.commits/4},
			{"deadlocks", float64(i.deadlocks), "", i.deadlocks > 0},
		}},
		{"Garbage collection", []sign{
			duration("lag", now.GC.Lag, 5*time.Minute),
			duration("held back by", now.GC.Held, 5*time.Minute),
			{"skipped per row", skipped, "", skipped > 10},
			{"retention", float64(s.Retention), "ns", false},
		}},
		{"Disk", []sign{
			duration("synced write, p99", max(p99(i.disk), now.Disk.Pending), 100*time.Millisecond),
			duration("writers stalled", i.stalled, 0),
			{"writes refused", float64(i.refused), "", i.refused > 0},
			{"data", float64(s.DiskBytes), "bytes", false},
		}},
		{"Memory", []sign{
			hits,
			{"rows read a second", i.rate(i.rows), "", false},
			{"hot keys", float64(s.Memory.Points), "bytes", false},
			{"hot ranges", float64(s.Memory.Pages), "bytes", false},
		}},
	}
}
