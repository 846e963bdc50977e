package txn_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
)

var (
	errLost    = fmt.Errorf("no answer: %w", errs.ErrUndetermined)
	errRefused = errors.New("connection refused")
)

// A command is a call on its way to the store.
type command struct {
	name string
	keys [][]byte
	in   span.Span // holds the keys, if there are any
	// run carries it out. It may be called late, twice, or never.
	run func() error
}

func (c *command) String() string {
	return strings.TrimSpace(c.name + " " + string(bytes.Join(c.keys, []byte(","))))
}

// A fault stands between a client and the store, and gives the client its answer.
type fault func(*command) error

// A wire is one client's connection to a cluster: a [txn.Store] and no more.
type wire struct {
	*cluster
	// declines, if set, names the keys whose prewrites fall back to two phases.
	declines func(key []byte) bool

	mu    sync.Mutex
	fault fault
	sent  []string
}

func (w *wire) inject(f fault) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fault = f
}

// on applies f to the commands that begin with prefix.
func (w *wire) on(prefix string, f fault) {
	w.inject(func(c *command) error {
		if strings.HasPrefix(c.String(), prefix) {
			return f(c)
		}
		return c.run()
	})
}

// hold keeps back the commands that begin with prefix, until release is called.
func (w *wire) hold(prefix string) (release func()) {
	released := make(chan struct{})
	w.on(prefix, func(c *command) error {
		<-released
		return c.run()
	})
	return func() { close(released) }
}

// dieAt lets nothing through from the first command that begins with prefix.
func (w *wire) dieAt(prefix string) {
	w.on(prefix, func(c *command) error {
		w.inject(refuse)
		return refuse(c)
	})
}

func refuse(*command) error { return errRefused }

func loseReply(c *command) error {
	_ = c.run()
	return errLost
}

// log returns, sorted, the commands sent so far that begin with one of prefixes.
func (w *wire) log(prefixes ...string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(slices.Values(w.sent)), func(c string) bool {
		return !slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(c, p) })
	})
}

func call[T any](ctx context.Context, w *wire, c *command, do func() (T, error)) (zero T, _ error) {
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	var result T
	c.run = func() (err error) {
		if !c.in.Empty() && w.crossesRegions(c.in) {
			return txn.ErrRegionChanged
		}
		result, err = do()
		return err
	}
	w.mu.Lock()
	w.sent = append(w.sent, c.String())
	f := w.fault
	w.mu.Unlock()
	if f == nil {
		f = func(c *command) error { return c.run() }
	}
	if err := f(c); err != nil {
		return zero, err
	}
	return result, nil
}

func send(ctx context.Context, w *wire, c *command, do func() error) error {
	_, err := call(ctx, w, c, func() (struct{}, error) { return struct{}{}, do() })
	return err
}

func onKeys(name string, keys ...[]byte) *command {
	return &command{name: name, keys: keys, in: span.Closed(slices.MinFunc(keys, bytes.Compare), slices.MaxFunc(keys, bytes.Compare))}
}

func onSpan(name string, in span.Span) *command {
	return &command{name: name, keys: [][]byte{in.Start}, in: in}
}

// sent is the context of a write, which its sender cannot take back.
var sent = context.Background()

func (w *wire) Region(_ context.Context, key []byte, reverse bool) (span.Span, error) {
	return w.region(key, reverse), nil
}

func (w *wire) Timestamp(ctx context.Context) (tso.Timestamp, error) {
	return call(ctx, w, &command{name: "timestamp", in: span.None}, w.node.Oracle.Next)
}

func (w *wire) Get(ctx context.Context, r mvcc.Read, key []byte) (mvcc.Value, error) {
	return call(ctx, w, onKeys("get", key), func() (mvcc.Value, error) { return w.node.Store.Get(ctx, r, key) })
}

func (w *wire) BatchGet(ctx context.Context, r mvcc.Read, keys [][]byte) ([]mvcc.Row, bool, error) {
	rows, err := call(ctx, w, onKeys("batchget", keys...), func() ([]mvcc.Row, error) {
		rows, _, err := w.node.Store.BatchGet(ctx, r, keys)
		return rows, err
	})
	return rows, false, err
}

func (w *wire) Scan(ctx context.Context, req *mvcc.ScanRequest) (mvcc.Page, error) {
	return call(ctx, w, onSpan("scan", req.Span), func() (mvcc.Page, error) { return w.node.Store.Scan(ctx, new(*req)) })
}

func (w *wire) ReadFlushed(ctx context.Context, req *store.FlushedRequest) (mvcc.Page, error) {
	return call(ctx, w, onSpan("readflushed", req.Span), func() (mvcc.Page, error) { return w.node.Store.ReadFlushed(ctx, req) })
}

func (w *wire) ScanLocks(ctx context.Context, in span.Span, maxTS tso.Timestamp, limit int) ([]mvcc.KeyLock, error) {
	return call(ctx, w, onSpan("scanlocks", in), func() ([]mvcc.KeyLock, error) { return w.node.Store.ScanLocks(ctx, in, maxTS, limit) })
}

func (w *wire) Prewrite(ctx context.Context, shared *mvcc.PrewriteRequest) (mvcc.PrewriteResult, error) {
	req := *shared
	var keys [][]byte
	for _, m := range req.Mutations {
		keys = append(keys, m.Key)
	}
	name := "prewrite/2pc"
	switch {
	case req.Generation > 0:
		name = "flush"
	case req.OnePhase:
		name = "prewrite/1pc"
	case req.Async:
		name = "prewrite/async"
	}
	if w.declines != nil && slices.ContainsFunc(keys, w.declines) {
		req.MaxCommitTS = 1
	}
	return call(ctx, w, onKeys(name, keys...), func() (mvcc.PrewriteResult, error) { return w.node.Store.Prewrite(sent, &req) })
}

func (w *wire) Commit(ctx context.Context, keys [][]byte, startTS, commitTS tso.Timestamp) error {
	return send(ctx, w, onKeys("commit", keys...), func() error { return w.node.Store.Commit(sent, keys, startTS, commitTS) })
}

func (w *wire) Rollback(ctx context.Context, keys [][]byte, startTS tso.Timestamp) error {
	return send(ctx, w, onKeys("rollback", keys...), func() error { return w.node.Store.Rollback(sent, keys, startTS) })
}

func (w *wire) CheckStatus(ctx context.Context, req *mvcc.StatusRequest) (mvcc.Status, error) {
	return call(ctx, w, onKeys("status", req.Primary), func() (mvcc.Status, error) { return w.node.Store.CheckStatus(sent, req) })
}

func (w *wire) CheckSecondaries(ctx context.Context, keys [][]byte, startTS tso.Timestamp) (mvcc.Secondaries, error) {
	return call(ctx, w, onKeys("secondaries", keys...), func() (mvcc.Secondaries, error) {
		return w.node.Store.CheckSecondaries(sent, keys, startTS)
	})
}

func (w *wire) Heartbeat(ctx context.Context, req *mvcc.HeartbeatRequest) (uint64, error) {
	return call(ctx, w, onKeys("heartbeat", req.Primary), func() (uint64, error) { return w.node.Store.Heartbeat(sent, req) })
}

func (w *wire) Resolve(ctx context.Context, in span.Span, outcomes mvcc.Outcomes) error {
	return send(ctx, w, onSpan("resolve", in), func() error { return w.node.Store.Resolve(sent, in, outcomes) })
}

func (w *wire) Lock(ctx context.Context, shared *store.LockRequest) ([]mvcc.LockResult, error) {
	req := *shared
	return call(ctx, w, onKeys("lock", req.Keys[0].Key), func() ([]mvcc.LockResult, error) { return w.node.Store.Lock(ctx, &req) })
}

func (w *wire) Unlock(ctx context.Context, keys [][]byte, startTS, forUpdateTS tso.Timestamp) error {
	return send(ctx, w, onKeys("unlock", keys...), func() error { return w.node.Store.Unlock(sent, keys, startTS, forUpdateTS) })
}
