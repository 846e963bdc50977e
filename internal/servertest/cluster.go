package servertest

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/server"
)

// Patience turns a hang into a failure. No passing test waits for it.
const Patience = 2 * time.Minute

// A Cluster is nodes with disks in memory, and a network between them. Its
// methods, and theirs, belong to the test's goroutine.
type Cluster struct {
	// Nodes are in the order in which they joined, so each one's ID is its index plus one.
	Nodes   []*Node
	Network *Network

	t   testing.TB
	cfg server.Config
	rng *rand.Rand
}

// A Node is a server of a cluster.
type Node struct {
	*Server
	// Skew is added to the node's clock, in nanoseconds.
	Skew atomic.Int64

	cluster *Cluster
	disk    *vfs.MemFS
	dark    atomic.Bool
}

// StartCluster returns once every region has its replicas. Unless cfg says
// otherwise, failures are noticed four times as fast as usual.
func StartCluster(t testing.TB, nodes int, seed uint64, cfg server.Config) *Cluster {
	t.Helper()
	cfg.Tick, cfg.Node.MemoryLimit = cmp.Or(cfg.Tick, 25*time.Millisecond), cmp.Or(cfg.Node.MemoryLimit, 32<<20)
	c := &Cluster{t: t, cfg: cfg, rng: rand.New(rand.NewPCG(seed, 1))}
	c.Network = NewNetwork(seed)
	// Before the nodes' own cleanups: cut off, they have nobody to hand over to.
	defer t.Cleanup(func() {
		for _, n := range c.Nodes {
			c.Network.Isolate(n.Addr)
		}
	})
	for range nodes {
		c.Add()
	}
	c.AwaitReplicas(min(nodes, 3))
	return c
}

// Add starts a node with an empty disk, which joins those that there are.
func (c *Cluster) Add() *Node {
	c.t.Helper()
	n := &Node{cluster: c, disk: vfs.NewCrashableMem()}
	cfg := c.cfg
	var address atomic.Value
	address.Store("")
	cfg.Dial = c.Network.Options(func() string { return address.Load().(string) })
	cfg.Join, cfg.Node.Dir, cfg.Node.FS = c.Addrs(), "data", n.powered()
	cfg.Node.Clock = func() time.Time { return time.Now().Add(time.Duration(n.Skew.Load())) }
	if cfg.Node.Logger != nil {
		cfg.Node.Logger = cfg.Node.Logger.With("on", len(c.Nodes)+1)
	}
	n.Server = Start(c.t, cfg)
	address.Store(n.Addr)
	n.Config.Join = nil
	c.Nodes = append(c.Nodes, n)
	return n
}

var errPowerCut = errors.New("the power is cut")

func (n *Node) powered() vfs.FS {
	return errorfs.Wrap(n.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if n.dark.Load() && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData || op.Kind == errorfs.OpFileSyncTo) {
			return errPowerCut
		}
		return nil
	}))
}

// CutPower stops the node without a word, and loses some or all of what it had
// not synced. Restart turns it on again.
func (n *Node) CutPower() {
	c := n.cluster
	c.Network.Isolate(n.Addr)
	n.dark.Store(true)
	if n.running != nil {
		_ = n.running.Close() // it cannot sync
		n.running = nil
	}
	n.disk = n.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * c.rng.IntN(3), RNG: c.rng})
	n.Config.Node.FS = n.powered()
	n.dark.Store(false)
	c.Network.rejoin(n.Addr)
}

// Running reports whether the node has been started and not stopped since.
func (n *Node) Running() bool { return n.running != nil }

// Addrs returns the addresses of the nodes that are running.
func (c *Cluster) Addrs() (addrs []string) {
	for _, n := range c.Nodes {
		if n.Running() {
			addrs = append(addrs, n.Addr)
		}
	}
	return addrs
}

// Await calls try until it returns nil.
func Await(t testing.TB, what string, try func() error) {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(20 * time.Millisecond) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
	}
}

// AwaitStatus returns the first status that is accepted, as a running node gives it.
func (c *Cluster) AwaitStatus(what string, accept func(backend.Status) bool) (status backend.Status) {
	c.t.Helper()
	turn := 0
	Await(c.t, what, func() (err error) {
		for turn++; !c.Nodes[turn%len(c.Nodes)].Running(); {
			turn++
		}
		if status, err = c.Nodes[turn%len(c.Nodes)].StatusOver(nil); err == nil && !accept(status) {
			return fmt.Errorf("%d regions with at least %d replicas, on %+v", status.Regions, status.MinReplicas, status.Nodes)
		}
		return err
	})
	return status
}

// AwaitReplicas waits until everything has n replicas that are up and caught up.
func (c *Cluster) AwaitReplicas(n int) backend.Status {
	c.t.Helper()
	return c.AwaitStatus(fmt.Sprint(n, " replicas"), func(s backend.Status) bool { return s.MinReplicas >= n })
}
