// Package metrics has a node's measurements, and the instruments that take them.
//
// It is the one source of the library's statistics, the server's Prometheus
// page and the dashboard, and depends on none of them. Reading an instrument
// never waits for the work that it measures.
package metrics

import "time"

// A Command is a kind of request to the store.
type Command uint8

// The commands. Those that only read come first.
const (
	Get Command = iota
	BatchGet
	Scan
	ScanLocks
	Lock
	Unlock
	Prewrite
	Commit
	Rollback
	Cleanup
	CheckStatus
	CheckSecondaries
	Heartbeat
	Resolve
	// Commands is how many there are.
	Commands
)

func (c Command) String() string {
	return [Commands]string{"get", "batch_get", "scan", "scan_locks", "lock", "unlock", "prewrite", "commit", "rollback",
		"cleanup", "check_status", "check_secondaries", "heartbeat", "resolve"}[c]
}

// A Mode is a way to commit.
type Mode uint8

// The modes.
const (
	OnePhase Mode = iota
	Async
	TwoPhase
	// Modes is how many there are.
	Modes
)

func (m Mode) String() string { return [Modes]string{"one_phase", "async", "two_phase"}[m] }

// A Snapshot is one node's measurements since it was opened. The fields of its
// parts are as in perkv.Stats.
type Snapshot struct {
	Store Store
	GC    GC
	Disk  Disk
}

// Store is what the store measures.
type Store struct {
	Calls   [Commands]int64
	Latency [Commands]Latency
	Commits [Modes]int64

	Conflicts, Blocked, Deadlocks, Waiting int64
	LockWaits                              Latency
	Contended                              []ContendedKey

	Reads, DiskReads, RowsRead, VersionsSkipped int64
}

// GC is how far collection is behind, and how much of that is because of holds.
type GC struct{ Lag, Held time.Duration }

// Disk is what the engine measures.
type Disk struct {
	Writes          Latency
	Pending         time.Duration
	Stalls, Refused int64
	StallTime       time.Duration
}
