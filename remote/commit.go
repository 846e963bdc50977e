package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/tikv/client-go/v2/tikvrpc"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
	"github.com/perkv/perkv/internal/wire"
)

// These commands can commit a transaction. So once sent they outlast their
// context for a while, and they mind an attempt that got no answer.

// undetermined keeps only the words of the cause, which is not the outcome.
func undetermined(cause error) error {
	return fmt.Errorf("%w: %s", errs.ErrUndetermined, cause.Error())
}

func (c *conn) Prewrite(ctx context.Context, r *mvcc.PrewriteRequest) (mvcc.PrewriteResult, error) {
	to := route{first: r.Mutations[0].Key, last: r.Mutations[len(r.Mutations)-1].Key}
	if r.Generation > 0 {
		resp, err := send[pb.FlushResponse](ctx, c, to, tikvrpc.NewRequest(tikvrpc.CmdFlush, wire.FlushRequest(r)))
		return mvcc.PrewriteResult{}, cmp.Or(err, wire.Error(resp.Errors...))
	}
	if err := ctx.Err(); err != nil {
		return mvcc.PrewriteResult{}, err
	}
	ctx, cancel := txn.Linger(ctx)
	defer cancel()
	resp, lost, err := exchange[pb.PrewriteResponse](ctx, c, to, tikvrpc.NewRequest(tikvrpc.CmdPrewrite, wire.PrewriteRequest(r)))
	refusal := wire.Error(resp.Errors...)
	switch {
	case err == nil && refusal == nil:
		return mvcc.PrewriteResult{MinCommitTS: tso.Timestamp(resp.MinCommitTs), CommitTS: tso.Timestamp(resp.OnePcCommitTs)}, nil
	case !lost || !r.Async && !r.OnePhase:
		return mvcc.PrewriteResult{}, cmp.Or(err, refusal)
	case err == nil || errors.Is(err, txn.ErrRegionChanged):
		return c.settleLost(ctx, r, refusal)
	}
	return mvcc.PrewriteResult{}, undetermined(err)
}

// settleLost finds out whether a prewrite that got no answer has run, and if not
// keeps it from running later. A refusal of its retry shows neither.
func (c *conn) settleLost(ctx context.Context, r *mvcc.PrewriteRequest, refusal error) (mvcc.PrewriteResult, error) {
	var all mvcc.Secondaries
	// Key by key, since the region may have split.
	for _, m := range r.Mutations {
		state, err := c.CheckSecondaries(ctx, [][]byte{m.Key}, r.StartTS)
		switch {
		case err != nil:
			return mvcc.PrewriteResult{}, undetermined(err)
		case state.CommitTS != 0 && r.OnePhase:
			return mvcc.PrewriteResult{CommitTS: state.CommitTS}, nil
		case state.CommitTS != 0:
			return mvcc.PrewriteResult{MinCommitTS: state.CommitTS}, nil
		case len(state.Locks) == 0:
			return mvcc.PrewriteResult{}, cmp.Or[error](refusal, &mvcc.ConflictError{Reason: mvcc.ReasonSelfRolledBack, Key: m.Key, StartTS: r.StartTS})
		}
		all.Locks = append(all.Locks, state.Locks...)
	}
	minCommitTS, _ := all.Outcome() // zero if it fell back to two phases
	return mvcc.PrewriteResult{MinCommitTS: minCommitTS}, nil
}

func (c *conn) Commit(ctx context.Context, keys [][]byte, startTS, commitTS tso.Timestamp) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := txn.Linger(ctx)
	defer cancel()
	req := &pb.CommitRequest{Keys: keys, StartVersion: uint64(startTS), CommitVersion: uint64(commitTS)}
	resp, lost, err := exchange[pb.CommitResponse](ctx, c, toKeys(keys), tikvrpc.NewRequest(tikvrpc.CmdCommit, req))
	err = cmp.Or(err, wire.Error(resp.Error))
	// A lost attempt would meet the first two as well. Only secondaries get the third.
	if err == nil || !lost || errors.Is(err, mvcc.ErrLockNotFound) || resp.Error.GetCommitTsExpired() != nil || errors.Is(err, txn.ErrRegionChanged) {
		return err
	}
	return undetermined(err)
}
