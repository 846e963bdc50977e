package main

import (
	"context"
	"io"
	"regexp"
	"strings"
	"sync"
	"testing"
)

// serve runs the serve command on c's directory, and returns a cli for it. stop
// ends it as a signal would, and returns its exit status and its log.
func (c cli) serve(flags ...string) (client cli, stop func() (int, string)) {
	c.Helper()
	ctx, interrupt := context.WithCancel(context.Background())
	var log strings.Builder
	address, status := make(chan string, 1), make(chan int, 1)
	stderr := writerFunc(func(p []byte) (int, error) {
		if m := regexp.MustCompile(`msg=serving address=(\S+)`).FindSubmatch(p); m != nil {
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
	newCLI(t).fails(exitFailed, "choose another port", "", "serve", "--listen", c.addr)
	if status, log := stop(); status != exitDone || !strings.HasSuffix(log, "msg=stopped\n") || strings.Contains(log, "level=ERROR") {
		t.Errorf("status %d, log\n%s", status, log)
	}
	dir.prints("ripe\n", "get", "pear")
	if got := dir.ok("", "status"); !strings.Contains(got, "1h30m0s") {
		t.Errorf("the retention was not stored:\n%s", got)
	}
}
