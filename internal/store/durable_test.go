package store_test

import (
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/perkv/perkv/internal/errs"
)

// request prepares a script command, whose input lines follow it after semicolons.
func (f *fixture) request(text string) func() (string, error) {
	line, input, _ := strings.Cut(strings.ReplaceAll(text, "; ", "\n"), "\n")
	name, list, err := datadriven.ParseLine(line)
	must(f.t, err)
	s := &script{fixture: f, touched: map[string]bool{}}
	return func() (string, error) {
		a := newArgs(s, list, input)
		defer a.checkAllUsed()
		return commands[name].run(s, a)
	}
}

func (f *fixture) do(texts ...string) {
	f.t.Helper()
	for _, text := range texts {
		_, err := f.request(text)()
		must(f.t, err)
	}
}

func (f *fixture) expect(text, want string) {
	f.t.Helper()
	if got := formatAnswer(f.request(text)()); got != want {
		f.t.Errorf("%s: got %q, want %q", text, got, want)
	}
}

// readsOfM are the ways to read the key m at a timestamp.
func readsOfM(ts string) (reads []string) {
	for _, read := range []string{
		"get key=m", "batch-get key=(m,n)", "get key=m isolation=read-committed", "get key=m isolation=check-ts",
		"scan from=b to=z", "scan from=b to=z reverse", "scan from=m reverse", "scan from=b isolation=read-committed",
	} {
		reads = append(reads, read+" ts="+ts)
	}
	return reads
}

// Whether or not the disk already shows a commit, nobody may be given its value
// until it is durable.
func TestReadsDoNotSeeACommitThatIsNotDurable(t *testing.T) {
	for _, c := range []struct {
		name, prepare, commit string
		// decided says that the old value is no longer a right answer either.
		decided bool
	}{
		{"one phase", "", "prewrite start=10 one-phase; put m=new", true},
		{"one phase, pessimistic", "lock start=10 key=m", "prewrite start=10 for-update=10 one-phase; put m=new guard=locked", true},
		{"primary", "prewrite start=10; put m=new", "commit start=10 commit=15 key=m", false},
		{"secondary beside its primary", "prewrite start=10; put a=new; put m=new", "commit start=10 commit=15 key=(a,m)", false},
	} {
		for _, stage := range []string{"ordered", "visible"} {
			t.Run(c.name+"/"+stage, func(t *testing.T) {
				withHeldLog(t, func(t *testing.T, f *fixture, log *heldLog) {
					f.do("write start=1 commit=2; put m=old", "get ts=2 key=m")
					if c.prepare != "" {
						f.do(c.prepare)
					}
					log.hold()
					commit := start(f.request(c.commit))
					if stage == "visible" {
						log.show()
					}
					reads := map[string]*call{}
					for _, text := range append(readsOfM("20"), readsOfM("max")...) {
						reads[text] = start(f.request(text))
						if reads[text].finished() && strings.Contains(reads[text].result(), "m: new") {
							t.Errorf("%s: answered from a write that is not durable", text)
						}
					}
					if commit.finished() {
						t.Errorf("the commit answered %q before it was durable", commit.result())
					}
					log.release()
					must(t, commit.failure())
					for text, read := range reads {
						if got := read.result(); c.decided && got != "m: new" {
							t.Errorf("%s: got %q, want the new value", text, got)
						}
					}
					for _, text := range readsOfM("20") {
						f.expect(text, "m: new")
					}
				})
			})
		}
	}
}

// A command that vouched for a write still syncing would outlive it in a power cut.
func TestCommandsDoNotVouchForAWriteThatIsLost(t *testing.T) {
	for _, c := range [][2]string{
		{"commit start=10 commit=15 key=m", "status start=10 key=m"},
		{"commit start=10 commit=15 key=m", "commit start=10 commit=15 key=m"},
		{"commit start=10 commit=15 key=m", "lock start=20 key=m values"},
		{"rollback start=10 key=m", "status start=10 key=m"},
		{"rollback start=10 key=m", "rollback start=10 key=m"},
		{"prewrite start=10 async; put n=1", "secondaries start=10 key=n"},
		{"prewrite start=10 async; put n=1", "prewrite start=10 async; put n=1"},
	} {
		t.Run(c[0]+", "+c[1], func(t *testing.T) {
			withHeldLog(t, func(t *testing.T, f *fixture, log *heldLog) {
				f.do("prewrite start=10; put m=new")
				log.hold()
				first := start(f.request(c[0]))
				log.show()
				// A bubble cannot see a wait for a latch. The yields only give a wrong
				// answer its chance: a right one does not depend on them.
				second := launch(f.request(c[1]))
				for range 100 {
					runtime.Gosched()
				}
				log.fail(errLost)
				if err := first.failure(); !errors.Is(err, errs.ErrUndetermined) {
					t.Errorf("the write: got %v, want an unknown outcome", err)
				}
				if err := second.failure(); !errors.Is(err, f.Err()) || err == nil {
					t.Errorf("got %q, want the error that stopped the store", second.result())
				}
			})
		})
	}
}

func TestRollbackFreesItsKeyOnlyOnceDurable(t *testing.T) {
	withHeldLog(t, func(t *testing.T, f *fixture, log *heldLog) {
		f.do("write start=1 commit=2; put m=old", "prewrite start=10; put m=new")
		log.hold()
		rollback := start(f.request("rollback start=10 key=m"))
		log.show()
		f.expect("batch-get ts=20 key=m", "m: locked by 10")
		f.expect("scan ts=20", "m: locked by 10")
		f.expect("scan ts=20 reverse", "m: locked by 10")
		log.release()
		must(t, rollback.failure())
		f.expect("get ts=20 key=m", "m: old")
	})
}

// An async prewrite has chosen its timestamp before its lock is stored. A read
// at or above that must wait for the lock, and no other read need wait.
func TestMemoryLocks(t *testing.T) {
	withHeldLog(t, func(t *testing.T, f *fixture, log *heldLog) {
		f.do("write start=1 commit=2; put m=old", "get ts=15 key=m")
		log.hold()
		prewrite := start(f.request("prewrite start=10 async; put m=new"))
		for _, text := range []string{"get ts=15 key=m", "scan ts=15", "scan ts=15 reverse"} {
			f.expect(text, "m: old")
		}
		for _, text := range []string{"batch-get ts=20 key=n", "scan ts=20 to=m", "scan ts=20 to=m reverse", "scan ts=20 from=n"} {
			f.expect(text, "no rows")
		}
		waiting := map[string]*call{}
		for _, text := range []string{
			"batch-get ts=16 key=m", "batch-get ts=max key=m", "scan ts=16",
			"scan ts=20 from=a to=z reverse", "scan ts=20 to=z reverse", "scan ts=20 from=m reverse",
		} {
			waiting[text] = start(f.request(text))
		}
		// A sweep goes by start timestamps, however late the commit will be.
		sweep := start(f.request("scan-locks ts=10"))
		log.release()
		if got := prewrite.result(); got != "min-commit=16" {
			t.Errorf("prewrite: got %q, want a timestamp just above the earlier read", got)
		}
		for text, read := range waiting {
			if got := read.result(); got != "m: locked by 10" {
				t.Errorf("%s: got %q, want the lock", text, got)
			}
		}
		if got := sweep.result(); !strings.HasPrefix(got, "1 found") {
			t.Errorf("scan of locks: got %q, want the lock", got)
		}
	})
}

func TestRejectedWriteLeavesNothing(t *testing.T) {
	for _, when := range []string{"before ordering", "after ordering"} {
		t.Run(when, func(t *testing.T) {
			withHeldLog(t, func(t *testing.T, f *fixture, log *heldLog) {
				f.do("write start=1 commit=2; put m=old", "get ts=2 key=m", "lock start=10 key=m")
				for _, text := range []string{
					"prewrite start=10 for-update=10 one-phase; put m=x*300 guard=locked",
					"prewrite start=10 for-update=10 async; put m=new guard=locked",
					"rollback start=10 key=m",
				} {
					if log.hold(); when == "before ordering" {
						log.refuse(errRejected)
					}
					write := start(f.request(text))
					log.fail(errRejected)
					log.refuse(nil)
					if err := write.failure(); !errors.Is(err, errRejected) || errors.Is(err, errs.ErrUndetermined) {
						t.Errorf("%s: got %v, want the rejection", text, err)
					}
					for _, read := range readsOfM("20") {
						f.expect(read, "m: old")
					}
					f.expect("status start=10 key=m", "alive: pessimistic start=10 primary=m for-update=10 last-change=2/1")
				}
				f.expect("prewrite start=10 for-update=10 one-phase; put m=new guard=locked", "committed=21")
			})
		})
	}
}

// Only the writer's own outcome is in doubt. Everybody else is refused outright,
// since either answer about those keys could prove wrong.
func TestLostWriteStopsTheStore(t *testing.T) {
	withHeldLog(t, func(t *testing.T, f *fixture, log *heldLog) {
		f.do("lock start=5 key=w")
		waiter := start(func() (string, error) {
			_, err := f.Lock(t.Context(), waitFor("w", 6))
			return "", err
		})
		log.hold()
		write := start(f.request("prewrite start=10 one-phase; put m=new"))
		others := map[string]*call{"a wait for a lock": waiter}
		for _, text := range append(readsOfM("20"), "get ts=max key=z") {
			others[text] = start(f.request(text))
		}
		log.fail(errLost)
		if err := write.failure(); !errors.Is(err, errs.ErrUndetermined) {
			t.Errorf("the write: got %v, want an unknown outcome", err)
		}
		for _, text := range []string{
			"get ts=5 key=z", "scan ts=5", "scan-locks ts=5", "read-flushed start=5",
			"rollback start=10 key=m", "lock start=30 key=z", "resolve start=10 commit=0", "unlock start=7",
		} {
			others[text] = start(f.request(text))
		}
		for text, c := range others {
			if err := c.failure(); err == nil || errors.Is(err, errs.ErrUndetermined) {
				t.Errorf("%s: got %q, want a plain refusal", text, c.result())
			}
		}
	})
}
