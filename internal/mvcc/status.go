package mvcc

import (
	"bytes"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// A StatusRequest asks a primary key for its transaction's fate.
type StatusRequest struct {
	Primary []byte
	StartTS tso.Timestamp
	// CallerTS is the read timestamp to push a live transaction past, if any.
	CallerTS tso.Timestamp
	// Now is what the TTL is measured against. [tso.Max] forces expiry.
	Now tso.Timestamp
	// RollbackIfMissing decides against a transaction that has left no trace.
	RollbackIfMissing bool
	// ForceSync treats an async lock as a plain one, after a fallback.
	ForceSync bool
	// ForPessimisticLock says that the caller met only a pessimistic lock, which
	// can be removed without deciding the transaction.
	ForPessimisticLock bool
	// VerifyPrimary refuses a key whose lock names another primary.
	VerifyPrimary bool
}

// An Action is what a status check did.
type Action string

// The actions of a status check.
const (
	NoAction                 Action = ""
	ExpiredRollback          Action = "expired, rolled back"
	ExpiredPessimisticUnlock Action = "expired, pessimistic lock removed"
	MissingRollback          Action = "missing, rolled back"
	MissingDoNothing         Action = "missing, left alone"
	Pushed                   Action = "pushed"
)

// A Status is a transaction's fate. With neither a lock nor a commit timestamp
// it is rolled back.
type Status struct {
	Lock     *codec.Lock // the primary's, if the transaction is undecided
	CommitTS tso.Timestamp
	Action   Action
}

// CheckStatus reports a transaction's fate, and decides it if the transaction
// is dead. The caller must have raised max_ts to the request's timestamps.
func CheckStatus(snap Snapshot, req *StatusRequest) (Status, []codec.Mod, error) {
	var status Status
	mods, err := eachKey(snap, [][]byte{req.Primary}, func(c *command, key []byte, entry *codec.LockEntry) (err error) {
		switch own := entry.HeldBy(req.StartTS); {
		case entry != nil && entry.Shared && (own != nil || req.ForPessimisticLock):
			// TiKV refuses under any sharers, and client-go then fails whoever asked.
			err = &PrimaryMismatchError{KeyLock{key, entry}}
		case own == nil:
			status, err = c.statusUnlocked(req, entry)
		case !req.VerifyPrimary || bytes.Equal(own.Primary, key):
			status, err = c.statusLocked(req, entry, own)
		case own.Kind == codec.KindPessimistic && !req.ForPessimisticLock:
			// Left from before the transaction settled on this key as its primary.
			c.setEntry(key, nil)
			status, err = c.statusUnlocked(req, nil)
		default:
			err = &PrimaryMismatchError{KeyLock{key, entry}}
		}
		return err
	})
	return status, mods, err
}

func (c *command) statusLocked(req *StatusRequest, entry *codec.LockEntry, own *codec.Lock) (Status, error) {
	if own.Async && !req.ForceSync {
		// It may be committed already; only its secondaries can tell.
		return Status{Lock: own}, nil
	}
	if own.Kind == codec.KindPessimistic {
		// A late request can put a lock over its own transaction's end.
		if f, err := findFate(c.snap, req.Primary, req.StartTS); err != nil || f.known() {
			c.setEntry(req.Primary, nil)
			return Status{CommitTS: f.commitTS}, err
		}
	}
	if req.Now == tso.Max || own.Expired(req.Now) {
		if own.Kind == codec.KindPessimistic && req.ForPessimisticLock {
			c.setEntry(req.Primary, nil)
			return Status{Action: ExpiredPessimisticUnlock}, nil
		}
		return Status{Action: ExpiredRollback}, c.undo(req.Primary, entry, own, true)
	}
	if own.MinCommitTS != 0 && own.MinCommitTS <= req.CallerTS && req.CallerTS != tso.Max {
		own = new(*own)
		own.MinCommitTS = max(req.CallerTS+1, req.Now)
		c.setLock(req.Primary, own)
	}
	if req.CallerTS == tso.Max || req.CallerTS != 0 && req.CallerTS < own.MinCommitTS {
		return Status{Lock: own, Action: Pushed}, nil
	}
	return Status{Lock: own}, nil
}

func (c *command) statusUnlocked(req *StatusRequest, foreign *codec.LockEntry) (Status, error) {
	switch f, err := findFate(c.snap, req.Primary, req.StartTS); {
	case err != nil || f.known():
		return Status{CommitTS: f.commitTS}, err
	case !req.RollbackIfMissing:
		return Status{}, &KeyError{ErrTxnNotFound, req.Primary, req.StartTS}
	case req.ForPessimisticLock:
		return Status{Action: MissingDoNothing}, nil
	default:
		c.forbid(req.Primary, foreign, req.StartTS, &f)
		return Status{Action: MissingRollback}, nil
	}
}
