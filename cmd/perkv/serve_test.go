package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
)

var servingAt = regexp.MustCompile(`msg=serving address=(\S+)`)

// serve runs the serve command on c's directory, and returns a cli for it. stop
// ends it as a signal would, and returns its exit status and its log.
func (c cli) serve(flags ...string) (client cli, stop func() (int, string)) {
	c.Helper()
	ctx, interrupt := context.WithCancel(context.Background())
	var log strings.Builder
	address, status := make(chan string, 1), make(chan int, 1)
	stderr := writerFunc(func(p []byte) (int, error) {
		if m := servingAt.FindSubmatch(p); m != nil {
			address <- string(m[1])
		}
		return log.Write(p)
	})
	go func() {
		status <- run(ctx, append([]string{"serve", "--dir", c.dir, "--listen", "127.0.0.1:0"}, flags...), nil, io.Discard, stderr)
		close(address)
	}()
	stop = sync.OnceValues(func() (int, string) {
		interrupt()
		return <-status, log.String()
	})
	c.Cleanup(func() { stop() })
	if c.addr = <-address; c.addr == "" {
		c.Fatal(stop())
	}
	return c, stop
}

// onBoth runs a test on directories, and then on servers.
func onBoth(t *testing.T, test func(t *testing.T, newDB func() cli)) {
	t.Run("dir", func(t *testing.T) { test(t, func() cli { return newCLI(t) }) })
	t.Run("addr", func(t *testing.T) {
		test(t, func() cli {
			c, _ := newCLI(t).serve()
			return c
		})
	})
}

func TestServeWithTLS(t *testing.T) {
	flags := func(c servertest.Certs) []string {
		return []string{"--tls-ca", c.CAFile, "--tls-cert", c.CertFile, "--tls-key", c.KeyFile}
	}
	trusted := flags(servertest.NewCerts(t))
	c, _ := newCLI(t).serve(trusted...)
	c.prints("", append(trusted, "put", "k", "v")...)
	c.reports("1 key", "", append(trusted, "check")...)
	c.ok("", append(trusted, "status")...)
	c.fails(exitFailed, "TLS flags match", "", append(flags(servertest.NewCerts(t)), "get", "k")...)
	newCLI(t).fails(exitMisuse, "not both", "", append(trusted, "serve", "--insecure")...)
}

func TestServeStopsWhenTheDiskFails(t *testing.T) {
	var failing atomic.Bool
	disk := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if failing.Load() && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			return syscall.EIO
		}
		return nil
	}))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var client sync.WaitGroup
	defer client.Wait()
	log := writerFunc(func(p []byte) (int, error) {
		if m := servingAt.FindSubmatch(p); m != nil {
			failing.Store(true)
			c := cli{T: t, addr: string(m[1])}
			client.Go(func() { c.run(ctx, nil, io.Discard, "put", "k", "v") })
		}
		return len(p), nil
	})
	err := serve(ctx, server.Config{Listen: "127.0.0.1:0", Node: node.Config{Dir: "db", FS: disk, Logger: slog.New(slog.NewTextHandler(log, nil))}})
	if cancel(); !errors.Is(err, syscall.EIO) || !strings.Contains(advice(err), "start the server again") {
		t.Errorf("got %v", err)
	}
}

func TestAddressListsMayHaveSpaces(t *testing.T) {
	first, _ := newCLI(t).serve()
	second, _ := newCLI(t).serve("--join", " "+first.addr)
	both := cli{T: t, addr: first.addr + ", " + second.addr}
	if got := both.ok("", "node", "list"); !strings.Contains(got, second.addr) {
		t.Errorf("node list printed\n%s", got)
	}
}

func TestStatusWithoutAMajority(t *testing.T) {
	first, _ := newCLI(t).serve()
	_, stop := newCLI(t).serve("--join", first.addr)
	await := func(want string) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); !strings.Contains(first.ok("", "status", "--json"), want); time.Sleep(50 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("the status never had %s", want)
			}
		}
	}
	await(`"min_replicas":2`)
	stop()
	await(`"min_replicas":0`)
	if got := first.ok("", "node", "list"); !strings.Contains(got, "down") {
		t.Errorf("node list printed\n%s", got)
	}
	first.fails(exitFailed, "cannot serve: placement has no leader", "", "get", "k")
}

func TestServe(t *testing.T) {
	dir := newCLI(t)
	c, stop := dir.serve("--retention", "90m", "--memory", "64MiB")
	c.prints("", "put", "pear", "ripe")
	c.prints("pear\tripe\n", "scan")
	for _, want := range []string{`"min_replicas":1`, `"address":"` + c.addr + `"`, `"retention_seconds":5400`} {
		if got := c.ok("", "status", "--json"); !strings.Contains(got, want) {
			t.Errorf("status lacks %s: %s", want, got)
		}
	}
	dir.fails(exitFailed, "use --addr", "", "get", "pear")
	dir.fails(exitFailed, "Stop the program or server", "", "serve", "--listen", "127.0.0.1:0")
	newCLI(t).fails(exitFailed, "choose another address", "", "serve", "--listen", c.addr)
	if status, log := stop(); status != exitDone || !strings.HasSuffix(log, "msg=stopped\n") || strings.Contains(log, "level=ERROR") {
		t.Errorf("status %d, log\n%s", status, log)
	}
	dir.prints("ripe\n", "get", "pear")
	if got := dir.ok("", "status"); !strings.Contains(got, "1h30m0s") {
		t.Errorf("the retention was not stored:\n%s", got)
	}
}
