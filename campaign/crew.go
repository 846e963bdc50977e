package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/campaign/internal/client"
	"github.com/perkv/perkv/campaign/internal/history"
	"github.com/perkv/perkv/campaign/internal/target"
	"github.com/perkv/perkv/campaign/internal/workload"
)

// A crew is the goroutines that run a round's transactions.
type crew struct {
	stop    atomic.Bool
	running sync.WaitGroup
}

func (c *crew) wait() error {
	done := make(chan struct{})
	go func() {
		c.running.Wait()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-time.After(target.Patience):
		return fmt.Errorf("%w: a transaction has not returned, long after its context ended", target.ErrHang)
	}
}

const workers = 16

// startWorkers calls full when the round has enough transactions.
func (r *run) startWorkers(mix []workload.Workload, full func()) *crew {
	c := new(crew)
	var steps atomic.Int64
	for i := range workers {
		seat := r.target.Seats[i%len(r.target.Seats)]
		s := &workload.Session{Rand: rand.New(rand.NewPCG(r.rng.Uint64(), 0)), Kind: seat.Kind}
		s.Run = func(p *client.Plan) client.Result {
			result := seat.Run(p)
			r.note(p, &result)
			return result
		}
		c.running.Go(func() {
			for !c.stop.Load() {
				if err := mix[s.Rand.IntN(len(mix))].Step(s); err != nil {
					r.fail(fmt.Errorf("%v, at %s: %w", seat, time.Now().Format(time.RFC3339Nano), err))
				}
				if steps.Add(1) == roundLimit {
					full()
				}
				if r.rate > 0 {
					time.Sleep(time.Duration(s.Rand.Int64N(int64(2 * workers * time.Second / time.Duration(r.rate)))))
				}
			}
		})
	}
	return c
}

func (r *run) note(p *client.Plan, result *client.Result) {
	if r.tally.outcomes[result.Outcome].Add(1); result.Outcome == history.Committed {
		return
	}
	if strings.Contains(result.Err, "conflict") || strings.Contains(result.Err, "deadlock") {
		return
	}
	r.tally.errors.add(fmt.Sprintf("%v, %v: %s", p.Kind, result.Outcome, gist(result.Err)))
	if strings.Contains(result.Err, perkv.ErrCorrupt.Error()) && !r.damaged.Load() || strings.Contains(result.Err, "panic") {
		r.fail(fmt.Errorf("a transaction (%v) was told: %s", p.Style, result.Err))
	}
	time.Sleep(10 * time.Millisecond) // or a database that is closed would fill the history with failures
}
