// Package target runs perkv in one of its forms, with clients, and does harm to it.
//
// A simulated target is in this process, on disks in memory that can fail and
// lose power, with clocks that can be set. A real one is made of processes, which
// can be killed and paused. Servers of both sorts talk over TCP, through proxies.
package target

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/campaign/internal/client"
	"github.com/perkv/perkv/internal/servertest"
)

// Patience is how long anything may take, with no fault in force, before it counts as a hang.
const Patience = 4 * time.Minute

// ErrHang says that Patience has run out.
var ErrHang = errors.New("hang")

// A Form is a way to run perkv.
type Form struct {
	Name string
	// Nodes is zero for the library.
	Nodes int
	Real  bool
}

// Forms has them all.
var Forms = []Form{
	{"library", 0, false}, {"server", 1, false}, {"three", 3, false}, {"five", 5, false},
	{"real-library", 0, true}, {"real-server", 1, true}, {"real-three", 3, true}, {"real-five", 5, true},
}

// Config is what a target is made from.
type Config struct {
	Form
	Seed uint64
	// Dir takes the directories of real processes, Command is perkv's executable, and Memory their limit.
	Dir, Command string
	Memory       int64
	// Tick is that of simulated servers.
	Tick time.Duration
	// Mortal adds clients that are processes of their own.
	Mortal bool
}

// A Target is perkv running in some form. Its methods belong to one goroutine, and its seats are for any.
type Target struct {
	Config
	Seats []*Seat

	log      io.Writer
	rng      *rand.Rand
	network  *network
	weather  *servertest.Network
	machines []*machine
	built    int
	// leaving is being removed from the cluster.
	leaving *machine
	cuts    []string
	// mends undo what faults have done to single machines.
	mends []func() error

	fail       context.CancelCauseFunc
	background sync.WaitGroup
}

// Start returns a target that may have only its first node yet. Mend adds the
// others. fail is told of what goes wrong in the background.
func Start(ctx context.Context, cfg Config, log io.Writer, fail context.CancelCauseFunc) (*Target, error) {
	t := &Target{
		Config: cfg, log: log, rng: rand.New(rand.NewPCG(cfg.Seed, 0)), fail: fail,
		network: newNetwork(), weather: servertest.NewNetwork(cfg.Seed), Seats: []*Seat{{Kind: client.Perkv}},
	}
	if cfg.Nodes > 0 {
		t.Seats = append(t.Seats, &Seat{Kind: client.ClientGo}, &Seat{Kind: client.Perkv, child: cfg.Mortal}, &Seat{Kind: client.ClientGo, child: cfg.Mortal})
	}
	err := t.add(ctx)
	if err == nil {
		err = t.connectAll(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// Insist calls try until it returns nil.
func Insist(ctx context.Context, what string, try func() error) error {
	for deadline := time.Now().Add(Patience); ; Sleep(ctx, 20*time.Millisecond) {
		switch err := try(); {
		case err == nil || ctx.Err() != nil:
			return context.Cause(ctx)
		case time.Now().After(deadline):
			return fmt.Errorf("%w: cannot %s: %w", ErrHang, what, err)
		}
	}
}

// Sleep ends early if the context does.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func (t *Target) add(ctx context.Context) (err error) {
	t.built++
	m := &machine{name: fmt.Sprint("n", t.built), dir: "data"}
	if t.Real {
		m.dir = filepath.Join(t.Dir, m.name)
	} else {
		m.disk = newDisk(vfs.NewCrashableMem())
	}
	if t.Nodes > 0 {
		if m.proxy, err = t.network.listen(); err != nil {
			return err
		}
	}
	t.machines = append(t.machines, m)
	return Insist(ctx, "start "+m.name, func() error { return t.start(ctx, m) })
}

// addresses returns those of the servers that are up and staying.
func (t *Target) addresses() (addrs []string) {
	for _, m := range t.machines {
		if m.life != nil && m.proxy != nil && m != t.leaving {
			addrs = append(addrs, m.proxy.address())
		}
	}
	return addrs
}

// Backends returns where the servers listen, behind their proxies.
func (t *Target) Backends() (addrs []string) {
	for _, m := range t.machines {
		if backend := m.proxy.backend.Load(); backend != nil {
			addrs = append(addrs, *backend)
		}
	}
	return addrs
}

func (t *Target) connectAll(ctx context.Context) error {
	for i := 0; t.Nodes > 0 && i < len(t.Seats); i++ {
		if err := Insist(ctx, "connect", func() error { return t.connect(ctx, t.Seats[i]) }); err != nil {
			return err
		}
	}
	return nil
}

// DB returns the first seat's, or nil if that is in another process.
func (t *Target) DB() *perkv.DB {
	db, _ := t.Seats[0].current.Load().Client.(client.DB)
	return db.DB
}

// Mend ends every fault, and starts whatever is down. It does not wait for recovery.
func (t *Target) Mend(ctx context.Context) error {
	t.network.heal()
	t.weather.SetWeather(servertest.Weather{})
	mends := t.mends
	t.mends = nil
	for _, mend := range mends {
		if err := mend(); err != nil {
			return err
		}
	}
	for _, m := range t.machines {
		if err := t.revive(ctx, m); err != nil {
			return err
		}
	}
	if len(t.machines) < t.Nodes {
		for len(t.machines) < t.Nodes {
			if err := t.add(ctx); err != nil {
				return err
			}
		}
		return t.connectAll(ctx)
	}
	for _, s := range t.Seats {
		if s.current.Load().killed.Load() {
			if err := Insist(ctx, "connect", func() error { return t.connect(ctx, s) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *Target) revive(ctx context.Context, m *machine) error {
	if m.mayFail {
		if err := m.stop(); err != nil {
			return err
		}
		m.mayFail = false
	}
	if m.life != nil && m != t.leaving {
		select {
		case <-m.life.ended:
			return fmt.Errorf("%s stopped by itself: %w", m.name, m.await())
		default:
		}
	}
	if err := t.start(ctx, m); err != nil && (m != t.leaving || !wasRemoved(err)) {
		return fmt.Errorf("%s does not start: %w", m.name, err)
	}
	return nil
}

// Settle mends the target, and waits until everything has all its replicas.
func (t *Target) Settle(ctx context.Context) error {
	if err := t.Mend(ctx); err != nil || t.Nodes == 0 {
		return err
	}
	if err := t.finishRemoval(ctx); err != nil {
		return err
	}
	return Insist(ctx, "restore every replica", func() error {
		s, err := t.status(ctx)
		if err == nil && s.MinReplicas < min(t.Nodes, 3) {
			return fmt.Errorf("some of %d regions has %d, on %+v", s.Regions, s.MinReplicas, s.Nodes)
		}
		return err
	})
}

func (t *Target) status(ctx context.Context) (perkv.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return t.DB().Status(ctx)
}

// Close stops everything, and reports what did not stop cleanly.
func (t *Target) Close() (err error) {
	t.network.heal()
	for i := 0; t.Nodes > 0 && i < len(t.Seats); i++ {
		t.dismiss(t.Seats[i].current.Load())
	}
	for _, mend := range t.mends {
		err = errors.Join(err, mend())
	}
	t.background.Wait()
	for _, m := range t.machines {
		t.isolate(m) // so that it does not wait to hand over to those that are stopping
	}
	failures := make([]error, len(t.machines))
	var stopping sync.WaitGroup
	for i, m := range t.machines {
		stopping.Go(func() { failures[i] = m.retire() })
	}
	stopping.Wait()
	t.network.close()
	return errors.Join(append(failures, err)...)
}

// retire stops a machine for good.
func (m *machine) retire() error {
	err := m.stop()
	if m.proxy != nil {
		err = errors.Join(err, m.proxy.Close())
	}
	return err
}

func (t *Target) anyMachine() *machine {
	up := slices.DeleteFunc(slices.Clone(t.machines), func(m *machine) bool { return m.lost })
	return up[t.rng.IntN(len(up))]
}
