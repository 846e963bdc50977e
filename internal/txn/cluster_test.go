package txn_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// lockTTL is the coordinator's.
const lockTTL = 3 * time.Second

var (
	roomy = txn.Limits{Buffer: 1 << 20, Pinned: 1 << 20, Reads: 1 << 20}
	// tiny flushes at every third short write, and merges a few reads into spans.
	tiny = txn.Limits{Buffer: 500, Pinned: 1 << 20, Reads: 200}

	optimistic  = txn.Options{}
	pessimistic = txn.Options{Pessimistic: true}
	readOnly    = txn.Options{ReadOnly: true}
)

// A cluster is one real store, cut into regions.
type cluster struct {
	t *testing.T
	// ctx ends after ten minutes of the bubble's time, which turns a hang into a failure.
	ctx     context.Context
	node    *node.Node
	clients []*txn.Client

	cutting sync.Mutex
	cuts    []string
}

// inCluster runs a test on a fake clock, with regions that begin at b, c and d.
func inCluster(t *testing.T, test func(c *cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		n, err := node.Open(node.Config{Dir: "data", FS: vfs.NewMem(), MemoryLimit: 16 << 20})
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		c := &cluster{t: t, ctx: ctx, node: n, cuts: []string{"b", "c", "d"}}
		defer func() {
			cancel()
			c.quiesce()
			c.ok(n.Close())
		}()
		test(c)
	})
}

// eachCase runs a test in a new cluster for each of some named cases.
func eachCase[T any](t *testing.T, cases map[string]T, test func(*cluster, T)) {
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		t.Run(name, func(t *testing.T) { inCluster(t, func(c *cluster) { test(c, cases[name]) }) })
	}
}

func (c *cluster) split(at string) {
	c.cutting.Lock()
	defer c.cutting.Unlock()
	if i, found := slices.BinarySearch(c.cuts, at); !found {
		c.cuts = slices.Insert(c.cuts, i, at)
	}
}

func (c *cluster) region(key []byte, reverse bool) (region span.Span) {
	c.cutting.Lock()
	defer c.cutting.Unlock()
	i, found := slices.BinarySearch(c.cuts, string(key))
	if reverse && len(key) == 0 {
		i = len(c.cuts)
	} else if found && !reverse {
		i++
	}
	if i > 0 {
		region.Start = []byte(c.cuts[i-1])
	}
	if i < len(c.cuts) {
		region.End = []byte(c.cuts[i])
	}
	return region
}

func (c *cluster) crossesRegions(in span.Span) bool {
	return !in.Beyond(c.region(in.Start, false), false).Empty()
}

// A client is a coordinator, with the wire that it talks over unless it is local.
type client struct {
	*txn.Client
	*wire
}

func (c *cluster) connect(limits txn.Limits) client {
	w := &wire{cluster: c}
	return c.newClient(w, w, limits)
}

func (c *cluster) embed(limits txn.Limits) client {
	return c.newClient(store.Embedded{Store: c.node.Store}, &wire{cluster: c}, limits)
}

func (c *cluster) newClient(s txn.Store, w *wire, limits txn.Limits) client {
	coordinator := txn.NewClient(s, limits)
	c.clients = append(c.clients, coordinator)
	return client{coordinator, w}
}

type connector = func(*cluster, txn.Limits) client

var bothStores = map[string]connector{"wire": (*cluster).connect, "local": (*cluster).embed}

// eachSeed runs a test on both stores with each of some seeds, or of fewer under -short.
func eachSeed(t *testing.T, seeds, short uint64, test func(*cluster, connector, uint64)) {
	if testing.Short() {
		seeds = short
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			eachCase(t, bothStores, func(c *cluster, connect connector) { test(c, connect, seed) })
		})
	}
}

// quiesce waits for all that the clients do in the background.
func (c *cluster) quiesce() {
	synctest.Wait()
	for _, coordinator := range c.clients {
		coordinator.Wait()
	}
}

func (c *cluster) ok(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) fails(err, want error) {
	c.t.Helper()
	if !errors.Is(err, want) {
		c.t.Fatalf("got error %v, want %v", err, want)
	}
}

func (c *cluster) now() tso.Timestamp {
	ts, err := c.node.Oracle.Next()
	c.ok(err)
	return ts
}

func (c client) begin(opts txn.Options) *txn.Txn {
	c.t.Helper()
	tx := new(txn.Txn)
	c.ok(c.Begin(c.ctx, tx, opts))
	return tx
}

func (c client) run(opts txn.Options, fn func(*txn.Txn) error) error {
	tx := new(txn.Txn)
	return c.Run(c.ctx, tx, opts, func() error { return fn(tx) })
}

// load commits one value to keys, and waits until no lock of that is left.
func (c *cluster) load(value string, keys ...string) {
	c.t.Helper()
	loader := c.connect(roomy)
	c.ok(loader.run(optimistic, func(tx *txn.Txn) error { return put(tx, value, keys...) }))
	loader.Wait()
}

func put(tx *txn.Txn, value string, keys ...string) error {
	for _, key := range keys {
		if err := tx.Put([]byte(key), []byte(value)); err != nil {
			return err
		}
	}
	return nil
}

// touch is for a read whose answer does not matter.
func touch(_ []byte, err error) error {
	if errors.Is(err, errs.ErrNotFound) {
		return nil
	}
	return err
}

// start runs fn in the background until it blocks.
func start(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	synctest.Wait()
	return done
}

// A state is the contents of a store, or of some of it.
type state map[string]string

func filled(value string, keys ...string) state {
	s := state{}
	for _, key := range keys {
		s[key] = value
	}
	return s
}

func between(start, end string) txn.Range {
	return txn.Range{Span: span.Span{Start: []byte(start), End: []byte(end)}}
}

func scan(tx *txn.Txn, r txn.Range) (state, error) {
	s := state{}
	return s, tx.Scan(r, func(key, value []byte) bool {
		s[string(key)] = string(value)
		return true
	})
}

func (c *cluster) contents() state {
	c.t.Helper()
	s, err := scan(c.connect(roomy).begin(readOnly), txn.Range{})
	c.ok(err)
	return s
}

func (c *cluster) same(got, want state) {
	c.t.Helper()
	if !maps.Equal(got, want) {
		c.t.Fatalf("got %.8v, want %.8v", got, want)
	}
}

func (c *cluster) sameLog(got []string, want string) {
	c.t.Helper()
	if got := strings.Join(got, "; "); got != want {
		c.t.Fatalf("sent %q, want %q", got, want)
	}
}

func (c *cluster) inspect(key string) store.Records {
	c.t.Helper()
	r, err := c.node.Store.Inspect(c.ctx, []byte(key))
	c.ok(err)
	return r
}

// clean requires that keys have no lock, and no long value without its record.
func (c *cluster) clean(keys ...string) {
	c.t.Helper()
	locks, err := c.node.Store.ScanLocks(c.ctx, span.Span{}, c.now(), 1)
	if c.ok(err); len(locks) > 0 {
		c.t.Fatalf("%q is still locked: %+v", locks[0].Key, locks[0].Entry)
	}
	for _, key := range keys {
		r := c.inspect(key)
		if r.Lock != nil {
			c.t.Fatalf("%q is still locked: %+v", key, r.Lock)
		}
		for _, v := range r.Values {
			if !slices.ContainsFunc(r.Writes, func(w codec.Version) bool { return w.StartTS == v.StartTS && w.Kind == codec.KindPut }) {
				c.t.Fatalf("%q has an orphaned value of transaction %d", key, v.StartTS)
			}
		}
	}
}

func asKeys(keys ...string) [][]byte {
	return bytes.Fields([]byte(strings.Join(keys, " ")))
}
