package perkv

import "time"

// Stats is a look at the inside of a DB. Counts are since it was opened.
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

// Stats returns the DB's figures at this moment.
func (db *DB) Stats() Stats {
	n := db.node
	memory := n.Store.Memory()
	s := Stats{
		HotKeyBytes: memory.Points, HotRangeBytes: memory.Pages,
		Retention: n.Holds.Retention(), SafePoint: Timestamp(n.Holds.SafePoint()),
	}
	s.DiskBytes, _ = n.Engine.DiskUsage() // zero once the DB is closed
	if n.GC != nil {
		gc := n.GC.Stats()
		s.GCVisited, s.GCRemoved, s.GCCompacting = gc.Visited, gc.Removed, gc.Compacting
	}
	return s
}
