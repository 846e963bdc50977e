package wire

import (
	"errors"
	"strings"

	"github.com/dgryski/go-farm"
	"github.com/pingcap/kvproto/pkg/deadlock"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/lockwait"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/store"
)

// ErrReplyTooLarge refuses a read whose answer would pass the server's limit. A
// short page would say that the region has no more, so it cannot be cut.
var ErrReplyTooLarge = errors.New("reply too large")

// names are for the errors that travel as text. Clients look for some of them.
var names = pairs[error, string]{
	{mvcc.ErrLockNotFound, "TxnLockNotFound"},
	{mvcc.ErrPessimisticLockNotFound, "PessimisticLockNotFound"},
	{mvcc.ErrPessimisticLockRolledBack, "PessimisticLockRolledBack"},
	{mvcc.ErrLockTypeMismatch, "LockTypeNotMatch"},
	{mvcc.ErrInvalid, "InvalidRequest"},
	{ErrReplyTooLarge, "ReplyTooLarge"},
	{ErrElsewhere, "NotReady"},
	{errs.ErrSnapshotTooOld, "SnapshotTooOld"},
	{errs.ErrTooLarge, "TooLarge"},
	{errs.ErrDiskFull, "DiskFull"},
	{errs.ErrCorrupt, "Corrupt"},
	{errors.ErrUnsupported, "Unsupported"},
}

// ErrorText returns an error's message, after the name of its kind if it has one.
func ErrorText(err error) string {
	for _, name := range names {
		if errors.Is(err, name.ours) {
			return name.theirs + ": " + err.Error()
		}
	}
	if _, ok := errors.AsType[*mvcc.CommittedError](err); ok {
		return "Committed: " + err.Error()
	}
	return err.Error()
}

// TextError is the inverse of ErrorText. TiKV puts the name inside other words.
func TextError(text string) error {
	head, rest, _ := strings.Cut(text, ": ")
	for _, name := range names {
		if strings.Contains(head, name.theirs) {
			return &named{name.ours, rest}
		}
	}
	return errors.New(text)
}

type named struct {
	kind error
	text string
}

func (e *named) Error() string { return e.text }
func (e *named) Unwrap() error { return e.kind }

var reasons = pairs[mvcc.ConflictReason, pb.WriteConflict_Reason]{
	{mvcc.ReasonOptimistic, pb.WriteConflict_Optimistic},
	{mvcc.ReasonPessimisticRetry, pb.WriteConflict_PessimisticRetry},
	{mvcc.ReasonSelfRolledBack, pb.WriteConflict_SelfRolledBack},
	{mvcc.ReasonCheckTS, pb.WriteConflict_RcCheckTs},
	{mvcc.ReasonLazyCheck, pb.WriteConflict_LazyUniquenessCheck},
}

// KeyErrors returns a command's refusal: one entry, or one for each lock.
func KeyErrors(err error) []*pb.KeyError {
	blocked, ok := errors.AsType[*mvcc.LockedError](err)
	if !ok {
		return []*pb.KeyError{keyError(err)}
	}
	all := make([]*pb.KeyError, len(blocked.Locks))
	for i, l := range blocked.Locks {
		all[i] = &pb.KeyError{Locked: LockInfo(l)}
	}
	if timeout, ok := errors.AsType[*store.WaitTimeoutError](err); ok && timeout.SinceHandover > 0 {
		all[0].Locked.DurationToLastUpdateMs = uint64(max(timeout.SinceHandover.Milliseconds(), 1))
	}
	return all
}

func keyError(err error) *pb.KeyError {
	switch e := err.(type) { //nolint:errorlint // commands return these bare
	case *mvcc.ConflictError:
		return &pb.KeyError{Retryable: e.Error(), Conflict: &pb.WriteConflict{
			StartTs: uint64(e.StartTS), ConflictTs: uint64(e.OtherStartTS), ConflictCommitTs: uint64(e.OtherCommitTS),
			Key: e.Key, Primary: e.Primary, Reason: reasons.out(e.Reason),
		}}
	case *mvcc.AssertionError:
		return &pb.KeyError{AssertionFailed: &pb.AssertionFailed{
			StartTs: uint64(e.StartTS), Key: e.Key, Assertion: assertions.out(e.Assertion),
			ExistingStartTs: uint64(e.ExistingStartTS), ExistingCommitTs: uint64(e.ExistingCommitTS),
		}}
	case *mvcc.CommitTSExpiredError:
		return &pb.KeyError{CommitTsExpired: &pb.CommitTsExpired{
			StartTs: uint64(e.StartTS), AttemptedCommitTs: uint64(e.CommitTS), Key: e.Key, MinCommitTs: uint64(e.MinCommitTS),
		}}
	case *mvcc.PrimaryMismatchError:
		return &pb.KeyError{PrimaryMismatch: &pb.PrimaryMismatch{LockInfo: LockInfo(e.KeyLock)}}
	case *lockwait.DeadlockError:
		// The last wait is the victim's, and the one before it is for a key that the victim holds.
		n := len(e.Chain)
		own, held := e.Chain[n-1], e.Chain[(2*n-2)%n].Key
		return &pb.KeyError{Deadlock: &pb.Deadlock{
			LockTs: uint64(own.Holder), LockKey: own.Key, DeadlockKey: held, DeadlockKeyHash: farm.Fingerprint64(held),
			WaitChain: WaitEntries(e.Chain),
		}}
	case *LostLockError:
		return &pb.KeyError{Retryable: ErrorText(e), XXX_unrecognized: lostLockFields(e.Key, &e.Records)}
	case *mvcc.KeyError:
		if errors.Is(e, errs.ErrKeyExists) {
			return &pb.KeyError{AlreadyExist: &pb.AlreadyExist{Key: e.Key}}
		}
		if errors.Is(e, mvcc.ErrLockNotFound) {
			return &pb.KeyError{Retryable: ErrorText(e), XXX_unrecognized: lostLockFields(e.Key, nil)}
		}
		if errors.Is(e, mvcc.ErrTxnNotFound) {
			return &pb.KeyError{TxnNotFound: &pb.TxnNotFound{StartTs: uint64(e.StartTS), PrimaryKey: e.Key}}
		}
	}
	return &pb.KeyError{Abort: ErrorText(err)}
}

// WaitEntries describes who waits for whom.
func WaitEntries(waits []lockwait.Wait) (entries []*deadlock.WaitForEntry) {
	for _, w := range waits {
		entries = append(entries, &deadlock.WaitForEntry{
			Txn: uint64(w.Txn), WaitForTxn: uint64(w.Holder), Key: w.Key, KeyHash: farm.Fingerprint64(w.Key), ResourceGroupTag: w.Tag,
		})
	}
	return entries
}

// Error is the inverse of KeyErrors. It is nil for no entries, or a nil one.
func Error(all ...*pb.KeyError) error {
	var locks []mvcc.KeyLock
	for _, e := range all {
		switch {
		case e == nil:
		case e.Locked != nil:
			locks = append(locks, KeyLock(e.Locked))
		default:
			return refusal(e)
		}
	}
	if locks == nil {
		return nil
	}
	return &mvcc.LockedError{Locks: locks}
}

func refusal(e *pb.KeyError) error {
	switch {
	case e.Conflict != nil:
		c := e.Conflict
		return &mvcc.ConflictError{
			Reason: reasons.in(c.Reason, nil), Key: c.Key, Primary: c.Primary,
			StartTS: ts(c.StartTs), OtherStartTS: ts(c.ConflictTs), OtherCommitTS: ts(c.ConflictCommitTs),
		}
	case e.AlreadyExist != nil:
		return &mvcc.KeyError{Cause: errs.ErrKeyExists, Key: e.AlreadyExist.Key}
	case e.TxnNotFound != nil:
		return &mvcc.KeyError{Cause: mvcc.ErrTxnNotFound, Key: e.TxnNotFound.PrimaryKey, StartTS: ts(e.TxnNotFound.StartTs)}
	case e.CommitTsExpired != nil:
		c := e.CommitTsExpired
		return &mvcc.CommitTSExpiredError{Key: c.Key, StartTS: ts(c.StartTs), CommitTS: ts(c.AttemptedCommitTs), MinCommitTS: ts(c.MinCommitTs)}
	case e.PrimaryMismatch != nil:
		return &mvcc.PrimaryMismatchError{KeyLock: KeyLock(e.PrimaryMismatch.LockInfo)}
	case e.Deadlock != nil:
		cycle := new(lockwait.DeadlockError)
		for _, w := range e.Deadlock.WaitChain {
			cycle.Chain = append(cycle.Chain, lockwait.Wait{Txn: ts(w.Txn), Holder: ts(w.WaitForTxn), Key: w.Key})
		}
		return cycle
	case e.Retryable != "" || e.Abort != "":
		return TextError(e.Retryable + e.Abort)
	}
	return errors.New(e.String())
}
