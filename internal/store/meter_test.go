package store_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/perkv/perkv/internal/metrics"
)

func TestCommitIsCountedOnceInItsMode(t *testing.T) {
	for _, b := range []budget{roomy, starved} {
		for want, requests := range map[[metrics.Modes]int64][]string{
			{metrics.OnePhase: 1}: {"prewrite start=10 one-phase; put a=1", "prewrite start=10 one-phase; put a=1"},
			{metrics.Async: 1}: {"prewrite start=10 async secondaries=(b); put a=1; put b=1",
				"commit start=10 commit=20 key=b", "commit start=10 commit=20 key=a", "commit start=10 commit=20 key=a"},
			{metrics.TwoPhase: 1}: {"prewrite start=10 primary=b; put a=1; put b=1; put c=1",
				"commit start=10 commit=20 key=(a,b)", "commit start=10 commit=20 key=(b,c)"},
			{}: {"prewrite start=10; put a=1", "rollback start=10 key=a"},
		} {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, b, nil)
				if f.do(requests...); f.Metrics().Commits != want {
					t.Errorf("%q: counted %v, want %v", requests, f.Metrics().Commits, want)
				}
			})
		}
	}
}

func TestRequestsThatMeetALockAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, roomy, nil)
		f.TimeEveryRead()
		f.do("prewrite start=10; put a=1")
		for i, request := range []string{"get ts=20 key=a", "batch-get ts=20 key=(a,b)", "scan ts=20", "prewrite start=20; put a=2"} {
			_, _ = f.request(request)() // the count shows that it was refused
			if m := f.Metrics(); m.Blocked != int64(i+1) || m.Conflicts != 0 || fmt.Sprint(m.Contended) != fmt.Sprintf("[{[97] %d 0}]", i+1) {
				t.Errorf("%s: %d blocked and %d conflicts, on %v", request, m.Blocked, m.Conflicts, m.Contended)
			}
		}
		for c, want := range map[metrics.Command]int64{metrics.Get: 1, metrics.BatchGet: 1, metrics.Scan: 1, metrics.Prewrite: 2, metrics.Commit: 0} {
			if m := f.Metrics(); m.Calls[c] != want || m.Latency[c].Count != want {
				t.Errorf("%v: %d calls and %d timings, want %d", c, m.Calls[c], m.Latency[c].Count, want)
			}
		}
	})
}

func TestGetCountsTheRecordsThatItPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, starved, nil)
		f.do("write start=1 commit=2; put a=1", "write start=3 commit=4; lock a", "write start=5 commit=6; lock a", "get ts=9 key=a")
		if m := f.Metrics(); m.VersionsSkipped != 2 || m.RowsRead != 1 || m.DiskReads != 1 {
			t.Errorf("skipped %d for %d rows, in %d reads from disk", m.VersionsSkipped, m.RowsRead, m.DiskReads)
		}
	})
}
