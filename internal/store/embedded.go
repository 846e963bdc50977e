package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/metrics"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// Embedded is a store whose every transaction runs in this process and commits
// through [Embedded.CommitValidated]. That lets it offer what the wire cannot.
type Embedded struct{ *Store }

// Region returns the span that one command can cover, which is everything.
func (Embedded) Region(context.Context, []byte, bool) (span.Span, error) { return span.Span{}, nil }

// ReadTimestamp returns a timestamp for a transaction that only reads. It sees
// every commit that has returned, but not those still waiting for the disk, and
// so does not have to wait with them. It need not be unique.
func (e Embedded) ReadTimestamp() (tso.Timestamp, error) {
	if quiet := e.flights.quiet.Load(); quiet != 0 && e.Err() == nil {
		return tso.Timestamp(quiet), nil
	}
	return e.oracle.NextCoarse()
}

// Prewrite is [Store.Prewrite], after the gate.
func (e Embedded) Prewrite(ctx context.Context, req *mvcc.PrewriteRequest) (mvcc.PrewriteResult, error) {
	if n := len(req.Mutations); n > 0 {
		if err := e.passGate(ctx, req.StartTS, nil, span.Closed(req.Mutations[0].Key, req.Mutations[n-1].Key)); err != nil {
			return mvcc.PrewriteResult{}, err
		}
	}
	return e.Store.Prewrite(ctx, req)
}

// Lock is [Store.Lock], after the gate.
func (e Embedded) Lock(ctx context.Context, req *LockRequest) ([]mvcc.LockResult, error) {
	for _, k := range req.Keys {
		if err := e.passGate(ctx, req.StartTS, [][]byte{k.Key}, span.None); err != nil {
			return nil, err
		}
	}
	return e.Store.Lock(ctx, req)
}

// Judge decides any lock without waiting for its transaction. One that has not
// committed yet will take its timestamp from the oracle, and so above the read.
func (e Embedded) Judge(lock *codec.Lock, readTS tso.Timestamp) (mvcc.Verdict, error) {
	if err := e.flights.awaitKey(lock.Primary, readTS); err != nil {
		return mvcc.Undecided, err
	}
	v := e.view(forPoints)
	defer v.release()
	commitTS, err := mvcc.CommitTSOf(v, lock)
	if commitTS != 0 && commitTS <= readTS {
		return mvcc.Visible, err
	}
	return mvcc.Invisible, err
}

// A CommitRequest commits a transaction, unless what it read has changed.
type CommitRequest struct {
	// PrewriteRequest holds the keys to commit in one phase. If it has none, the
	// transaction has prewritten them all, and its primary is to be committed.
	mvcc.PrewriteRequest
	// Prewritten holds the keys of such a transaction.
	Prewritten span.Span
	Reads      mvcc.ReadSet
}

// An Ordered commit has its place in the log. Others may build on it already,
// but it is not durable until Wait returns nil.
type Ordered struct {
	CommitTS tso.Timestamp
	flight   *flight

	meter *meter
	began time.Time
	mode  metrics.Mode
}

// Wait returns once the commit is durable, or lost. It must be called once.
func (o Ordered) Wait() error {
	if o.flight == nil {
		return nil
	}
	err := o.flight.wait()
	if o.meter.took(metrics.Commit, o.began); err == nil {
		o.meter.commits[o.mode].Add(1)
	}
	return err
}

// CommitValidated makes a transaction serializable in one step: it publishes
// the memory locks, then takes the commit timestamp from the oracle, and then
// checks the reads against everything that commits below it.
func (e Embedded) CommitValidated(ctx context.Context, req *CommitRequest) (Ordered, error) {
	began, mode := time.Now(), metrics.OnePhase
	req.OnePhase, req.UniqueCommitTS = true, true
	keys, adds, err := e.admit(&req.PrewriteRequest)
	if err != nil {
		return Ordered{}, err
	}
	within := span.None
	if len(keys) == 0 {
		keys, within, mode = [][]byte{req.Primary}, req.Prewritten, metrics.TwoPhase
	}
	for {
		if err := e.passGate(ctx, req.StartTS, keys, within); err != nil {
			return Ordered{}, err
		}
		o, err := e.tryCommit(ctx, req, keys, adds, within)
		if errors.Is(err, errGated) {
			continue
		}
		if o.meter, o.began, o.mode = &e.meter, began, mode; err != nil {
			e.meter.refused(err)
			e.meter.took(metrics.Commit, began)
		}
		return o, err
	}
}

func (e Embedded) tryCommit(ctx context.Context, req *CommitRequest, keys [][]byte, adds int, within span.Span) (Ordered, error) {
	x, err := e.begin(ctx, keys)
	if err != nil {
		return Ordered{}, err
	}
	defer x.release()
	x.adds, x.eager = adds, true
	reserve := func() (tso.Timestamp, error) {
		commitTS, err := x.publish(keys, e.oracle.Next)
		if err != nil {
			return 0, err
		}
		if e.gate.Load().stops(req.StartTS, keys, within) {
			return 0, errGated
		}
		return commitTS, e.validate(req.StartTS, &req.Reads, commitTS-1)
	}
	var result mvcc.PrewriteResult
	var mods []codec.Mod
	var refusal error
	if len(req.Mutations) > 0 {
		result, mods, refusal = mvcc.Prewrite(x.view, &req.PrewriteRequest, reserve)
	} else if result.CommitTS, refusal = reserve(); refusal == nil {
		mods, refusal = mvcc.Commit(x.view, keys, req.StartTS, result.CommitTS)
	}
	if tooOld := e.checkSafe(req.StartTS); tooOld != nil {
		mods, refusal = nil, tooOld // the records that would have refused it may be gone
	}
	err = x.write(mods)
	x.unlatch()
	if errors.Is(refusal, errs.ErrKeyExists) {
		err = awaitAll(x.restsOn) // the key may exist only provisionally
	}
	return Ordered{CommitTS: result.CommitTS, flight: x.flight}, cmp.Or(err, refusal)
}

func (e Embedded) validate(startTS tso.Timestamp, reads *mvcc.ReadSet, until tso.Timestamp) error {
	check := mvcc.Validation{StartTS: startTS, ReadTS: reads.TS, Until: until, Judge: e}
	if len(reads.Keys) > 0 {
		v, err := e.pointView(&mvcc.Read{TS: until}, reads.Keys...)
		if err != nil {
			return err
		}
		defer v.release()
		v.wantValues = false
		for _, key := range reads.Keys {
			if err := check.Key(v, key); err != nil {
				return err
			}
		}
	}
	for _, in := range reads.Spans {
		if err := e.validateSpan(&check, in); err != nil {
			return err
		}
	}
	return nil
}

func (e Embedded) validateSpan(check *mvcc.Validation, in span.Span) error {
	v, err := e.rangeView(in, check.Until)
	if err != nil {
		return err
	}
	defer v.release()
	if err := check.SpanLocks(v, in); err != nil || !v.locks.spilling && !e.mem.AnyWritten(check.ReadTS+1) {
		return err
	}
	return check.SpanVersions(v, in)
}
