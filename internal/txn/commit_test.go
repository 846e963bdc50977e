package txn_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/txn"
)

func TestCommitTakesTheFewestSteps(t *testing.T) {
	// The steps that write; a step's commands are under way together.
	want := map[string][]string{
		"1pc":                    {"prewrite/1pc a,a1,a2"},
		"1pc fallen back":        {"prewrite/1pc a,a1,a2", "commit a", "returned", "commit a1,a2"},
		"async":                  {"prewrite/async a & prewrite/async b & prewrite/async c", "returned", "commit a & commit b & commit c"},
		"async primary declined": {"prewrite/async a & prewrite/async b & prewrite/async c", "commit a", "returned", "commit b & commit c"},
		"async other declined":   {"prewrite/async a & prewrite/async b & prewrite/async c", "commit a", "returned", "commit b & commit c"},
		"2pc":                    {"prewrite/2pc a & prewrite/2pc b & prewrite/2pc c", "commit a", "returned", "commit b & commit c"},
		"2pc validated":          {"prewrite/2pc a & prewrite/2pc b & prewrite/2pc c", "commit a", "returned", "commit b & commit c"},
		"pessimistic 1pc":        {"lock a", "lock a1", "lock a2", "prewrite/1pc a,a1,a2"},
		"pessimistic async": {"lock a", "lock b", "lock c",
			"prewrite/async a & prewrite/async b & prewrite/async c", "returned", "commit a & commit b & commit c"},
		"shared":  {"lock P", "lock d", "prewrite/2pc a & prewrite/2pc b & prewrite/2pc d,P", "commit P", "returned", "commit a & commit b & commit d"},
		"flushed": {"flush a & flush b", "flush a1 & flush c", "flush b1", "commit a", "resolve a", "resolve b", "resolve c"},
		"flushed with a lock": {"lock d", "lock d", "flush a", "flush b & flush c", "prewrite/2pc d", "commit d",
			"resolve a", "resolve b", "resolve c", "resolve d"},
	}
	for name, m := range modes {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				c.load("old", m.all()...)
				victim := m.connect(c)
				tx := victim.begin(m.opts)
				shorten := strings.NewReplacer("-", "", fmt.Sprintf("\xff\xffperkv/primary/%d", tx.ReadTS()), "P")
				var s stepper
				var got []string
				victim.inject(s.stall)
				done := start(func() error { return m.commit(tx) })
				for step := s.next(); len(step) > 0; step = s.next() {
					if len(done) > 0 && !slices.Contains(got, "returned") {
						got = append(got, "returned")
					}
					var commands []string
					for _, cmd := range step {
						commands = append(commands, shorten.Replace(cmd.String()))
						cmd.answer <- cmd.run()
					}
					if name := step[0].name; name != "timestamp" && !strings.HasSuffix(name, "get") {
						got = append(got, strings.Join(commands, " & "))
					}
				}
				c.ok(<-done)
				c.sameLog(got, strings.Join(want[name], "; "))
				c.clean(m.all()...)
				c.same(c.contents(), m.leaves(true))
			})
		})
	}
}

func numbered(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("%s%04d", prefix, i)
	}
	return keys
}

func TestAsyncCommitIsForFewKeys(t *testing.T) {
	eachCase(t, map[string]int{"at the limit": 256, "past it": 257}, func(c *cluster, n int) {
		w, keys := c.connect(roomy), append(numbered("b", n-1), "a")
		c.ok(w.run(optimistic, func(tx *txn.Txn) error { return put(tx, "v", keys...) }))
		if async := len(w.log("prewrite/async")) > 0; async != (n == 256) {
			c.t.Fatalf("async is %v with %d keys", async, n)
		}
		c.same(c.contents(), filled("v", keys...))
	})
}

func TestReadsOfWrittenKeysNeedNoSecondPhase(t *testing.T) {
	inCluster(t, func(c *cluster) {
		w := c.connect(roomy)
		c.ok(w.run(optimistic, func(tx *txn.Txn) error { return errors.Join(touch(tx.Get([]byte("a"))), put(tx, "v", "a")) }))
		c.sameLog(w.log("prewrite", "commit"), "prewrite/1pc a")
	})
}

func TestSplitUnderACommand(t *testing.T) {
	inCluster(t, func(c *cluster) {
		w := c.connect(roomy)
		splitFirst := func(at string) fault {
			return func(cmd *command) error {
				c.split(at)
				return cmd.run()
			}
		}
		keys := []string{"a", "a1", "a2", "a3"}
		w.on("prewrite", splitFirst("a1"))
		c.ok(w.run(optimistic, func(tx *txn.Txn) error { return put(tx, "v", keys...) }))
		c.sameLog(w.log("prewrite"), "prewrite/1pc a,a1,a2,a3; prewrite/async a; prewrite/async a1,a2,a3")

		w.on("scan a1", splitFirst("a2"))
		seen, err := observers["reverse scan"](w, keys)
		c.ok(err)
		c.same(seen, filled("v", keys...))
		w.on("batchget", splitFirst("a3"))
		seen, err = observers["batch get"](w, keys)
		c.ok(err)
		c.same(seen, filled("v", keys...))
	})
}

func TestCommitOrderFollowsRealTime(t *testing.T) {
	eachCase(t, modes, func(c *cluster, m mode) {
		c.load("old", m.all()...)
		tx := m.connect(c).begin(m.opts)
		// No read tells the store of this timestamp, nor of the one after the commit.
		c.now()
		before := c.now()
		c.ok(m.commit(tx))
		if after := c.now(); tx.CommitTS() <= before || tx.CommitTS() > after {
			c.t.Fatalf("committed at %d, between %d and %d", tx.CommitTS(), before, after)
		}
		c.same(c.contents(), m.leaves(true))
	})
}

func TestCommitComesAfterTheOneItsLockWasForcedOver(t *testing.T) {
	inCluster(t, func(c *cluster) {
		first, second := c.connect(roomy).begin(optimistic), c.connect(roomy).begin(pessimistic)
		c.ok(touch(second.Get([]byte(bystander))))
		c.ok(put(first, "first", "a"))
		c.ok(first.Commit()) // at the oracle's next timestamp
		c.ok(put(second, "second", "a"))
		c.ok(second.Commit())
		if second.CommitTS() <= first.CommitTS() {
			t.Errorf("committed at %d, over a commit at %d", second.CommitTS(), first.CommitTS())
		}
		seen, err := scan(c.connect(roomy).begin(txn.Options{AsOf: first.CommitTS()}), txn.Range{})
		c.ok(err)
		c.same(seen, filled("first", "a"))
	})
}

func TestOutcomeIsUnknownOnlyAtTheCommitPoint(t *testing.T) {
	type lossCase struct {
		mode, lost string
		unknown    bool
	}
	eachCase(t, map[string]lossCase{
		"one phase":              {"1pc", "prewrite", true},
		"primary":                {"2pc", "commit a", true},
		"flushed primary":        {"flushed", "commit a", true},
		"timestamp":              {"async", "timestamp", false},
		"commit timestamp":       {"2pc validated", "timestamp", false},
		"read":                   {"2pc validated", "get", false},
		"validation":             {"2pc validated", "batchget", false},
		"first phase":            {"2pc", "prewrite/2pc c", false},
		"lock":                   {"pessimistic async", "lock b", false},
		"flush":                  {"flushed", "flush c", false},
		"prewrite after a flush": {"flushed with a lock", "prewrite", false},
	}, func(c *cluster, tc lossCase) {
		m := modes[tc.mode]
		c.load("old", m.all()...)
		victim := m.connect(c)
		tx := victim.begin(m.opts)
		victim.on(tc.lost, loseReply)
		if err := m.commit(tx); err == nil || errors.Is(err, errs.ErrUndetermined) != tc.unknown {
			c.t.Fatalf("the outcome is %v", err)
		}
		if tc.unknown {
			c.sameLog(victim.log("rollback", "resolve", "unlock"), "")
		} else {
			c.clean(m.all()...)
		}
		c.same(c.contents(), m.leaves(tc.unknown))
	})
}

func TestReadersAreNeverInDoubt(t *testing.T) {
	type readCase struct{ observer, lost string }
	eachCase(t, map[string]readCase{
		"status": {"get", "status"}, "batch get": {"batch get", "batchget"}, "scan": {"scan", "scan"}, "resolve": {"scan", "resolve"},
	}, func(c *cluster, tc readCase) {
		victim, reader := c.connect(roomy), c.connect(roomy)
		victim.dieAt("commit")
		c.ok(modes["async"].commit(victim.begin(optimistic)))
		reader.on(tc.lost, loseReply)
		if _, err := observers[tc.observer](reader, threeRegions); err == nil || errors.Is(err, errs.ErrUndetermined) {
			c.t.Fatalf("the read ended with %v", err)
		}
	})
}

func TestContextEndsAtEveryStep(t *testing.T) {
	eachCase(t, modes, func(c *cluster, m mode) {
		for step, reached := 0, true; reached; step++ {
			c.load("old", m.all()...)
			victim, tx := m.connect(c), new(txn.Txn)
			ctx, cancel := context.WithCancel(c.ctx)
			c.ok(victim.Begin(ctx, tx, m.opts))
			commands := make(chan struct{}, step)
			victim.inject(func(cmd *command) error {
				err := cmd.run()
				select {
				case commands <- struct{}{}:
				default:
					cancel()
				}
				return err
			})
			outcome := m.commit(tx)
			if c.quiesce(); outcome != nil {
				c.fails(outcome, context.Canceled)
			}
			reached = ctx.Err() != nil
			cancel()
			c.clean(m.all()...)
			c.same(c.contents(), m.leaves(outcome == nil))
		}
	})
}

func TestAbandonedTransactionLetsGoWithItsContext(t *testing.T) {
	eachCase(t, bothStores, func(c *cluster, connect connector) {
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		tx := new(txn.Txn)
		c.ok(connect(c, tiny).Begin(ctx, tx, optimistic))
		c.ok(touch(tx.GetForUpdate([]byte(bystander))))
		c.ok(put(tx, long, threeRegions...))
		if synctest.Wait(); c.inspect("a").Lock == nil {
			c.t.Fatal("nothing was flushed")
		}
		cancel()
		synctest.Wait()
		c.clean("a", "b", "c", bystander)
		c.fails(tx.Commit(), context.Canceled)
	})
}

func TestRerunLocksOnlyTheCallersKeys(t *testing.T) {
	inCluster(t, func(c *cluster) {
		w, runs := c.connect(roomy), 0
		c.ok(w.run(optimistic, func(tx *txn.Txn) error {
			if runs++; runs == 1 {
				c.load("other", "a")
			}
			return errors.Join(touch(tx.GetForShare([]byte("b"))), put(tx, "mine", "a"))
		}))
		c.quiesce()
		if standIns := w.log("lock \xff"); runs != 2 || len(standIns) != 1 {
			t.Errorf("%d runs locked %q", runs, standIns)
		}
		c.clean("a", "b")
	})
}
