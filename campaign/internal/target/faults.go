package target

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/perkv/perkv/campaign/internal/client"
	"github.com/perkv/perkv/internal/servertest"
)

// A Fault is a kind of harm. It lasts until [Target.Mend].
type Fault struct {
	Name string
	// First says that it needs a target that works, and so cannot join other faults. They can join it.
	First bool
	// Damages says that a client may rightly be told of corruption.
	Damages bool
	Suits   func(Form) bool
	inject  func(*Target, *strike) error
}

// A strike is one injection of a fault.
type strike struct {
	context.Context
	// machine is chosen at random, and key is in use by a workload.
	machine *machine
	key     string
}

// errMissed says that a fault found nothing to harm.
var errMissed = errors.New("missed")

func anyForm(Form) bool       { return true }
func simulated(f Form) bool   { return !f.Real }
func served(f Form) bool      { return f.Nodes > 0 }
func replicated(f Form) bool  { return f.Nodes > 1 }
func hurriedUp(f Form) bool   { return replicated(f) && simulated(f) }
func hasDatabase(f Form) bool { return served(f) || simulated(f) }

// Faults has them all.
var Faults = []Fault{
	{Name: "kill", Suits: func(f Form) bool { return f.Real }, inject: crashOne},
	{Name: "power-cut", Suits: simulated, inject: crashOne},
	{Name: "blackout", Suits: replicated, inject: crashAll},
	{Name: "pause", Suits: func(f Form) bool { return f.Real && canPause }, inject: pauseOne},
	{Name: "restart", Suits: anyForm, First: true, inject: restartEach},
	{Name: "kill-client", Suits: served, inject: killClient},
	{Name: "pause-client", Suits: func(f Form) bool { return served(f) && canPause }, inject: pauseClient},
	{Name: "isolate", Suits: replicated, First: true, inject: isolateOne},
	{Name: "partition", Suits: replicated, inject: partition},
	{Name: "one-way", Suits: replicated, inject: cutOneWay},
	{Name: "lossy", Suits: hurriedUp, inject: spoilWeather},
	{Name: "cut-clients", Suits: served, inject: cutClients},
	{Name: "late-requests", Suits: served, inject: strandClients},
	{Name: "late-prewrites", Suits: served, inject: delayPrewrites},
	{Name: "clock-jump", Suits: simulated, inject: jumpClock},
	{Name: "hung-disk", Suits: simulated, inject: afflict(hanging)},
	{Name: "nearly-full-disk", Suits: simulated, inject: afflict(nearlyFull)},
	{Name: "full-disk", Suits: simulated, inject: afflict(full)},
	{Name: "io-errors", Suits: simulated, Damages: true, inject: afflict(failing)},
	{Name: "flipped-byte", Suits: anyForm, First: true, Damages: true, inject: flipByte},
	{Name: "gc", Suits: hasDatabase, inject: collect},
	{Name: "split", Suits: served, First: true, inject: func(t *Target, s *strike) error { return missed(t.Split(s, s.key)) }},
	{Name: "merge", Suits: hurriedUp, First: true, inject: func(t *Target, s *strike) error { return missed(t.splitOffEmpty(s, s.key)) }},
	{Name: "replace-node", Suits: replicated, First: true, inject: func(t *Target, s *strike) error { return t.replace(s, false) }},
	{Name: "lose-node", Suits: replicated, First: true, inject: func(t *Target, s *strike) error { return t.replace(s, true) }},
}

// Inject reports whether the fault struck. An error is the target's failure.
func (t *Target) Inject(ctx context.Context, f Fault, key string) (bool, error) {
	s := &strike{ctx, t.anyMachine(), key}
	fmt.Fprintf(t.log, "time=%s FAULT %s, at %s or %q\n", time.Now().Format(time.RFC3339Nano), f.Name, s.machine.name, key)
	err := f.inject(t, s)
	if errors.Is(err, errMissed) {
		return false, nil
	}
	return err == nil, err
}

func missed(err error) error {
	if err != nil {
		return errMissed
	}
	return nil
}

func (t *Target) onMend(fn func()) { t.mends = append(t.mends, func() error { fn(); return nil }) }

func crashOne(t *Target, s *strike) error {
	if s.machine.life == nil {
		return errMissed
	}
	return t.crash(s.machine)
}

func crashAll(t *Target, _ *strike) error { return t.crash(t.machines...) }

// crash kills processes, or cuts the power, at one moment.
func (t *Target) crash(machines ...*machine) error {
	machines = slices.DeleteFunc(slices.Clone(machines), func(m *machine) bool { return m.life == nil })
	for _, m := range machines {
		if m.mayFail = true; t.Real {
			_ = m.life.process.Kill() // it may have ended
		} else {
			m.disk.state.Store(hanging)
		}
	}
	time.Sleep(5 * time.Millisecond) // for whoever would answer without waiting for the disk
	for i := 0; !t.Real && i < len(machines); i++ {
		t.isolate(machines[i])
		machines[i].disk.state.Store(dark)
		machines[i].life.stop()
	}
	for _, m := range machines {
		if err := m.stop(); err != nil {
			return err
		}
		if !t.Real {
			m.disk = m.disk.afterPowerCut(t.rng)
		}
	}
	return nil
}

func pauseOne(t *Target, s *strike) error {
	l := s.machine.life
	if l == nil {
		return errMissed
	}
	pause(l.process, true)
	t.onMend(func() { pause(l.process, false) })
	return nil
}

// restartEach is a rolling restart.
func restartEach(t *Target, s *strike) error {
	for _, m := range slices.Clone(t.machines) {
		if err := t.Settle(s); err != nil {
			return err
		}
		if err := m.stop(); err != nil {
			return err
		}
	}
	return nil
}

func (t *Target) anyChild() (*occupant, *client.Child) {
	o := t.Seats[2+t.rng.IntN(2)].current.Load()
	child, _ := o.Client.(*client.Child)
	return o, child
}

func killClient(t *Target, _ *strike) error {
	o, child := t.anyChild()
	if o.killed.Swap(true) {
		return errMissed
	}
	return child.Cmd.Process.Kill()
}

func pauseClient(t *Target, _ *strike) error {
	_, child := t.anyChild()
	pause(child.Cmd.Process, true)
	t.onMend(func() { pause(child.Cmd.Process, false) })
	return nil
}

func (t *Target) separate(a, b *machine) {
	if a.proxy != nil {
		t.network.sever(route{a.proxy.address(), b.proxy.address()}, route{b.proxy.address(), a.proxy.address()})
	}
}

func (t *Target) isolate(m *machine) {
	for _, other := range t.machines {
		t.separate(m, other)
	}
}

// isolateOne leaves a node to its clients. One of them then connects afresh, and
// finds the new leaders while the others still talk to the old.
func isolateOne(t *Target, s *strike) error {
	t.isolate(s.machine)
	Sleep(s, t.Election())
	ctx, cancel := context.WithTimeout(s, t.Election())
	defer cancel()
	_ = t.connect(ctx, t.Seats[0]) // or the old client stays
	return nil
}

// Election returns about how long a failed node takes to be noticed and replaced.
func (t *Target) Election() time.Duration {
	switch {
	case t.Nodes == 0:
		return 50 * time.Millisecond
	case t.Real:
		return time.Second
	}
	return 10 * t.Tick
}

// partition puts each node on one of two sides or, now and then, between them.
func partition(t *Target, _ *strike) error {
	order := slices.Clone(t.machines)
	t.rng.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	minority, bridges := 1+t.rng.IntN((len(order)-1)/2), t.rng.IntN(3)/2
	for _, a := range order[:minority] {
		for _, b := range order[minority+bridges:] {
			t.separate(a, b)
		}
	}
	return nil
}

// cutOneWay makes a node deaf or mute.
func cutOneWay(t *Target, s *strike) error {
	deaf := t.rng.IntN(2) == 0
	for _, other := range t.machines {
		r := route{s.machine.proxy.address(), other.proxy.address()}
		if deaf {
			r.from, r.to = r.to, r.from
		}
		t.network.sever(r)
	}
	return nil
}

func spoilWeather(t *Target, _ *strike) error {
	t.weather.SetWeather(servertest.Weather{Drop: t.rng.Float64() / 4, Duplicate: t.rng.Float64() / 2, Delay: 2 * t.Election()})
	return nil
}

func cutClients(t *Target, s *strike) error {
	t.network.sever(route{clients, s.machine.proxy.address()})
	return nil
}

func strandClients(t *Target, s *strike) error {
	for range 3 {
		t.network.strand(t.rng, 5*time.Second)
		Sleep(s, 150*time.Millisecond)
	}
	return nil
}

func delayPrewrites(t *Target, _ *strike) error {
	for _, seat := range t.Seats {
		seat.dawdling.Store(seat.Kind == client.ClientGo)
		t.onMend(func() { seat.dawdling.Store(false) })
	}
	return nil
}

// jumpClock sets a clock off by seconds or by hours, either way. It stays so.
func jumpClock(t *Target, s *strike) error {
	most := []time.Duration{time.Second, 10 * time.Second, 2 * time.Hour}[t.rng.IntN(3)]
	s.machine.skew.Store(t.rng.Int64N(int64(2*most)) - int64(most))
	return nil
}

func afflict(with ailment) func(*Target, *strike) error {
	return func(t *Target, s *strike) error {
		m, d := s.machine, s.machine.disk
		if m.life == nil || !d.state.CompareAndSwap(healthy, with) {
			return errMissed
		}
		m.mayFail = m.mayFail || with == failing || with == full
		t.onMend(func() { d.state.Store(healthy) })
		return nil
	}
}

// flipByte damages a table, and has the machine run on it with cold caches. Mending
// puts the byte back, as a restore would: a table that is needed cannot have been rewritten.
func flipByte(t *Target, s *strike) error {
	m := s.machine
	if err := m.stop(); err != nil {
		return err
	}
	names, err := m.files().List(m.dir)
	if names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".sst") }); len(names) == 0 {
		return errors.Join(err, errMissed)
	}
	slices.Sort(names)
	path := m.files().PathJoin(m.dir, names[t.rng.IntN(len(names))])
	info, err := m.files().Stat(path)
	if err != nil || info.Size() == 0 {
		return errMissed
	}
	offset := t.rng.Int64N(info.Size())
	t.mends = append(t.mends, func() error {
		m.mayFail = true
		if err := m.stop(); err != nil {
			return err
		}
		if _, err := m.files().Stat(path); err != nil {
			return nil // nothing needed the byte
		}
		return flip(m.files(), path, offset)
	})
	if err := flip(m.files(), path, offset); err != nil {
		return err
	}
	m.mayFail = true
	if err := t.start(s, m); crashed(err) {
		return err
	}
	return nil
}

// collect asks for a full collection, which also compacts, and leaves it running.
func collect(t *Target, s *strike) error {
	db := t.DB()
	t.background.Go(func() {
		ctx, cancel := context.WithTimeout(s, 3*time.Second)
		defer cancel()
		_ = db.GC(ctx) // other faults may stop it
	})
	return nil
}
