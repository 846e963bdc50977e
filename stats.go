package perkv

import (
	"context"
	"time"
)

// Stats is a look at the inside of a DB. Counts are since it was opened, or its
// server started.
type Stats struct {
	// DiskBytes is about what the directory takes.
	DiskBytes int64
	// HotKeyBytes and HotRangeBytes are what the in-memory engine holds for
	// point reads and for scans.
	HotKeyBytes, HotRangeBytes int64

	Retention time.Duration
	// SafePoint is the timestamp below which history may have been collected.
	SafePoint Timestamp
	// GCVisited and GCRemoved count versions.
	GCVisited, GCRemoved int64
	// GCCompacting says that collection is rewriting files to free their space.
	GCCompacting bool
}

// Stats returns the DB's figures at this moment. They are zero if the DB is
// closed, or its server does not answer; [DB.Status] says why.
func (db *DB) Stats() Stats {
	status, _ := db.Status(context.Background())
	return status.Stats
}

// Status says where a DB's data is, and how it is doing.
type Status struct {
	// Nodes are the addresses of the servers. A directory has none.
	Nodes   []string
	Regions int
	// MinReplicas is the fewest live copies that any of the data has.
	MinReplicas int
	Stats
}

// Status asks a DB, or its server, how it is.
func (db *DB) Status(ctx context.Context) (Status, error) {
	s, err := db.backend.Status(ctx)
	if err != nil {
		return Status{}, err
	}
	return Status{s.Nodes, s.Regions, s.MinReplicas, Stats{
		DiskBytes: s.DiskBytes, HotKeyBytes: s.Memory.Points, HotRangeBytes: s.Memory.Pages,
		Retention: s.Retention, SafePoint: Timestamp(s.SafePoint),
		GCVisited: s.GC.Visited, GCRemoved: s.GC.Removed, GCCompacting: s.GC.Compacting,
	}}, nil
}
