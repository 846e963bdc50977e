package tso

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/perkv/perkv/internal/errs"
)

// A machine is a disk and a wall clock, which outlive its oracles.
type machine struct {
	*Oracle
	t       *testing.T
	saved   Timestamp
	saves   int
	skew    time.Duration
	onSave  func() error
	highest Timestamp
}

func withMachine(t *testing.T, test func(*testing.T, *machine)) {
	synctest.Test(t, func(t *testing.T) {
		m := &machine{t: t}
		m.boot()
		test(t, m)
	})
}

func (m *machine) wall() time.Time { return time.Now().Add(m.skew) }

// boot starts an oracle from the disk. Without a Close before it, it is a crash.
func (m *machine) boot() {
	m.Oracle = NewOracle(m.saved, func(limit Timestamp) error {
		if m.onSave != nil {
			if err := m.onSave(); err != nil {
				return err
			}
		}
		m.saved, m.saves = limit, m.saves+1
		return nil
	}, m.wall)
}

// next checks the invariants, and returns how far ahead of the clock it is.
func (m *machine) next() time.Duration {
	m.t.Helper()
	ts, err := m.Next()
	if err != nil || ts <= m.highest || ts > m.saved {
		m.t.Fatalf("got %d, %v; want above %d and at most the saved %d", ts, err, m.highest, m.saved)
	}
	m.highest = ts
	return ts.Time().Sub(m.wall())
}

// run uses the oracle steadily for a while.
func (m *machine) run(d time.Duration) (ahead time.Duration) {
	m.t.Helper()
	const step = 50 * time.Millisecond
	for range d / step {
		time.Sleep(step)
		ahead = m.next()
	}
	return ahead
}

func TestFollowsTheClockWithFewSaves(t *testing.T) {
	withMachine(t, func(t *testing.T, m *machine) {
		if ahead := m.run(10 * time.Second); ahead != 0 || m.saves > 11 {
			t.Errorf("%v ahead after %d saves; want on time, and one save a second", ahead, m.saves)
		}
		if time.Sleep(time.Hour); m.next() != 0 {
			t.Error("not on time after an idle hour")
		}
	})
}

func TestUniqueAcrossGoroutines(t *testing.T) {
	withMachine(t, func(t *testing.T, m *machine) {
		var issued [4][]Timestamp
		var running sync.WaitGroup
		for g := range issued {
			running.Go(func() {
				for i := range 2000 {
					ts, err := m.Next()
					if issued[g] = append(issued[g], ts); err != nil {
						t.Error(err)
					}
					if i%100 == 0 {
						time.Sleep(time.Duration(i) * 2 * time.Millisecond) // within a lease, and past one
					}
				}
			})
		}
		running.Wait()
		for _, list := range issued {
			if !slices.IsSorted(list) {
				t.Error("a goroutine saw timestamps go back")
			}
		}
		all := slices.Concat(issued[:]...)
		if slices.Sort(all); len(slices.Compact(slices.Clone(all))) != len(all) || all[len(all)-1] > m.saved {
			t.Error("a timestamp was repeated, or is beyond the saved limit")
		}
	})
}

func TestCrashNeverGoesBackAndCatchesUp(t *testing.T) {
	withMachine(t, func(t *testing.T, m *machine) {
		m.next()
		m.boot()
		if ahead := m.next(); ahead > window {
			t.Errorf("%v ahead after one crash", ahead)
		}
		for range 3 {
			m.boot()
			m.next()
		}
		if ahead := m.run(10 * window); ahead != 0 {
			t.Errorf("still %v ahead", ahead)
		}
	})
}

func TestCleanRestartIsOnTime(t *testing.T) {
	withMachine(t, func(t *testing.T, m *machine) {
		for range 3 {
			if ahead := m.next(); ahead != 0 {
				t.Errorf("%v ahead", ahead)
			}
			if err := errors.Join(m.Close(), m.Close()); err != nil {
				t.Fatal(err)
			}
			m.boot()
		}
	})
}

// The lease that a closed oracle remembers is below what its successor issues.
func TestClosedOracleDoesNotAnswerFromMemory(t *testing.T) {
	withMachine(t, func(t *testing.T, m *machine) {
		m.next()
		old := m.Oracle
		if err := old.Close(); err != nil {
			t.Fatal(err)
		}
		m.boot()
		m.run(time.Second)
		if ts, err := old.Next(); !errors.Is(err, errs.ErrClosed) {
			t.Errorf("got %d, %v; want a refusal", ts, err)
		}
		if err := old.Close(); err != nil || m.saved < m.highest {
			t.Errorf("closing it again gave %v, and left the limit at %d", err, m.saved)
		}
	})
}

// Lock TTLs are measured on timestamps, which must not stall until the clock catches up.
func TestAdvancesWhileAheadOfTheClock(t *testing.T) {
	for name, restart := range map[string]func(*machine){"running": func(*machine) {}, "restarted": (*machine).boot} {
		t.Run(name, func(t *testing.T) {
			withMachine(t, func(t *testing.T, m *machine) {
				m.run(time.Second)
				m.skew = -time.Minute
				restart(m)
				m.run(window)
				from := m.highest
				m.run(20 * time.Second)
				if moved := m.highest.Time().Sub(from.Time()); moved != 10*time.Second {
					t.Errorf("moved %v in 20s, want half speed", moved)
				}
				if ahead := m.run(2 * time.Minute); ahead != 0 {
					t.Errorf("still %v ahead", ahead)
				}
			})
		})
	}
}

func TestFollowsAClockSetForward(t *testing.T) {
	withMachine(t, func(t *testing.T, m *machine) {
		m.next()
		m.skew = time.Hour
		if ahead := m.run(window); ahead != 0 {
			t.Errorf("%v ahead", ahead)
		}
	})
}

func TestFailedSaveIssuesNothingBeyondTheLimit(t *testing.T) {
	withMachine(t, func(t *testing.T, m *machine) {
		m.next()
		broken := errors.New("disk failed")
		m.onSave = func() error { return broken }
		time.Sleep(2 * window)
		if ts, err := m.Next(); !errors.Is(err, broken) {
			t.Errorf("got %d, %v; want the disk's error", ts, err)
		}
		m.onSave = nil
		if ahead := m.next(); ahead != 0 {
			t.Errorf("%v ahead once the disk works", ahead)
		}
	})
}

func TestSaveSlowerThanTheWindowStillAnswers(t *testing.T) {
	withMachine(t, func(t *testing.T, m *machine) {
		m.onSave = func() error { time.Sleep(3 * window); return nil }
		for range 3 {
			m.next()
		}
		if m.saves > 3 {
			t.Errorf("%d saves for three timestamps", m.saves)
		}
	})
}

func TestRenewalHoldsUpOneCaller(t *testing.T) {
	withMachine(t, func(_ *testing.T, m *machine) {
		m.next()
		saved := make(chan error)
		m.onSave = func() error { return <-saved }
		time.Sleep(window * 3 / 4)
		renewer := make(chan Timestamp)
		go func() {
			ts, _ := m.Next()
			renewer <- ts
		}()
		synctest.Wait()
		m.next()
		close(saved)
		if ts := <-renewer; ts <= m.highest {
			t.Errorf("the renewing caller got %d after another got %d", ts, m.highest)
		}
	})
}

func TestTimestampArithmetic(t *testing.T) {
	when := time.UnixMilli(1700000000000)
	ts := At(when)
	for name, c := range map[string][2]Timestamp{
		"layout":           {ts + 5, 445644800000000005},
		"fraction":         {At(when.Add(500 * time.Microsecond)), ts + 1<<17},
		"add":              {ts.Add(time.Hour), At(when.Add(time.Hour))},
		"sub":              {ts.Sub(time.Hour), At(when.Add(-time.Hour))},
		"sub below zero":   {Timestamp(5).Sub(time.Second), 0},
		"before the epoch": {At(time.Time{}), 0},
		"too late":         {At(when.AddDate(5000, 0, 0)), Max},
		"time":             {At((ts + 5).Time()), ts},
	} {
		if c[0] != c[1] {
			t.Errorf("%s: got %d, want %d", name, c[0], c[1])
		}
	}
}
