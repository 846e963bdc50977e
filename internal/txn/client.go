// Package txn is the Percolator coordinator: it turns a transaction's reads and
// writes into the commands of package mvcc.
//
// Reads go to a snapshot and writes to a buffer. How the buffer is committed
// depends on what lies below:
//
//   - A [Local] store commits any buffer in one validated step.
//   - A [Store] offers only the commands of the wire, region by region. There
//     the coordinator picks one-phase, async or two-phase commit, keeps its locks
//     alive, and settles the locks of transactions that have died.
//
// On either, a transaction that outgrows its buffer flushes it as locks, and
// commits by its primary.
//
// # Invariants
//
//   - A serializable transaction commits at C only if all that it read is
//     unchanged at C.
//   - A transaction whose outcome is unknown is never rolled back, and no other
//     fails with errs.ErrUndetermined.
//   - A transaction that has ended holds nothing, or else others can tell that
//     it has ended.
package txn

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

// ErrRegionChanged is a [Store]'s answer to a command whose keys are no longer in
// one region. The command did nothing. A command of one key never gets it.
var ErrRegionChanged = errors.New("region changed")

// A Store is the commands of the wire. Each must keep within one region.
//
// A command that may or may not have run fails with errs.ErrUndetermined. Any
// other error means that it did not.
type Store interface {
	Timestamp(context.Context) (tso.Timestamp, error)
	// Region returns the region that holds key or, in reverse, the keys just
	// below it. In reverse an empty key is the end of the key space.
	Region(ctx context.Context, key []byte, reverse bool) (span.Span, error)

	Get(ctx context.Context, r mvcc.Read, key []byte) (mvcc.Value, error)
	BatchGet(ctx context.Context, r mvcc.Read, keys [][]byte) (rows []mvcc.Row, provisional bool, err error)
	Scan(context.Context, *mvcc.ScanRequest) (mvcc.Page, error)
	ReadFlushed(context.Context, *store.FlushedRequest) (mvcc.Page, error)
	ScanLocks(ctx context.Context, in span.Span, maxTS tso.Timestamp, limit int) ([]mvcc.KeyLock, error)

	Prewrite(context.Context, *mvcc.PrewriteRequest) (mvcc.PrewriteResult, error)
	Commit(ctx context.Context, keys [][]byte, startTS, commitTS tso.Timestamp) error
	Rollback(ctx context.Context, keys [][]byte, startTS tso.Timestamp) error
	CheckStatus(context.Context, *mvcc.StatusRequest) (mvcc.Status, error)
	CheckSecondaries(ctx context.Context, keys [][]byte, startTS tso.Timestamp) (mvcc.Secondaries, error)
	Heartbeat(context.Context, *mvcc.HeartbeatRequest) (ttl uint64, err error)
	Resolve(ctx context.Context, in span.Span, outcomes mvcc.Outcomes) error
	Lock(context.Context, *store.LockRequest) ([]mvcc.LockResult, error)
	Unlock(ctx context.Context, keys [][]byte, startTS, forUpdateTS tso.Timestamp) error
}

// A Local is a store in this process that has no other client. No lock's owner
// can have died unnoticed, so locks need neither TTL nor heartbeat.
// [store.Embedded] documents the methods.
type Local interface {
	Store
	mvcc.Judge
	CommitValidated(context.Context, *store.CommitRequest) (store.Ordered, error)
	ReadTimestamp() (tso.Timestamp, error)
	Sync() error
	RaiseGate(ctx context.Context, owner tso.Timestamp, spans []span.Span) error
	RenameGate(owner tso.Timestamp)
	WidenGate(key []byte)
	LowerGate()
}

// Holds keeps snapshots from being collected. [gc.Holds] documents the methods.
type Holds interface {
	Enter(ctx context.Context, brief bool) *gc.Pin
	EnterAt(context.Context, tso.Timestamp) (*gc.Pin, error)
}

// Limits bound what one transaction keeps in memory, in bytes.
type Limits struct {
	// Buffer is the size at which the write buffer is flushed.
	Buffer int
	// Pinned is the most that may stay in the buffer through a flush.
	Pinned int
	// Reads is the size at which the read set is made coarser.
	Reads int
}

const (
	// lockTTL is how long a lock outlives its owner's last heartbeat.
	lockTTL = 3 * time.Second

	// The most bytes of keys and values in one command.
	wireBatch  = 16 << 10
	localBatch = 1 << 20
	// wireParallel is how many commands a transaction has under way at once.
	wireParallel = 16
)

// A Client runs transactions. It is safe for concurrent use.
type Client struct {
	// Holds, if set before the first transaction, keeps their snapshots from being collected.
	Holds Holds

	store       Store
	local       Local // nil over the wire
	limits      Limits
	parallel    int
	batchSize   int
	scanLengths scanLengths

	// commits are those under way over the wire, and secondaries what they leave to do.
	commits, secondaries tasks
	// holders has, as its keys, the holdings that have a primary over the wire.
	holders sync.Map
	closed  chan struct{}
}

// NewClient returns a client of s, which may be a [Local].
func NewClient(s Store, limits Limits) *Client {
	c := &Client{store: s, limits: limits, batchSize: wireBatch, parallel: wireParallel, closed: make(chan struct{})}
	if local, ok := s.(Local); ok {
		// One batch at a time: they are large enough to want the same latches.
		c.local, c.batchSize, c.parallel = local, localBatch, 1
	}
	return c
}

// now returns a new timestamp.
func (c *Client) now(ctx context.Context) (tso.Timestamp, error) {
	ts, err := c.store.Timestamp(ctx)
	return ts, notCommitted(err)
}
