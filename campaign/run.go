package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/campaign/internal/client"
	"github.com/perkv/perkv/campaign/internal/history"
	"github.com/perkv/perkv/campaign/internal/target"
	"github.com/perkv/perkv/campaign/internal/workload"
)

// A run is a campaign against one target.
type run struct {
	target.Config
	length, round time.Duration
	// rate, unless zero, caps the transactions a second.
	rate      int
	workloads []workload.Kind
	faults    []target.Fault
	// log takes what the servers say.
	log io.Writer
	// soak may be nil.
	soak *soak

	target *target.Target
	rng    *rand.Rand
	fail   context.CancelCauseFunc
	books  workload.Books
	// deck has the faults still to come before any is repeated.
	deck    []target.Fault
	damaged atomic.Bool
	tally   tally
}

// roundLimit bounds the transactions of a round, and so the memory of its history.
const roundLimit = 250_000

// execute returns the first broken promise.
func (r *run) execute(ctx context.Context) (err error) {
	ctx, r.fail = context.WithCancelCause(ctx)
	defer r.fail(nil)
	defer context.AfterFunc(ctx, func() { dumpGoroutines(r.log) })()
	r.rng = rand.New(rand.NewPCG(r.Seed, 1))
	for _, f := range r.faults {
		r.Mortal = r.Mortal || strings.HasSuffix(f.Name, "-client")
	}
	if r.target, err = target.Start(ctx, r.Config, r.log, r.fail); err != nil {
		return err
	}
	r.books.Insist = func(p *client.Plan) (client.Result, error) { return r.insist(ctx, r.target.Seats[0], p) }
	for end := time.Now().Add(r.length); err == nil && (r.tally.rounds == 0 || time.Now().Before(end)); r.tally.rounds++ {
		err = r.playRound(ctx, min(r.round, max(time.Until(end), r.round/4)))
	}
	if errors.Is(err, target.ErrHang) {
		dumpGoroutines(r.log) // and leave it, since closing would hang too
		return err
	}
	return cmp.Or(err, r.target.Close(), context.Cause(ctx))
}

func (r *run) insist(ctx context.Context, seat *target.Seat, p *client.Plan) (result client.Result, _ error) {
	err := target.Insist(ctx, fmt.Sprint("commit through ", seat), func() error {
		if result = seat.Run(p); result.Outcome != history.Committed {
			return errors.New(result.Err)
		}
		return nil
	})
	return result, err
}

func (r *run) playRound(ctx context.Context, length time.Duration) error {
	var all, mix []workload.Workload
	for _, kind := range r.workloads {
		w, err := kind.Begin(&r.books)
		if err != nil {
			return err
		}
		all = append(all, w)
		for range kind.Weight {
			mix = append(mix, w)
		}
	}
	working, stop := context.WithCancel(ctx)
	defer stop()
	crew := r.startWorkers(mix, stop)
	err := r.torment(ctx, working, length, mix)
	if crew.stop.Store(true); err != nil {
		return err
	}
	if err := cmp.Or(crew.wait(), context.Cause(ctx)); err != nil {
		return err
	}
	return r.audit(ctx, all)
}

// torment injects faults, mostly one at a time, for as long as the round lasts.
func (r *run) torment(ctx, round context.Context, length time.Duration, mix []workload.Workload) error {
	t := r.target
	key := func() string { return mix[r.rng.IntN(len(mix))].Key(r.rng) }
	if t.Nodes > 0 {
		// So that transactions span regions from the start.
		_ = t.Split(ctx, key(), key(), r.books.AfterPrivateKeys())
	}
	// A cluster grows to its size under load.
	if err := t.Settle(ctx); err != nil {
		return err
	}
	round, cancel := context.WithTimeout(round, length)
	defer cancel()
	if len(r.faults) == 0 {
		<-round.Done()
	}
	for first := len(r.faults) > 0; first || round.Err() == nil; first = false {
		target.Sleep(round, r.upTo(3*t.Election()))
		for more := true; more; more = r.rng.IntN(3) == 0 && !r.deal()[0].First {
			f := r.deal()[0]
			r.deck = r.deck[1:]
			r.damaged.CompareAndSwap(false, f.Damages)
			struck, err := t.Inject(ctx, f, key())
			if err != nil {
				return fmt.Errorf("%s: %w", f.Name, err)
			}
			if struck {
				r.tally.faults.add(f.Name)
			}
		}
		// Now and then it outlasts locks, and the wait before a node is replaced.
		if target.Sleep(round, r.upTo(3*t.Election())); t.Nodes > 0 && r.rng.IntN(12) == 0 {
			target.Sleep(round, 3500*time.Millisecond)
		}
		if err := t.Mend(ctx); err != nil {
			return err
		}
		if r.soak != nil {
			_ = r.soak.sample(ctx, t) // a node that is being removed need not answer
		}
	}
	return nil
}

func (r *run) upTo(most time.Duration) time.Duration { return time.Duration(r.rng.Int64N(int64(most))) }

func (r *run) deal() []target.Fault {
	if len(r.deck) == 0 {
		for _, i := range r.rng.Perm(len(r.faults)) {
			r.deck = append(r.deck, r.faults[i])
		}
	}
	return r.deck
}

// audit requires that the target has recovered, and checks the round.
func (r *run) audit(ctx context.Context, workloads []workload.Workload) error {
	t := r.target
	if err := t.Settle(ctx); err != nil {
		return err
	}
	for _, seat := range t.Seats {
		probe := client.Op{Verb: client.Add, Key: "probe", N: 1}
		if _, err := r.insist(ctx, seat, &client.Plan{Ops: []client.Op{probe}, Timeout: 30 * time.Second}); err != nil {
			return err
		}
	}
	for _, w := range workloads {
		if err := w.Finish(&r.books); err != nil {
			return err
		}
	}
	if err := r.books.EndRound(); err != nil {
		return err
	}
	if db := t.DB(); db != nil {
		if err := checkRecords(ctx, db); err != nil {
			return err
		}
		r.tally.merges += t.Merges(ctx)
	}
	r.damaged.Store(false)
	r.tally.accept()
	if r.soak != nil {
		return r.soak.endRound(ctx, t)
	}
	return nil
}

// checkRecords has every replica look for damage, which no history would show yet.
func checkRecords(ctx context.Context, db *perkv.DB) error {
	var problems []perkv.Problem
	err := target.Insist(ctx, "check the records", func() error {
		for report, err := range db.Check(ctx) {
			if err != nil {
				return err
			}
			for _, p := range report.Problems {
				if p.File == "" && len(p.Key) == 0 {
					return fmt.Errorf("%s: %s", p.Node, p.What) // it could not be asked
				}
				problems = append(problems, p)
			}
		}
		return nil
	})
	if len(problems) > 0 {
		p := problems[0]
		return fmt.Errorf("check finds %d problems; on %q, file %q, key %q: %s", len(problems), p.Node, p.File, p.Key, p.What)
	}
	return err
}
