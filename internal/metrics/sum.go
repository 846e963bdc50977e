package metrics

import "slices"

// Add adds another node's measurements. Of a lag or a wait, the worse is kept.
func (s *Snapshot) Add(o *Snapshot) {
	s.Store.add(&o.Store)
	s.GC = GC{max(s.GC.Lag, o.GC.Lag), max(s.GC.Held, o.GC.Held)}
	s.Disk.Writes = s.Disk.Writes.Add(o.Disk.Writes)
	s.Disk.Pending = max(s.Disk.Pending, o.Disk.Pending)
	s.Disk.Stalls += o.Disk.Stalls
	s.Disk.Refused += o.Disk.Refused
	s.Disk.StallTime += o.Disk.StallTime
}

func (s *Store) add(o *Store) {
	for c := range Commands {
		s.Calls[c] += o.Calls[c]
		s.Latency[c] = s.Latency[c].Add(o.Latency[c])
	}
	for m := range Modes {
		s.Commits[m] += o.Commits[m]
	}
	s.Conflicts += o.Conflicts
	s.Blocked += o.Blocked
	s.Deadlocks += o.Deadlocks
	s.Waiting += o.Waiting
	s.LockWaits = s.LockWaits.Add(o.LockWaits)
	s.Reads += o.Reads
	s.DiskReads += o.DiskReads
	s.RowsRead += o.RowsRead
	s.VersionsSkipped += o.VersionsSkipped
	s.Contended = worst(slices.Concat(s.Contended, o.Contended)) // a key whose leader has moved is in both
}
