// Package remote gives the API of package perkv over the network.
//
// [Dial] returns an ordinary [perkv.DB]. Its transactions use only TiKV's
// protocol. What that has no words for, such as GC, Hold, History, Check and
// Status, goes to perkv's own admin service, and is [errors.ErrUnsupported] on a
// server without one.
//
// # Differences from an embedded DB
//
//   - A call waits up to 20 seconds for a server that is away. A commit whose
//     outcome cannot be found out in that time fails with [perkv.ErrUndetermined].
//   - A read waits for a transaction that is in the middle of committing.
//   - Nothing keeps writers out of a range, so an Update whose scan is always
//     overtaken by new keys retries until its context ends.
//   - A transaction can lose its locks, and so conflict, if the server restarts or
//     hears nothing from the program for three seconds.
//
// # Process-wide effects
//
// Dial is built on TiKV's Go client, which keeps its settings per process.
//
//   - The first Dial silences its logger, which a program can set again afterwards
//     with github.com/pingcap/log.
//   - A Dial with TLS sets the certificates of its health probes, so all DBs in one
//     process should use the same.
//   - Dial turns on its pool of buffers and, unless the program has chosen a number,
//     gives it one connection to a store for every four cores, up to four.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/tikv/client-go/v2/config"
	"github.com/tikv/client-go/v2/tikv"
	pd "github.com/tikv/pd/client"
	"github.com/tikv/pd/client/opt"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/txn"
)

// Options configure a connection. The zero value is the default.
type Options struct {
	// CAFile, CertFile and KeyFile are PEM files for mutual TLS: all three, or none.
	CAFile, CertFile, KeyFile string
	// ReadOnly refuses writes, as in [perkv.Options].
	ReadOnly bool
	// MemoryLimit sizes the buffers of transactions as it does in [perkv.Options].
	MemoryLimit int64
	// Logger receives reports of faults in the background. Nil is silent.
	Logger *slog.Logger
}

// Dial connects to a server, or to a cluster by some of its nodes, each given as
// host:port. ctx bounds only the connecting. Nil options are the defaults.
func Dial(ctx context.Context, addrs []string, opts *Options) (*perkv.DB, error) {
	opts = cmp.Or(opts, &Options{})
	c, err := connect(ctx, addrs, opts)
	if err != nil {
		return nil, fmt.Errorf("dial %q: %w", addrs, err)
	}
	db, _ := backend.NewDB(c.client, c, opts.ReadOnly).(*perkv.DB)
	return db, nil
}

// A conn is the [backend.Backend] and the [txn.Store] of a remote DB.
type conn struct {
	admin
	pd      pd.Client
	regions *tikv.RegionCache
	rpc     tikv.Client
	client  *txn.Client
	hold    serviceHold

	open  context.Context
	close context.CancelCauseFunc
	// queueing keeps close away from [conn.askTimestamp].
	queueing sync.RWMutex
}

func connect(ctx context.Context, addrs []string, opts *Options) (*conn, error) {
	memoryLimit, err := node.CheckMemoryLimit(opts.MemoryLimit)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	c := new(conn)
	if err := c.init(opts); err != nil {
		return nil, err
	}
	if addrs, err = reach(ctx, addrs, c.transport.TLSClientConfig); err != nil {
		return nil, err
	}
	security := config.NewSecurity(opts.CAFile, opts.CertFile, opts.KeyFile, nil)
	configureProcess(security)
	c.open, c.close = context.WithCancelCause(context.Background())
	giveUp := context.AfterFunc(ctx, func() { c.close(ctx.Err()) })
	placement, err := pd.NewClientWithContext(c.open, addrs, pd.SecurityOption{CAPath: opts.CAFile, CertPath: opts.CertFile, KeyPath: opts.KeyFile},
		opt.WithMaxErrorRetry(2), opt.WithCustomTimeoutOption(requestTimeout), opt.WithInitMetricsOption(false))
	if giveUp(); err != nil {
		c.close(err)
		return nil, cmp.Or(ctx.Err(), err)
	}
	codec := tikv.NewCodecPDClient(tikv.ModeTxn, placement)
	c.pd, c.regions = codec, tikv.NewRegionCache(codec)
	c.rpc = fullDiskClient{tikv.NewRPCClient(tikv.WithSecurity(security), tikv.WithCodec(codec.GetCodec()))}
	c.admin.members = c.members
	c.client = txn.NewClient(c, node.TxnLimits(memoryLimit))
	c.client.Holds = &c.hold
	if err := c.hold.start(ctx, c, cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))); err != nil {
		return nil, errors.Join(err, c.disconnect())
	}
	return c, nil
}

// members returns the URLs of placement's members, the leader's first.
func (c *conn) members() []string {
	leader, all := c.pd.GetLeaderURL(), slices.Clone(c.pd.GetServiceDiscovery().GetServiceURLs())
	return append([]string{leader}, slices.DeleteFunc(all, func(url string) bool { return url == leader })...)
}

// Err implements [backend.Backend].
func (c *conn) Err() error {
	if c.open.Err() != nil {
		return errs.ErrClosed
	}
	return nil
}

// Close finishes the commits under way, and gives up the locks and the hold. Those
// lapse by themselves, so they are not worth a long wait.
func (c *conn) Close() error {
	c.client.Close()
	disconnect := sync.OnceValue(c.disconnect)
	defer time.AfterFunc(farewellTimeout, func() { _ = disconnect() }).Stop()
	c.client.Abandon()
	c.hold.stop(c.open)
	return disconnect()
}

func (c *conn) disconnect() error {
	c.queueing.Lock()
	c.close(errs.ErrClosed)
	c.queueing.Unlock()
	c.admin.disconnect()
	c.regions.Close()
	c.pd.Close()
	return c.rpc.Close()
}

// Inspect first lets this DB's commits replace their locks.
func (c *conn) Inspect(ctx context.Context, key []byte) (store.Records, error) {
	c.client.Wait()
	return c.admin.Inspect(ctx, key)
}

// History waits as Inspect does.
func (c *conn) History(ctx context.Context, key []byte, yield func(backend.Version) bool) error {
	c.client.Wait()
	return c.admin.History(ctx, key, yield)
}

// Collect first lets go of what this DB no longer reads.
func (c *conn) Collect(ctx context.Context) error {
	c.client.Wait()
	if err := c.hold.refresh(ctx); err != nil {
		return err
	}
	return c.admin.Collect(ctx)
}
