package gc

import (
	"context"
	"time"
)

// A pacer keeps collection to a share of the time while others are writing. The
// share grows as collection falls behind, so that the disk cannot grow forever.
type pacer struct {
	// behind is how long the oldest garbage had been collectable when the round began.
	behind time.Duration
	began  time.Time
	// sawWrites is when a step last ran beside other writes.
	sawWrites time.Time
}

const (
	baseShare    = 0.1
	hurriedShare = 0.2
	// flatOutBehind is how far behind collection takes all the time it can.
	flatOutBehind = 10 * time.Minute
	// A round that drags on takes all the time that it can after this long, or
	// each would leave the next more garbage than it found.
	flatOutAfter        = time.Minute
	hurriedFlatOutAfter = 10 * time.Second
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
	share, flatOut := baseShare, flatOutAfter
	if hurried {
		share, flatOut = hurriedShare, hurriedFlatOutAfter
	}
	share = min(share+max(p.behind.Seconds(), 0)/flatOutBehind.Seconds()+time.Since(p.began).Seconds()/flatOut.Seconds(), 1)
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
