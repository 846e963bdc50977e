package wire

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"time"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/store"
)

var (
	ops = pairs[mvcc.Op, pb.Op]{
		{mvcc.OpPut, pb.Op_Put}, {mvcc.OpDelete, pb.Op_Del}, {mvcc.OpLock, pb.Op_Lock}, {mvcc.OpInsert, pb.Op_Insert},
		{mvcc.OpCheckNotExists, pb.Op_CheckNotExists}, {mvcc.OpSharedLock, pb.Op_SharedLock},
	}
	sharing    = pairs[bool, pb.Op]{{false, pb.Op_PessimisticLock}, {true, pb.Op_SharedPessimisticLock}}
	assertions = pairs[mvcc.Assertion, pb.Assertion]{
		{mvcc.AssertNothing, pb.Assertion_None}, {mvcc.AssertExists, pb.Assertion_Exist}, {mvcc.AssertNotExists, pb.Assertion_NotExist},
	}
	assertionLevels = pairs[mvcc.AssertionLevel, pb.AssertionLevel]{
		{mvcc.AssertionsOff, pb.AssertionLevel_Off}, {mvcc.AssertionsFast, pb.AssertionLevel_Fast},
		{mvcc.AssertionsStrict, pb.AssertionLevel_Strict},
	}
	guards = pairs[mvcc.Guard, pb.PrewriteRequest_PessimisticAction]{
		{mvcc.GuardNone, pb.PrewriteRequest_SKIP_PESSIMISTIC_CHECK}, {mvcc.GuardLocked, pb.PrewriteRequest_DO_PESSIMISTIC_CHECK},
		{mvcc.GuardLazy, pb.PrewriteRequest_DO_CONSTRAINT_CHECK},
	}
	isolations = pairs[mvcc.Isolation, pb.IsolationLevel]{
		{mvcc.SnapshotIsolation, pb.IsolationLevel_SI}, {mvcc.ReadCommitted, pb.IsolationLevel_RC}, {mvcc.CheckTS, pb.IsolationLevel_RCCheckTS},
	}
	actions = pairs[mvcc.Action, pb.Action]{
		{mvcc.NoAction, pb.Action_NoAction}, {mvcc.ExpiredRollback, pb.Action_TTLExpireRollback},
		{mvcc.ExpiredPessimisticUnlock, pb.Action_TTLExpirePessimisticRollback}, {mvcc.MissingRollback, pb.Action_LockNotExistRollback},
		{mvcc.MissingDoNothing, pb.Action_LockNotExistDoNothing}, {mvcc.Pushed, pb.Action_MinCommitTSPushed},
	}
)

// Read returns what a request's context says of a read.
func Read(c *pb.Context, version uint64) (r mvcc.Read, err error) {
	r = mvcc.Read{TS: ts(version), Isolation: isolations.in(c.GetIsolationLevel(), &err), Passing: c.GetNotFillCache()}
	if len(c.GetResolvedLocks())+len(c.GetCommittedLocks()) > 0 {
		r.Judge = &mvcc.Verdicts{Invisible: convert[ts](c.ResolvedLocks), Visible: convert[ts](c.CommittedLocks)}
	}
	return r, err
}

// ReadContext is the inverse of Read.
func ReadContext(r *mvcc.Read) pb.Context {
	c := pb.Context{IsolationLevel: isolations.out(r.Isolation), NotFillCache: r.Passing}
	if known, ok := r.Judge.(*mvcc.Verdicts); ok {
		c.ResolvedLocks, c.CommittedLocks = convert[uint64](known.Invisible), convert[uint64](known.Visible)
	}
	return c
}

func mutations(list []*pb.Mutation, err *error) []mvcc.Mutation {
	all := make([]mvcc.Mutation, len(list))
	for i, m := range list {
		all[i] = mvcc.Mutation{Op: ops.in(m.GetOp(), err), Key: m.GetKey(), Value: m.GetValue(), Assertion: assertions.in(m.GetAssertion(), err)}
	}
	return all
}

func sortMutations(all []mvcc.Mutation) {
	slices.SortFunc(all, func(a, b mvcc.Mutation) int { return bytes.Compare(a.Key, b.Key) })
}

func mutationList(all []mvcc.Mutation) []*pb.Mutation {
	list := make([]*pb.Mutation, len(all))
	for i, m := range all {
		list[i] = &pb.Mutation{Op: ops.out(m.Op), Key: m.Key, Value: m.Value, Assertion: assertions.out(m.Assertion)}
	}
	return list
}

// Prewrite returns the command of a request.
func Prewrite(req *pb.PrewriteRequest) (r *mvcc.PrewriteRequest, err error) {
	r = &mvcc.PrewriteRequest{
		Mutations: mutations(req.Mutations, &err), Primary: req.PrimaryLock, StartTS: ts(req.StartVersion),
		ForUpdateTS: ts(req.ForUpdateTs), TTL: req.LockTtl, TxnSize: req.TxnSize, Source: req.Context.GetTxnSource(),
		MinCommitTS: ts(req.MinCommitTs), MaxCommitTS: ts(req.MaxCommitTs), Async: req.UseAsyncCommit, Secondaries: req.Secondaries,
		OnePhase: req.TryOnePc, AssertionLevel: assertionLevels.in(req.AssertionLevel, &err),
		SkipConflictCheck: req.SkipConstraintCheck, Retry: req.Context.GetIsRetryRequest(),
	}
	if r.ForUpdateTS != 0 {
		if len(req.PessimisticActions) != len(r.Mutations) {
			return nil, fmt.Errorf("%w: %d mutations but %d pessimistic actions", mvcc.ErrInvalid, len(r.Mutations), len(req.PessimisticActions))
		}
		for i, action := range req.PessimisticActions {
			r.Mutations[i].Guard = guards.in(action, &err)
		}
	}
	for _, c := range req.ForUpdateTsConstraints {
		if int(c.GetIndex()) >= len(r.Mutations) {
			return nil, fmt.Errorf("%w: constraint on mutation %d of %d", mvcc.ErrInvalid, c.GetIndex(), len(r.Mutations))
		}
		r.Mutations[c.GetIndex()].LockedAt = ts(c.GetExpectedForUpdateTs())
	}
	sortMutations(r.Mutations)
	return r, err
}

// PrewriteRequest is the inverse of Prewrite.
func PrewriteRequest(r *mvcc.PrewriteRequest) *pb.PrewriteRequest {
	req := &pb.PrewriteRequest{
		Mutations: mutationList(r.Mutations), PrimaryLock: r.Primary, StartVersion: uint64(r.StartTS),
		ForUpdateTs: uint64(r.ForUpdateTS), LockTtl: r.TTL, TxnSize: r.TxnSize,
		MinCommitTs: uint64(r.MinCommitTS), MaxCommitTs: uint64(r.MaxCommitTS), UseAsyncCommit: r.Async, Secondaries: r.Secondaries,
		TryOnePc: r.OnePhase, AssertionLevel: assertionLevels.out(r.AssertionLevel), SkipConstraintCheck: r.SkipConflictCheck,
	}
	for i := 0; r.ForUpdateTS != 0 && i < len(r.Mutations); i++ {
		m := &r.Mutations[i]
		if req.PessimisticActions = append(req.PessimisticActions, guards.out(m.Guard)); m.LockedAt != 0 {
			req.ForUpdateTsConstraints = append(req.ForUpdateTsConstraints,
				&pb.PrewriteRequest_ForUpdateTSConstraint{Index: uint32(i), ExpectedForUpdateTs: uint64(m.LockedAt)})
		}
	}
	return req
}

// Flush returns the command of a request.
func Flush(req *pb.FlushRequest) (r *mvcc.PrewriteRequest, err error) {
	if req.Generation == 0 {
		return nil, fmt.Errorf("%w: a flush needs a generation above zero", mvcc.ErrInvalid)
	}
	r = &mvcc.PrewriteRequest{
		Mutations: mutations(req.Mutations, &err), Primary: req.PrimaryKey, StartTS: ts(req.StartTs), TTL: req.LockTtl,
		TxnSize: math.MaxUint64, Source: req.Context.GetTxnSource(), MinCommitTS: ts(req.StartTs) + 1, Generation: req.Generation,
		AssertionLevel: assertionLevels.in(req.AssertionLevel, &err),
	}
	sortMutations(r.Mutations)
	return r, err
}

// FlushRequest is the inverse of Flush.
func FlushRequest(r *mvcc.PrewriteRequest) *pb.FlushRequest {
	return &pb.FlushRequest{
		Mutations: mutationList(r.Mutations), PrimaryKey: r.Primary, StartTs: uint64(r.StartTS), LockTtl: r.TTL,
		MinCommitTs: uint64(r.MinCommitTS), Generation: r.Generation, AssertionLevel: assertionLevels.out(r.AssertionLevel),
	}
}

// MaxLockWait is the longest that a request waits for a lock, and the default.
const MaxLockWait = time.Second

// Lock returns the command of a request.
func Lock(req *pb.PessimisticLockRequest) (r *store.LockRequest, err error) {
	r = &store.LockRequest{Wait: MaxLockWait, Tag: req.Context.GetResourceGroupTag(), LockRequest: mvcc.LockRequest{
		Primary: req.PrimaryLock, StartTS: ts(req.StartVersion), ForUpdateTS: ts(req.ForUpdateTs), TTL: req.LockTtl,
		MinCommitTS: ts(req.MinCommitTs), ReturnValues: req.ReturnValues, CheckExistence: req.CheckExistence,
		OnlyIfExists: req.LockOnlyIfExists, Force: req.WakeUpMode == pb.PessimisticLockWakeUpMode_WakeUpModeForceLock,
	}}
	if req.WaitTimeout < 0 {
		r.Wait = 0
	} else if req.WaitTimeout > 0 {
		// Clients round the time that they have left down, and expect it to be up when the answer comes.
		r.Wait = time.Duration(min(req.WaitTimeout, MaxLockWait.Milliseconds())+1) * time.Millisecond
	}
	for _, m := range req.Mutations {
		r.Keys = append(r.Keys, mvcc.LockKey{
			Key: m.GetKey(), Shared: sharing.in(m.GetOp(), &err), MustNotExist: m.GetAssertion() == pb.Assertion_NotExist,
		})
	}
	return r, err
}

// LockRequest is the inverse of Lock, for a request that waits and only locks and reads.
func LockRequest(r *store.LockRequest) *pb.PessimisticLockRequest {
	req := &pb.PessimisticLockRequest{
		PrimaryLock: r.Primary, StartVersion: uint64(r.StartTS), ForUpdateTs: uint64(r.ForUpdateTS), LockTtl: r.TTL,
		MinCommitTs: uint64(r.MinCommitTS), ReturnValues: r.ReturnValues, WaitTimeout: r.Wait.Milliseconds(),
	}
	if r.Force {
		req.WakeUpMode = pb.PessimisticLockWakeUpMode_WakeUpModeForceLock
	}
	for _, k := range r.Keys {
		req.Mutations = append(req.Mutations, &pb.Mutation{Op: sharing.out(k.Shared), Key: k.Key})
	}
	return req
}

// LockResponse returns the answer to a request that got its locks.
func LockResponse(r *store.LockRequest, results []mvcc.LockResult) *pb.PessimisticLockResponse {
	resp := new(pb.PessimisticLockResponse)
	for _, result := range results {
		switch {
		case r.Force && result.ForcedOver != 0:
			resp.Results = append(resp.Results, &pb.PessimisticLockKeyResult{
				Type:  pb.PessimisticLockKeyResultType_LockResultLockedWithConflict,
				Value: result.Data, Existence: result.Data != nil, LockedWithConflictTs: uint64(result.ForcedOver),
			})
		case r.Force:
			resp.Results = append(resp.Results, &pb.PessimisticLockKeyResult{Value: result.Data, Existence: result.Data != nil})
		case r.ReturnValues:
			resp.Values, resp.NotFounds = append(resp.Values, result.Data), append(resp.NotFounds, result.Data == nil)
		case r.CheckExistence:
			resp.NotFounds = append(resp.NotFounds, result.Data == nil)
		}
	}
	return resp
}

// LockResults is the inverse of LockResponse. It does not say when a value was
// committed, so that is given as the latest that it can be.
func LockResults(r *store.LockRequest, resp *pb.PessimisticLockResponse) ([]mvcc.LockResult, error) {
	if err := Error(resp.Errors...); err != nil {
		return nil, err
	}
	results := make([]mvcc.LockResult, len(r.Keys))
	if r.Force && len(resp.Results) != 1 || !r.Force && r.ReturnValues && min(len(resp.Values), len(resp.NotFounds)) != len(results) {
		return nil, fmt.Errorf("incomplete answer to a request for %d locks", len(results))
	}
	for i := range results {
		switch result := &results[i]; {
		case r.Force:
			got := resp.Results[0]
			if result.ForcedOver = ts(got.LockedWithConflictTs); got.Existence {
				result.Data, result.CommitTS = Present(got.Value), result.ForcedOver
			}
		case r.ReturnValues && !resp.NotFounds[i]:
			result.Data = Present(resp.Values[i])
		}
	}
	return results, nil
}

// StatusCheck returns the command of a request.
func StatusCheck(req *pb.CheckTxnStatusRequest) *mvcc.StatusRequest {
	return &mvcc.StatusRequest{
		Primary: req.PrimaryKey, StartTS: ts(req.LockTs), CallerTS: ts(req.CallerStartTs), Now: ts(req.CurrentTs),
		RollbackIfMissing: req.RollbackIfNotExist, ForceSync: req.ForceSyncCommit,
		ForPessimisticLock: req.ResolvingPessimisticLock, VerifyPrimary: req.VerifyIsPrimary,
	}
}

// StatusRequest is the inverse of StatusCheck.
func StatusRequest(r *mvcc.StatusRequest) *pb.CheckTxnStatusRequest {
	return &pb.CheckTxnStatusRequest{
		PrimaryKey: r.Primary, LockTs: uint64(r.StartTS), CallerStartTs: uint64(r.CallerTS), CurrentTs: uint64(r.Now),
		RollbackIfNotExist: r.RollbackIfMissing, ForceSyncCommit: r.ForceSync,
		ResolvingPessimisticLock: r.ForPessimisticLock, VerifyIsPrimary: r.VerifyPrimary,
	}
}

// StatusResponse returns the answer to a status check.
func StatusResponse(primary []byte, s mvcc.Status) *pb.CheckTxnStatusResponse {
	resp := &pb.CheckTxnStatusResponse{CommitVersion: uint64(s.CommitTS), Action: actions.out(s.Action)}
	if s.Lock != nil {
		resp.LockTtl, resp.LockInfo = s.Lock.TTL, HolderInfo(primary, s.Lock)
	}
	return resp
}

// Status is the inverse of StatusResponse.
func Status(resp *pb.CheckTxnStatusResponse) (mvcc.Status, error) {
	s := mvcc.Status{CommitTS: ts(resp.CommitVersion), Action: actions.in(resp.Action, nil)}
	if resp.LockInfo != nil {
		s.Lock = new(Holder(resp.LockInfo))
	}
	return s, Error(resp.Error)
}
