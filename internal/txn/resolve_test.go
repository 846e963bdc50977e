package txn_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/txn"
)

func TestSlowCommitIsKeptAlive(t *testing.T) {
	type slowCase struct{ mode, stalls string }
	eachCase(t, map[string]slowCase{
		"async":       {"async", "prewrite/async c"},
		"two phases":  {"2pc validated", "commit a"},
		"pessimistic": {"pessimistic async", "lock c"},
		"shared":      {"shared", "commit"},
		"flushed":     {"flushed", "commit a"},
	}, func(c *cluster, tc slowCase) {
		m := modes[tc.mode]
		c.load("old", m.all()...)
		slow := m.connect(c)
		tx := slow.begin(m.opts)
		time.Sleep(2 * lockTTL) // TTLs count from the start
		release := slow.hold(tc.stalls)
		done := start(func() error { return m.commit(tx) })
		var seen state
		waiter := start(func() (err error) {
			seen, err = lockEach(c.connect(roomy), []string{"a"})
			return err
		})
		time.Sleep(5 * lockTTL)
		release()
		c.ok(<-done)
		c.ok(<-waiter)
		c.same(seen, filled(long, "a"))

		beats := len(slow.log("heartbeat"))
		if time.Sleep(lockTTL); len(slow.log("heartbeat")) != beats {
			c.t.Fatal("the heartbeat outlives the transaction")
		}
	})
}

func TestDeadTransactionIsResolvedAfterItsTTL(t *testing.T) {
	type deadCase struct {
		mode, diesAt string
		committed    bool
		wait         time.Duration
	}
	eachCase(t, map[string]deadCase{
		"async":             {"async", "commit", true, lockTTL},
		"before commit":     {"2pc", "commit", false, lockTTL},
		"after the primary": {"2pc", "commit c", true, 0},
		"pessimistic":       {"pessimistic async", "prewrite", false, lockTTL},
		"flushed":           {"flushed", "commit", false, lockTTL},
	}, func(c *cluster, tc deadCase) {
		m := modes[tc.mode]
		c.load("old", m.all()...)
		victim := m.connect(c)
		victim.dieAt(tc.diesAt)
		if err := m.commit(victim.begin(m.opts)); (err == nil) != tc.committed {
			c.t.Fatalf("the outcome is %v", err)
		}
		c.quiesce()
		began := time.Now()
		seen, err := observers["write"](c.connect(roomy), m.all())
		c.ok(err)
		c.same(seen, m.leaves(tc.committed))
		// A lock request waits a second before it looks at the holder.
		if waited := time.Since(began); waited < tc.wait || waited > tc.wait+1100*time.Millisecond {
			c.t.Fatalf("waited %v, want %v", waited, tc.wait)
		}
	})
}

func TestReadersPassAFlushedTransaction(t *testing.T) {
	eachCase(t, map[string]bool{"flushed primary": false, "pessimistic primary": true}, func(c *cluster, locks bool) {
		c.load("old", threeRegions...)
		large := c.connect(tiny).begin(optimistic)
		if locks {
			c.ok(touch(large.GetForUpdate([]byte(bystander))))
		}
		c.ok(put(large, long+long, threeRegions...))
		synctest.Wait()

		reader, began := c.connect(roomy), time.Now()
		for _, name := range []string{"get", "batch get", "scan", "reverse scan"} {
			seen, err := observers[name](reader, threeRegions)
			c.ok(err)
			c.same(seen, filled("old", threeRegions...))
		}
		if waited, asked := time.Since(began), len(reader.log("status")); waited > 0 || asked != 4 {
			c.t.Fatalf("four readers waited %v and asked %d times", waited, asked)
		}
		c.ok(large.Commit())
		c.same(c.contents(), filled(long+long, threeRegions...))
	})
}

func TestSecondaryIsResolvedWhileItsPrimaryKeyIsShared(t *testing.T) {
	inCluster(t, func(c *cluster) {
		victim := c.connect(roomy)
		victim.dieAt("commit c")
		c.ok(modes["2pc validated"].commit(victim.begin(optimistic)))
		c.load("old", "c1")
		c.quiesce()

		sharer := c.connect(roomy)
		tx := sharer.begin(optimistic)
		c.ok(touch(tx.GetForShare([]byte("a"))))
		sharer.on("status a", func(*command) error { // as TiKV answers
			return &mvcc.PrimaryMismatchError{KeyLock: mvcc.KeyLock{Key: []byte("a"), Entry: &codec.LockEntry{Shared: true}}}
		})
		seen, err := scan(tx, txn.Range{})
		c.ok(err)
		c.same(seen, state{"a": long, "b": long, "c1": "old"})
		c.ok(tx.Rollback())
		c.clean(threeRegions...)
	})
}

func TestRecoverPagesThroughLocksAndSparesLaterOnes(t *testing.T) {
	inCluster(t, func(c *cluster) {
		victim := c.connect(roomy)
		victim.dieAt("commit")
		tx := victim.begin(optimistic)
		c.ok(put(tx, "v", numbered("a", 4200)...))
		c.fails(tx.Commit(), errRefused)

		before := c.now()
		later := c.connect(tiny).begin(optimistic)
		c.ok(put(later, long+long, "b"))
		synctest.Wait()
		c.ok(c.connect(roomy).Recover(c.ctx, before))
		c.ok(later.Commit())
		c.clean()
		c.same(c.contents(), filled(long+long, "b"))
	})
}

func TestTransactionTakenForDeadCannotCommit(t *testing.T) {
	eachCase(t, map[string]string{"two phases": "2pc", "flushed": "flushed"}, func(c *cluster, name string) {
		m := modes[name]
		c.load("old", m.all()...)
		paused, resumed := m.connect(c), make(chan struct{})
		paused.inject(func(cmd *command) error {
			if cmd.name == "commit" || cmd.name == "heartbeat" {
				<-resumed
			}
			return cmd.run()
		})
		done := start(func() error { return m.commit(paused.begin(m.opts)) })
		time.Sleep(2 * lockTTL)
		c.same(c.contents(), m.leaves(false))
		close(resumed)
		c.fails(<-done, errs.ErrConflict)
		c.clean(m.all()...)
		c.same(c.contents(), m.leaves(false))
	})
}
