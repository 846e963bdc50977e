package gc

import (
	"context"
	"time"
)

// A pacer keeps collection to a share of the time while others are writing. The
// share grows as collection falls behind, so that the disk cannot grow forever.
type pacer struct {
	// behind is how long the oldest garbage has been collectable.
	behind time.Duration
	// sawWrites is when a step last ran beside other writes.
	sawWrites time.Time
}

const (
	baseShare    = 0.1
	hurriedShare = 0.2
	// flatOutBehind is how far behind collection takes all the time it can.
	flatOutBehind = 10 * time.Minute
	// busyFor is how long the store counts as busy after a write.
	busyFor = 20 * time.Millisecond
)

// rest returns how long to pause after a step.
func (p *pacer) rest(worked time.Duration, sawWrites, hurried bool) time.Duration {
	if sawWrites {
		p.sawWrites = time.Now()
	} else if time.Since(p.sawWrites) > busyFor {
		return 0
	}
	share := baseShare
	if hurried {
		share = hurriedShare
	}
	share = min(share+max(p.behind.Seconds(), 0)/flatOutBehind.Seconds(), 1)
	return time.Duration(float64(worked) * (1/share - 1))
}

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
