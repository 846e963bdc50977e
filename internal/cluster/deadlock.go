package cluster

import (
	"context"
	"slices"

	"github.com/perkv/perkv/internal/lockwait"
	"github.com/perkv/perkv/internal/tso"
)

var callWaits = call[[]lockwait.Wait, []*lockwait.DeadlockError]("Waits")

// watchWaits sends placement the lock waits that last, and breaks the cycles that
// it finds. A cycle within this node is broken before it gets here.
func (m *member) watchWaits() {
	type link struct{ txn, holder tso.Timestamp }
	var before map[link]bool
	for told := false; sleep(m.stopped, m.cfg.Tick/4) == nil; {
		now := map[link]bool{}
		lasting := slices.DeleteFunc(m.local.Store.Waits(), func(w lockwait.Wait) bool {
			now[link{w.Txn, w.Holder}] = true
			return !before[link{w.Txn, w.Holder}]
		})
		if before = now; len(lasting) == 0 && !told {
			continue
		}
		ctx, cancel := context.WithTimeout(m.stopped, m.ticks(reportTicks))
		cycles, _ := callWaits.on(ctx, m, m.placementLeader(), lasting) // or the next try will
		cancel()
		for _, cycle := range cycles {
			m.local.Store.BreakDeadlock(cycle)
		}
		told = len(lasting) > 0
	}
}
