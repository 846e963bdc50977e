package monitor_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/monitor"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

// patience turns a hang into a failure. No passing test waits for it.
const patience = 2 * time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func awaitText(t *testing.T, read func() string, want ...string) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		got := read()
		missing := slices.IndexFunc(want, func(w string) bool { return !strings.Contains(got, w) })
		if missing < 0 {
			return
		}
		if time.Since(start) > patience {
			t.Fatalf("%q never showed in:\n%s", want[missing], got)
		}
	}
}

func fetch(t *testing.T, url string) (status int, body string) {
	t.Helper()
	resp, err := http.Get(url)
	must(t, err)
	defer resp.Body.Close()
	all, err := io.ReadAll(resp.Body)
	must(t, err)
	return resp.StatusCode, string(all)
}

// A fixture is a monitor of a real node, in a cluster that is made up.
type fixture struct {
	*node.Node
	t   *testing.T
	url string
}

func newFixture(t *testing.T, regions int) *fixture {
	n, err := node.Open(node.Config{Dir: "db", FS: vfs.NewMem(), MemoryLimit: 256 << 20})
	must(t, err)
	cluster := threeNodes(regions)
	m := monitor.New(monitor.Source{
		Node: n, Address: "one:2379", Explore: n.Store.Explore,
		Cluster: func(context.Context) monitor.Cluster { return cluster },
	})
	mux := http.NewServeMux()
	m.Mount(mux)
	site := httptest.NewServer(mux)
	var running sync.WaitGroup
	running.Go(func() { m.Run(t.Context()) })
	t.Cleanup(func() {
		site.Close()
		running.Wait()
		must(t, n.Close())
	})
	return &fixture{n, t, site.URL}
}

// threeNodes has region 1500 without a leader, and behind on the third node.
func threeNodes(regions int) monitor.Cluster {
	c := monitor.Cluster{Regions: make([]monitor.Region, regions), Nodes: []monitor.Node{
		{ID: 1, Address: "one:2379", State: monitor.NodeUp, Regions: regions, Leaders: regions / 2},
		{ID: 2, Address: "two:2379", State: monitor.NodeUp, Regions: regions, Leaders: regions/2 - 1},
		{ID: 3, Address: "three:2379", State: "down", Regions: regions},
	}}
	for i := range c.Regions {
		r := &c.Regions[i]
		r.ID, r.Leader, r.Replicas = uint64(i+1), uint64(1+i%2), []monitor.Replica{{Node: 1}, {Node: 2}, {Node: 3}}
		if i > 0 {
			r.Span.Start = fmt.Appendf(nil, "r%06d", r.ID)
			c.Regions[i-1].Span.End = r.Span.Start
		}
		if r.ID == 1500 {
			r.Leader, r.Replicas[2].Lag = 0, 4200
		}
	}
	return c
}

func (f *fixture) now() tso.Timestamp {
	ts, err := f.Oracle.Next()
	must(f.t, err)
	return ts
}

// prewrite leaves a lock that would put value, or delete if that is empty.
func (f *fixture) prewrite(key, value string) (startTS tso.Timestamp) {
	f.t.Helper()
	m := mvcc.Mutation{Key: []byte(key), Value: []byte(value)}
	if value == "" {
		m.Op = mvcc.OpDelete
	}
	startTS = f.now()
	_, err := f.Store.Prewrite(f.t.Context(), &mvcc.PrewriteRequest{Mutations: []mvcc.Mutation{m}, Primary: m.Key, StartTS: startTS})
	must(f.t, err)
	return startTS
}

func (f *fixture) write(key, value string) (commitTS tso.Timestamp) {
	f.t.Helper()
	startTS := f.prewrite(key, value)
	commitTS = f.now()
	must(f.t, f.Store.Commit(f.t.Context(), [][]byte{[]byte(key)}, startTS, commitTS))
	return commitTS
}

// lock starts a transaction that takes a key, or waits for it until the test ends.
func (f *fixture) lock(key string) (startTS tso.Timestamp) {
	startTS = f.now()
	var running sync.WaitGroup
	f.t.Cleanup(running.Wait)
	running.Go(func() {
		_, _ = f.Store.Lock(f.t.Context(), &store.LockRequest{Wait: store.Forever, LockRequest: mvcc.LockRequest{
			Keys: []mvcc.LockKey{{Key: []byte(key)}}, Primary: []byte(key), StartTS: startTS, ForUpdateTS: startTS,
		}})
	})
	return startTS
}
