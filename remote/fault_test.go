package remote_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/perkv/perkv"
)

func isPrewrite(req *request) bool { return req.GetPrewrite() != nil }
func isCommit(req *request) bool   { return req.GetCommit() != nil }

// count adds one to each key.
func count(tx *perkv.Txn, keys ...string) error {
	for _, key := range keys {
		value, err := tx.Get([]byte(key))
		if err != nil && !errors.Is(err, perkv.ErrNotFound) {
			return err
		}
		n, _ := strconv.Atoi(string(value))
		if err := tx.Put([]byte(key), []byte(strconv.Itoa(n+1))); err != nil {
			return err
		}
	}
	return nil
}

// Each way to commit has its own commit point.
var commitModes = map[string]struct {
	cuts      []string
	validates bool
	decides   func(*request) bool
}{
	"one phase": {nil, false, isPrewrite},
	"async":     {[]string{"m"}, false, isPrewrite},
	"two phase": {[]string{"m"}, true, isCommit},
}

func countBoth(ctx context.Context, db *perkv.DB, validates bool) error {
	return db.Update(ctx, func(tx *perkv.Txn) error {
		if validates {
			if _, err := tx.BatchGet([][]byte{[]byte("other")}); err != nil {
				return err
			}
		}
		return count(tx, "a", "b", "z")
	})
}

// While any member answers, the outcome can be found out, so an Update counts once.
func TestLostAnswerIsSettled(t *testing.T) {
	t.Parallel()
	for name, mode := range commitModes {
		for when, ran := range map[string]bool{"ran": true, "late": false} {
			for event, meanwhile := range map[string]func(*cluster){
				"nothing": func(*cluster) {},
				"split":   func(c *cluster) { c.cut("b", "m") },
				"leader":  func(c *cluster) { c.lead(1) },
			} {
				t.Run(fmt.Sprint(name, ", ", when, ", ", event), func(t *testing.T) {
					t.Parallel()
					c := startCluster(t)
					c.cut(mode.cuts...)
					db, again := c.dial(), make(chan func() *response, 1)
					c.once(mode.decides, func(run func() *response) *response {
						if again <- run; ran {
							run()
						}
						meanwhile(c)
						return lost
					})
					noErr(t, countBoth(t.Context(), db, mode.validates))
					(<-again)()
					wantContents(t, db, "a=1 b=1 z=1")
				})
			}
		}
	}
}

// The retry is refused for a lock that is gone when the first attempt arrives.
func TestRefusedCommitCannotArriveLater(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	db, late := c.dial(), make(chan func() *response, 1)
	tx, holder := begin(t, db), begin(t, db, perkv.Pessimistic())
	noErr(t, errors.Join(count(tx, "a"), count(holder, "a")))
	c.once(isPrewrite, func(run func() *response) *response {
		late <- run
		return lost
	})
	wantErr(t, tx.Commit(), perkv.ErrConflict)
	noErr(t, holder.Rollback())
	(<-late)()
	wantContents(t, db, "")
}

func TestUndeterminedOnlyAtTheCommitPoint(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		validates bool
		at        func(*request) bool
		want      error
		leaves    string
	}{
		"read":         {false, func(req *request) bool { return req.GetGet() != nil }, context.Canceled, ""},
		"first phase":  {true, isPrewrite, context.Canceled, ""},
		"second phase": {true, isCommit, perkv.ErrUndetermined, "a=1 b=1 z=1"},
		"only phase":   {false, isPrewrite, perkv.ErrUndetermined, "a=1 b=1 z=1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := startCluster(t)
			db := cluster.dial()
			ctx, giveUp := context.WithCancel(t.Context())
			returned := make(chan struct{})
			cluster.once(c.at, func(run func() *response) *response {
				run()
				giveUp()
				<-returned
				return lost
			})
			err := countBoth(ctx, db, c.validates)
			close(returned)
			if wantErr(t, err, c.want); errors.Is(err, perkv.ErrUndetermined) && errors.Is(err, context.Canceled) {
				t.Errorf("%v is two outcomes at once", err)
			}
			wantContents(t, db, c.leaves)
		})
	}
}

func TestUpdatesRideOutAClusterInMotion(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	db := c.dial()
	var commits atomic.Int64
	var stop atomic.Bool
	var writers sync.WaitGroup
	progress := make(chan struct{})
	for i := range 4 {
		writers.Go(func() {
			for !stop.Load() {
				if err := countBoth(t.Context(), db, i%2 == 0); err != nil {
					t.Error(err)
				} else {
					commits.Add(1)
				}
				select {
				case progress <- struct{}{}:
				default:
				}
			}
		})
	}
	for _, event := range []func(){
		func() { c.cut("b", "m") },
		func() { c.lead(1) },
		func() { c.cut("m") },
		func() { c.members[1].kill(); c.lead(2) },
		func() { c.cut() },
		func() { c.cut("b"); c.lead(0) },
	} {
		event()
		for range 8 {
			<-progress
		}
	}
	stop.Store(true)
	writers.Wait()
	wantContents(t, db, fmt.Sprintf("a=%d b=%[1]d z=%[1]d", commits.Load()))
}

func TestAdminCallsGoToAMemberThatIsUp(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	db := c.dial()
	c.members[0].kill()
	c.members[1].kill()
	status, err := db.Status(t.Context())
	if noErr(t, err); status.Regions != 1 {
		t.Errorf("got %+v", status)
	}
	c.lead(2)
}

func TestServerWithoutTheAdminService(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.withoutAdmin = true
	ctx, db := t.Context(), c.dial()
	ts := put(t, db, "k", "1")
	put(t, db, "k", "2")
	wantContents(t, db, "k=1", perkv.AsOf(ts))

	_, errStatus := db.Status(ctx)
	_, errInspect := db.Inspect(ctx, []byte("k"))
	var errHistory error
	for _, err := range db.History(ctx, []byte("k")) {
		errHistory = err
	}
	for _, err := range []error{errStatus, errInspect, errHistory, db.GC(ctx), db.Hold(ctx, "h", ts, patience), db.ReleaseHold(ctx, "h")} {
		wantErr(t, err, errors.ErrUnsupported)
	}
}

func TestWaitForATimestampEndsWithItsContext(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	db := c.dial()
	put(t, db, "k", "1")
	streams, returned := c.tsoStreams.Load(), make(chan struct{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c.stall.Store(new(func() {
		cancel()
		<-returned
	}))
	_, err := db.Begin(ctx)
	if close(returned); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
	if wantContents(t, db, "k=1"); c.tsoStreams.Load() != streams {
		t.Error("the call waited until its stream timed out")
	}
}
