package server_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tikv/client-go/v2/txnkv"

	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/server"
)

// victimDir, in the environment, turns the test binary into a server.
const victimDir = "PERKV_TEST_SERVE"

func serveUntilKilled(dir string) {
	// The least memory, so that flushes and compactions are under way too.
	s := must(server.Start(context.Background(), server.Config{Listen: "127.0.0.1:0", Node: node.Config{Dir: dir, MemoryLimit: node.MinMemoryLimit}}))
	fmt.Println(s.Address())
	_, _ = io.Copy(io.Discard, os.Stdin) // ends if the test dies first
	os.Exit(1)
}

func startVictim(t *testing.T, dir string) (addr string, kill func()) {
	cmd := exec.Command(must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), victimDir+"="+dir), os.Stderr
	must(cmd.StdinPipe())
	out := must(cmd.StdoutPipe())
	noErr(t, cmd.Start())
	kill = sync.OnceFunc(func() {
		noErr(t, cmd.Process.Kill())
		_ = cmd.Wait() // it says that it was killed
	})
	t.Cleanup(kill)
	line, err := bufio.NewReader(out).ReadString('\n')
	noErr(t, err)
	return strings.TrimSpace(line), kill
}

// A writer's nth transaction sets three new keys to n. Unless it is one-phase,
// they lie in three regions.
type writer struct {
	mode
	id           int
	tried        int
	acknowledged []int
}

func (w *writer) keys(n int) (names []string) {
	for i, region := range []string{"a", "m", "z"} {
		if w.onePhase {
			region = "a"
		}
		names = append(names, fmt.Sprintf("%s/%d/%d/%d", region, w.id, n, i))
	}
	return names
}

// padded makes some values too long to lie in a write record.
func padded(n int) string { return strconv.Itoa(n) + strings.Repeat(".", n%3*500) }

func (w *writer) run(ctx context.Context, c *txnkv.Client, commits *atomic.Int64) {
	for ctx.Err() == nil {
		w.tried++
		if tx, err := w.begin(ctx, c); err == nil && w.finish(ctx, tx, padded(w.tried), w.keys(w.tried)...) == nil {
			w.acknowledged = append(w.acknowledged, w.tried)
			commits.Add(1)
		}
	}
}

func (w *writer) check(t *testing.T, stored map[string]string) {
	present := func(n int) (count int) {
		for _, key := range w.keys(n) {
			if stored[key] == padded(n) {
				count++
			}
		}
		return count
	}
	for n := 1; n <= w.tried; n++ {
		if count := present(n); count != 0 && count != 3 {
			t.Fatalf("%s transaction %v is torn: %d keys have its value", w.name, w.keys(n), count)
		}
	}
	for _, n := range w.acknowledged {
		if present(n) == 0 {
			t.Fatalf("%s transaction %v was acknowledged and is lost", w.name, w.keys(n))
		}
	}
}

func TestKillLosesAndTearsNothing(t *testing.T) {
	t.Parallel()
	kills := 3
	if *long {
		kills = 50
	}
	var writers []*writer
	for id := range 16 {
		// A pipelined transaction's flushes cannot be cancelled, so that mode is left out.
		writers = append(writers, &writer{mode: modes[id%4], id: id})
	}
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	var commits atomic.Int64
	for round := 0; ; round++ {
		addr, kill := startVictim(t, dir)
		c := must(txnkv.NewClient([]string{addr}))
		must(c.SplitRegions(t.Context(), keys("m", "z"), false, nil))
		// GC settles the locks that the last round left, without waiting for them to expire.
		now := must(c.GetTimestamp(t.Context()))
		must(c.GC(t.Context(), now))
		stored := map[string]string{}
		for it := must(c.GetSnapshot(now).Iter(nil, nil)); it.Valid(); noErr(t, it.Next()) {
			stored[string(it.Key())] = string(it.Value())
		}
		for _, w := range writers {
			w.check(t, stored)
		}
		if round == kills {
			t.Logf("%d commits survived %d kills", commits.Load(), kills)
			noErr(t, c.Close())
			return
		}

		ctx, stop := context.WithCancel(t.Context())
		enough := commits.Load() + 100 + random.Int64N(400)
		var running sync.WaitGroup
		for _, w := range writers {
			running.Go(func() { w.run(ctx, c, &commits) })
		}
		eventually(t, "there is load", func() bool { return commits.Load() >= enough })
		kill()
		stop()
		running.Wait()
		_ = c.Close()
	}
}
