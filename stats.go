package perkv

import (
	"context"
	"time"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/metrics"
)

// Stats is a look at the inside of a DB. Counts are since it was opened, or its
// servers started, and then cover all nodes and clients. docs/monitoring.md says
// how to read them.
type Stats struct {
	// Commands has the requests that transactions have made of the store, by name:
	// "get", "scan", "lock", "commit" and so on.
	Commands map[string]CommandStats
	// OnePhaseCommits, AsyncCommits and TwoPhaseCommits count transactions that wrote.
	OnePhaseCommits, AsyncCommits, TwoPhaseCommits int64

	// Conflicts counts requests refused because another transaction wrote first,
	// and Blocked those turned away by its lock.
	Conflicts, Blocked int64
	// LockWaits has the waits for locks that have ended. Waiting is how many have not.
	LockWaits Latency
	Waiting   int64
	Deadlocks int64
	// Contended has up to ten keys with the most conflicts and waits in the last 30
	// to 60 seconds, worst first.
	Contended []ContendedKey

	// Reads counts gets, batch gets and pages of scans, and DiskReads those that
	// the in-memory engine could not answer alone.
	Reads, DiskReads int64
	// RowsRead counts the keys looked up and the rows scanned, and VersionsSkipped
	// the old, deleted and too new records that were in their way.
	RowsRead, VersionsSkipped int64
	// HotKeyBytes and HotRangeBytes are what the in-memory engine holds for
	// point reads and for scans.
	HotKeyBytes, HotRangeBytes int64

	Retention time.Duration
	// SafePoint is the timestamp below which history may have been collected.
	SafePoint Timestamp
	// GCLag is how long the oldest write has been due for collection, and GCHeld how
	// much of that is the doing of an open transaction or a hold.
	GCLag, GCHeld time.Duration
	// GCVisited and GCRemoved count versions.
	GCVisited, GCRemoved int64
	// GCCompacting says that collection is rewriting files to free their space.
	GCCompacting bool

	// DiskBytes is about what the directory takes.
	DiskBytes int64
	// DiskWrites has the synced writes, each of which carries a group of commits.
	// DiskWritePending is how long the one under way has taken so far.
	DiskWrites       Latency
	DiskWritePending time.Duration
	// WriteStalls counts the times that writers had to wait for flushes or
	// compactions. It and WriteStallTime include a stall under way.
	WriteStalls    int64
	WriteStallTime time.Duration
	// WritesRefused counts writes turned away by a full disk or failing compactions.
	WritesRefused int64
}

// MemoryHitRate returns the share of reads that memory answered, or zero before any.
func (s Stats) MemoryHitRate() float64 {
	return float64(s.Reads-s.DiskReads) / float64(max(s.Reads, 1))
}

// SkippedPerRow returns the versions skipped for each row read.
func (s Stats) SkippedPerRow() float64 {
	return float64(s.VersionsSkipped) / float64(max(s.RowsRead, 1))
}

// CommandStats is about one kind of request.
type CommandStats struct {
	Calls int64
	// Latency is the time spent in the store, with any wait for a lock or the disk.
	// In a directory, it has a random one in 64 of the gets, batch gets and scans.
	Latency Latency
}

// A ContendedKey is a key that transactions have got in each other's way on.
// Among very many such keys its counts may be too low, but never too high.
type ContendedKey struct {
	Key []byte
	// Conflicts includes the requests that were blocked.
	Conflicts, Waits int64
}

// A Latency is a histogram of durations.
type Latency struct {
	Count int64
	Sum   time.Duration
	// Buckets[i] counts those up to 256<<i nanoseconds that no earlier bucket has.
	// The last has all the rest.
	Buckets [metrics.Buckets]int64
}

// Sub returns what has been added since an earlier reading.
func (l Latency) Sub(earlier Latency) Latency {
	return Latency(metrics.Latency(l).Sub(metrics.Latency(earlier)))
}

// Quantile estimates, within a factor of two, the duration that a fraction q of
// all do not exceed. It is zero if there are none.
func (l Latency) Quantile(q float64) time.Duration { return metrics.Latency(l).Quantile(q) }

// Stats returns the DB's figures at this moment. They are zero if the DB is
// closed, or its server does not answer; [DB.Status] says why.
func (db *DB) Stats() Stats {
	status, _ := db.Status(context.Background())
	return status.Stats
}

// Status says where a DB's data is, and how it is doing.
type Status struct {
	// Nodes are the servers. A directory has none.
	Nodes   []Node
	Regions int
	// MinReplicas is the fewest live, caught-up copies that any of the data has. It
	// is zero if some of it has no leader.
	MinReplicas int
	Stats
}

// Status asks a DB, or its server, how it is.
func (db *DB) Status(ctx context.Context) (Status, error) {
	s, err := db.backend.Status(ctx)
	if err != nil {
		return Status{}, err
	}
	status := Status{nil, s.Regions, s.MinReplicas, statsOf(&s)}
	for _, n := range s.Nodes {
		status.Nodes = append(status.Nodes, Node(n))
	}
	return status, nil
}

func statsOf(s *backend.Status) Stats {
	store, gc, disk := &s.Metrics.Store, &s.Metrics.GC, &s.Metrics.Disk
	stats := Stats{
		Commands:        map[string]CommandStats{},
		OnePhaseCommits: store.Commits[metrics.OnePhase], AsyncCommits: store.Commits[metrics.Async],
		TwoPhaseCommits: store.Commits[metrics.TwoPhase],

		Conflicts: store.Conflicts, Blocked: store.Blocked,
		LockWaits: Latency(store.LockWaits), Waiting: store.Waiting, Deadlocks: store.Deadlocks,

		Reads: store.Reads, DiskReads: store.DiskReads, RowsRead: store.RowsRead, VersionsSkipped: store.VersionsSkipped,
		HotKeyBytes: s.Memory.Points, HotRangeBytes: s.Memory.Pages,

		Retention: s.Retention, SafePoint: Timestamp(s.SafePoint), GCLag: gc.Lag, GCHeld: gc.Held,
		GCVisited: s.GC.Visited, GCRemoved: s.GC.Removed, GCCompacting: s.GC.Compacting,

		DiskBytes: s.DiskBytes, DiskWrites: Latency(disk.Writes), DiskWritePending: disk.Pending,
		WriteStalls: disk.Stalls, WriteStallTime: disk.StallTime, WritesRefused: disk.Refused,
	}
	for c := range metrics.Commands {
		stats.Commands[c.String()] = CommandStats{store.Calls[c], Latency(store.Latency[c])}
	}
	for _, key := range store.Contended {
		stats.Contended = append(stats.Contended, ContendedKey(key))
	}
	return stats
}
