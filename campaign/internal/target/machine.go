package target

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/campaign/internal/client"
	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/server"
)

// A machine is a directory, and the server or the program that has it open.
type machine struct {
	name, dir string
	// proxy is nil for the library, and disk for a real process.
	proxy *proxy
	disk  *disk
	skew  atomic.Int64
	life  *life // nil while it is down
	// joined says that it needs no --join, and lost that it never starts again.
	joined, lost bool
	// mayFail excuses it for stopping or not starting, until it is mended.
	mayFail bool
}

// A life is a machine's time between a start and a stop.
type life struct {
	// stop asks it to end.
	stop func()
	// process is nil if it is in this one.
	process *os.Process
	ended   chan struct{}
	err     error
}

// live runs wait in the background. Its return is the end of the life.
func (m *machine) live(process *os.Process, stop func(), wait func() error) {
	l := &life{stop: stop, process: process, ended: make(chan struct{})}
	m.life = l
	go func() {
		l.err = wait()
		close(l.ended)
	}()
}

func (m *machine) files() vfs.FS {
	if m.disk != nil {
		return m.disk.memory
	}
	return vfs.Default
}

// await returns how the life ended.
func (m *machine) await() error {
	l := m.life
	select {
	case <-l.ended:
		m.life = nil
		return l.err
	case <-time.After(Patience):
		return fmt.Errorf("%w: %s does not stop", ErrHang, m.name)
	}
}

// stop ends the life, if there is one, as an operator would.
func (m *machine) stop() error {
	if m.life == nil {
		return nil
	}
	if m.life.process != nil {
		pause(m.life.process, false)
	} else {
		m.disk.state.CompareAndSwap(hanging, healthy)
	}
	m.life.stop()
	if err := m.await(); err != nil && (!m.mayFail || errors.Is(err, ErrHang) || crashed(err)) {
		return fmt.Errorf("%s: %w", m.name, err)
	}
	return nil
}

// crashed reports whether a process ended in a panic, which no fault excuses.
func crashed(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() == 2
}

func (t *Target) nodeConfig(m *machine) node.Config {
	return node.Config{
		Dir: m.dir, FS: m.disk, MemoryLimit: client.Memory, Retention: client.Retention,
		Clock:  func() time.Time { return time.Now().Add(time.Duration(m.skew.Load())) },
		Logger: slog.New(slog.NewTextHandler(t.log, &slog.HandlerOptions{Level: slog.LevelDebug})).With("on", m.name),
	}
}

func (t *Target) start(ctx context.Context, m *machine) error {
	switch {
	case m.life != nil || m.lost:
		return nil
	case m.proxy == nil && t.Real:
		return t.spawnLibrary(m)
	case m.proxy == nil:
		return t.openLibrary(m)
	}
	serve, join := t.serveHere, []string(nil)
	if t.Real {
		serve = t.spawnServer
	}
	if !m.joined {
		join = t.addresses()
	}
	for {
		address, err := freeAddress()
		if err == nil {
			err = serve(ctx, m, address, join)
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			m.joined = m.joined || err == nil
			return err
		}
	}
}

// freeAddress returns one that another program may yet take first.
func freeAddress() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

func (t *Target) openLibrary(m *machine) error {
	opened, err := backend.OpenDB(t.nodeConfig(m))
	if err != nil {
		return err
	}
	db, _ := opened.(*perkv.DB)
	t.Seats[0].seat(client.DB{DB: db})
	stopped, stop := context.WithCancel(context.Background())
	m.live(nil, stop, func() error {
		<-stopped.Done()
		return db.Close()
	})
	return nil
}

func (t *Target) spawnLibrary(m *machine) error {
	child, err := client.StartChild(client.Spec{Dir: m.dir}, t.log)
	if err == nil {
		t.Seats[0].seat(child)
		m.live(child.Cmd.Process, func() { _ = child.Close() }, child.Cmd.Wait)
	}
	return err
}

// hurried makes a cluster do in seconds what it would otherwise do in hours.
func (t *Target) hurried() cluster.Tuning {
	return cluster.Tuning{Tick: t.Tick, RegionSize: 512 << 10, MergeAfter: time.Second, ReplaceAfter: 2 * time.Second, MaxLog: 16 << 10}
}

func (t *Target) serveHere(ctx context.Context, m *machine, address string, join []string) error {
	cfg := server.Config{Node: t.nodeConfig(m), Listen: address, Advertise: m.proxy.address(), Join: join, Tuning: t.hurried()}
	cfg.Dial = t.weather.Options(m.proxy.address)
	s, err := server.Start(ctx, cfg)
	if err != nil {
		return err
	}
	m.proxy.backend.Store(&address)
	stopped, stop := context.WithCancel(s.Healthy())
	m.live(nil, stop, func() error {
		<-stopped.Done()
		failure := context.Cause(s.Healthy())
		err := s.Close()
		m.proxy.backend.Store(nil)
		if errors.Is(failure, cluster.ErrRemoved) {
			return err
		}
		return errors.Join(failure, err)
	})
	return nil
}

func (t *Target) spawnServer(ctx context.Context, m *machine, address string, join []string) error {
	cmd := exec.CommandContext(ctx, t.Command, "serve", "--dir", m.dir, "--listen", address, "--advertise", m.proxy.address(),
		"--memory", fmt.Sprint(t.Memory), "--retention", client.Retention.String())
	if len(join) > 0 {
		cmd.Args = append(cmd.Args, "--join", strings.Join(join, ","))
	}
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	serving := make(chan struct{})
	m.live(cmd.Process, func() { _ = cmd.Process.Signal(syscall.SIGTERM) }, func() error {
		said := t.follow(m.name, stderr, sync.OnceFunc(func() {
			m.proxy.backend.Store(&address)
			close(serving)
		}))
		m.proxy.backend.Store(nil)
		if err := cmd.Wait(); strings.Contains(said, syscall.EADDRINUSE.Error()) {
			return syscall.EADDRINUSE
		} else if err != nil {
			return fmt.Errorf("%w: %s", err, said)
		}
		return nil
	})
	select {
	case <-serving:
		return nil
	case <-m.life.ended:
		return m.await()
	}
}

// follow copies a server's output to the log, and returns the start of what was not a log line.
func (t *Target) follow(name string, stderr io.Reader, serving func()) (said string) {
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		switch line := lines.Text(); {
		case strings.Contains(line, "msg=serving"):
			serving()
		case !strings.HasPrefix(line, "time=") && len(said) < 1000:
			said += line + "\n"
		}
		fmt.Fprintf(t.log, "%s on=%s\n", lines.Text(), name)
	}
	return said
}
