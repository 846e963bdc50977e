package engine

import (
	"sync/atomic"

	"github.com/perkv/perkv/internal/metrics"
)

// A meter holds the engine's instruments.
type meter struct {
	writes metrics.Histogram
	// writing runs during a synced write, and stalled while writers wait for flushes or compactions.
	writing, stalled metrics.Stopwatch
	refused          atomic.Int64
}

// Metrics returns the engine's measurements, even while the disk hangs.
func (e *Engine) Metrics() metrics.Disk {
	d := metrics.Disk{Writes: e.meter.writes.Read(), Refused: e.meter.refused.Load()}
	_, _, d.Pending = e.meter.writing.Read()
	d.Stalls, d.StallTime, _ = e.meter.stalled.Read()
	return d
}
