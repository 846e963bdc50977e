package store_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

func (f *fixture) now() tso.Timestamp {
	ts, err := f.Timestamp(f.t.Context())
	must(f.t, err)
	return ts
}

// commitValidated commits one key for a transaction that began at reads.TS.
func (f *fixture) commitValidated(key, value string, reads mvcc.ReadSet) (store.Ordered, error) {
	return store.Embedded{Store: f.Store}.CommitValidated(f.t.Context(), &store.CommitRequest{
		Reads: reads,
		PrewriteRequest: mvcc.PrewriteRequest{
			StartTS: reads.TS, Primary: []byte(key), Mutations: []mvcc.Mutation{{Key: []byte(key), Value: []byte(value)}},
		},
	})
}

func (f *fixture) order(key, value string) store.Ordered {
	o, err := f.commitValidated(key, value, mvcc.ReadSet{TS: f.now()})
	must(f.t, err)
	return o
}

func TestProvisionalAnswersAreFlagged(t *testing.T) {
	withHeldLog(t, func(t *testing.T, f *fixture, log *heldLog) {
		must(t, f.order("m", "old").Wait())
		before := f.now()
		log.hold()
		long := strings.Repeat("x", 300)
		f.order("m", "first")
		last := f.order("m", long) // builds on a commit that is only ordered
		after := f.now()
		check := func(ts tso.Timestamp, want string, provisional bool) {
			t.Helper()
			read := mvcc.Read{TS: ts, Provisional: true}
			value, err := f.Get(t.Context(), read, []byte("m"))
			if err != nil || string(value.Data) != want || value.Provisional != provisional {
				t.Errorf("Get at %d: got %+v, %v; want %q, provisional %t", ts, value, err, want, provisional)
			}
			rows, flagged, err := f.BatchGet(t.Context(), read, keys("a", "m"))
			if err != nil || len(rows) != 1 || string(rows[0].Data) != want || flagged != provisional {
				t.Errorf("BatchGet at %d: got %+v, %t, %v; want %q, provisional %t", ts, rows, flagged, err, want, provisional)
			}
		}
		check(before, "old", false)
		check(last.CommitTS-1, "first", true)
		check(after, long, true)
		log.release()
		must(t, last.Wait())
		check(after, long, false)
	})
}

func TestProvisionalLockIsFlagged(t *testing.T) {
	withHeldLog(t, func(t *testing.T, f *fixture, log *heldLog) {
		log.hold()
		f.order("m", "new")
		req := waitFor("m", f.now())
		req.ReturnValues, req.Provisional = true, true
		lock := start(func() (string, error) {
			results, err := f.Lock(t.Context(), req)
			return fmt.Sprintf("%s %t", results[0].Data, results[0].Provisional), err
		})
		// A lock in memory needs no sync. A stored one is durable after what it read.
		if f.budget == starved {
			log.release()
		}
		if got := lock.result(); got != "new true" {
			t.Errorf("got %q, want the new value, flagged", got)
		}
	})
}

// An ordered commit has given up its latches, so they no longer hold others back.
func TestOnlyProvisionalAnswersRestOnAnOrderedCommit(t *testing.T) {
	for _, text := range []string{
		"get ts=20 key=m", "scan ts=20", "status start=2 key=m", "rollback start=2 key=m",
		"commit start=2 commit=3 key=m", "prewrite start=20; insert m=1", "lock start=20 key=m values",
	} {
		t.Run(text, func(t *testing.T) {
			withHeldLog(t, func(t *testing.T, f *fixture, log *heldLog) {
				log.hold()
				commit := f.order("m", "new")
				c := start(f.request(text))
				if c.finished() {
					t.Errorf("answered %q before the commit was durable", c.result())
				}
				log.fail(errLost)
				if c.failure() == nil || !errors.Is(commit.Wait(), errs.ErrUndetermined) {
					t.Errorf("after the loss: answered %q, and the commit %v", c.result(), commit.Wait())
				}
			})
		})
	}
}

func TestValidationSeesEveryEarlierCommit(t *testing.T) {
	within := []span.Span{{Start: []byte("a"), End: []byte("n")}}
	beside := []span.Span{{Start: []byte("a"), End: []byte("m")}}
	for name, c := range map[string]struct {
		reads mvcc.ReadSet
		want  error
	}{
		"the key":      {mvcc.ReadSet{Keys: keys("m")}, errs.ErrConflict},
		"another key":  {mvcc.ReadSet{Keys: keys("n")}, nil},
		"its span":     {mvcc.ReadSet{Spans: within}, errs.ErrConflict},
		"another span": {mvcc.ReadSet{Spans: beside}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			withHeldLog(t, func(t *testing.T, f *fixture, log *heldLog) {
				c.reads.TS = f.now()
				log.hold()
				f.order("m", "new")
				commit := start(func() (string, error) {
					o, err := f.commitValidated("z", "1", c.reads)
					if err == nil {
						err = o.Wait()
					}
					return "", err
				})
				log.release()
				if err := commit.failure(); !errors.Is(err, c.want) {
					t.Errorf("got %v, want %v", err, c.want)
				}
				if c.want != nil {
					f.expect("get ts=20 key=z", "z: not found")
				}
			})
		})
	}
}

// commitFlushed commits the primary, a, of a transaction that has prewritten its keys.
func (f *fixture) commitFlushed(startTS tso.Timestamp) (store.Ordered, error) {
	return store.Embedded{Store: f.Store}.CommitValidated(f.t.Context(), &store.CommitRequest{
		PrewriteRequest: mvcc.PrewriteRequest{StartTS: startTS, Primary: []byte("a")},
	})
}

// In one process a lock blocks nobody: its primary says whether it is a value.
func TestJudgeFollowsThePrimary(t *testing.T) {
	withHeldLog(t, func(t *testing.T, f *fixture, log *heldLog) {
		get := func(ts tso.Timestamp) func() (string, error) {
			return func() (string, error) {
				value, err := f.Get(t.Context(), mvcc.Read{TS: ts, Judge: store.Embedded{Store: f.Store}}, []byte("m"))
				return formatValue(value.Data), err
			}
		}
		startTS := f.now()
		f.do(fmt.Sprintf("prewrite start=%d generation=1; put a=1; put m=new", startTS))
		before := f.now()
		if got := formatAnswer(get(before)()); got != "not found" {
			t.Errorf("before the commit: got %q", got)
		}
		log.hold()
		commit := start(func() (string, error) {
			_, err := f.commitFlushed(startTS)
			return "", err
		})
		log.show()
		after := f.now()
		read := start(get(after))
		if read.finished() {
			t.Errorf("answered %q before the commit was durable", read.result())
		}
		log.release()
		must(t, commit.failure())
		if early, late := formatAnswer(get(before)()), read.result(); early != "not found" || late != "new" {
			t.Errorf("got %q below the commit and %q above it", early, late)
		}

		// The lock on m is still there, and is a change only to those who read below it.
		for _, reads := range []mvcc.ReadSet{{Keys: keys("m")}, {Spans: []span.Span{span.Point([]byte("m"))}}} {
			for ts, want := range map[tso.Timestamp]error{before: errs.ErrConflict, after: nil} {
				reads.TS = ts
				if _, err := f.commitValidated(fmt.Sprint("z", f.now()), "1", reads); !errors.Is(err, want) {
					t.Errorf("validating %+v: got %v, want %v", reads, err, want)
				}
			}
		}
	})
}

func TestJudgeAddsUpAnAsyncCommit(t *testing.T) {
	withHeldLog(t, func(t *testing.T, f *fixture, _ *heldLog) {
		check := func(ts tso.Timestamp, want string) {
			t.Helper()
			value, err := f.Get(t.Context(), mvcc.Read{TS: ts, Judge: store.Embedded{Store: f.Store}}, []byte("a"))
			if got := formatAnswer(formatValue(value.Data), err); got != want {
				t.Errorf("at %d: got %q, want %q", ts, got, want)
			}
		}
		f.do("prewrite start=10 async secondaries=b; put a=1")
		check(20, "not found")
		f.expect("prewrite start=10 async primary=a; put b=1", "min-commit=21")
		check(20, "not found")
		check(21, "1")
	})
}

func TestGateHoldsBackOthersInItsSpans(t *testing.T) {
	withHeldLog(t, func(t *testing.T, f *fixture, _ *heldLog) {
		e, owner, other := store.Embedded{Store: f.Store}, f.now(), f.now()
		commit := func(key string, startTS tso.Timestamp) *call {
			return start(func() (string, error) {
				_, err := f.commitValidated(key, "1", mvcc.ReadSet{TS: startTS})
				return "", err
			})
		}
		lock := func(key string, startTS tso.Timestamp) *call {
			return start(func() (string, error) {
				_, err := e.Lock(t.Context(), waitFor(key, startTS))
				return "", err
			})
		}
		spans := []span.Span{{Start: []byte("b"), End: []byte("m")}}
		must(t, e.RaiseGate(t.Context(), owner, spans))
		spans[0] = span.None // the next rerun's plan reuses the slice
		must(t, errors.Join(commit("c", owner).failure(), commit("m", f.now()).failure(), lock("z", other).failure()))
		held, victim := commit("d", f.now()), lock("e", other)
		if held.finished() || victim.finished() {
			t.Error("a request passed the gate")
		}
		// The owner closes a cycle, and wins it.
		winner := lock("z", owner)
		if err := victim.failure(); !errors.Is(err, errs.ErrDeadlock) {
			t.Errorf("at the gate: got %v, want a deadlock", err)
		}
		must(t, f.Unlock(t.Context(), keys("z"), other, other))
		e.LowerGate()
		must(t, errors.Join(winner.failure(), held.failure()))
	})
}
