package txn_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
)

// long is kept outside its lock, so that a rollback has something to orphan.
var long = strings.Repeat("new ", 70)

// A mode is a transaction that takes one way through the commit. It does first,
// then puts long to all of its keys but the last, and deletes that.
type mode struct {
	keys     []string
	opts     txn.Options
	limits   txn.Limits
	declines string
	first    func(*txn.Txn) error
}

// bystander is a key that the modes may read or lock, and never write.
const bystander = "d"

var (
	oneRegion    = []string{"a", "a1", "a2"}
	threeRegions = []string{"a", "b", "c"}

	modes = map[string]mode{
		"1pc":                    {keys: oneRegion},
		"1pc fallen back":        {keys: oneRegion, declines: "a"},
		"async":                  {keys: threeRegions},
		"async primary declined": {keys: threeRegions, declines: "a"},
		"async other declined":   {keys: threeRegions, declines: "b"},
		"2pc":                    {keys: []string{"a", "b" + strings.Repeat("-", 4<<10), "c"}},
		"2pc validated":          {keys: threeRegions, first: func(tx *txn.Txn) error { return touch(tx.Get([]byte(bystander))) }},
		"pessimistic 1pc":        {keys: oneRegion, opts: pessimistic},
		"pessimistic async":      {keys: threeRegions, opts: pessimistic},
		"shared":                 {keys: []string{"a", "b"}, first: func(tx *txn.Txn) error { return touch(tx.GetForShare([]byte(bystander))) }},
		"flushed":                {keys: []string{"a", "b", "a1", "c", "b1"}, limits: tiny},
		"flushed with a lock": {keys: []string{"a", "b", "c"}, limits: tiny,
			first: func(tx *txn.Txn) error { return touch(tx.GetForUpdate([]byte(bystander))) }},
	}
)

func (m mode) connect(c *cluster) client {
	victim := c.connect(cmp.Or(m.limits, roomy))
	victim.declines = func(key []byte) bool { return string(key) == m.declines }
	return victim
}

func (m mode) commit(tx *txn.Txn) error {
	defer tx.Rollback() //nolint:errcheck // the first error is the outcome
	if m.first != nil {
		if err := m.first(tx); err != nil {
			return err
		}
	}
	last := len(m.keys) - 1
	if err := put(tx, long, m.keys[:last]...); err != nil {
		return err
	}
	if err := tx.Delete([]byte(m.keys[last])); err != nil {
		return err
	}
	return tx.Commit()
}

func (m mode) all() []string { return append(slices.Clone(m.keys), bystander) }

func (m mode) leaves(committed bool) state {
	if !committed {
		return filled("old", m.all()...)
	}
	s := filled(long, m.keys[:len(m.keys)-1]...)
	s[bystander] = "old"
	return s
}

// committed reports what became of the transaction, which must be the same on every key.
func (m mode) committed(c *cluster, startTS tso.Timestamp) bool {
	c.t.Helper()
	at := make([]tso.Timestamp, len(m.keys))
	for i, key := range m.keys {
		for _, v := range c.inspect(key).Writes {
			if v.StartTS == startTS && v.Kind != codec.KindRollback {
				at[i] = v.CommitTS
			}
		}
	}
	if slices.Min(at) != slices.Max(at) {
		c.t.Fatalf("the keys are committed at %d", at)
	}
	return at[0] != 0
}

// An observer is a second client's way to come upon keys, and returns what it finds.
type observer func(c client, keys []string) (state, error)

var observers = map[string]observer{
	"get":          func(c client, keys []string) (state, error) { return getEach(c.begin(readOnly).Get, keys) },
	"scan":         func(c client, _ []string) (state, error) { return scan(c.begin(readOnly), txn.Range{}) },
	"reverse scan": func(c client, _ []string) (state, error) { return scan(c.begin(readOnly), txn.Range{Reverse: true}) },
	"locking read": lockEach,
	"batch get": func(c client, keys []string) (state, error) {
		values, err := c.begin(readOnly).BatchGet(asKeys(keys...))
		s := state{}
		for key, value := range values {
			s[key] = string(value)
		}
		return s, err
	},
	"write": func(c client, keys []string) (state, error) {
		// Blind, so that the prewrite is what meets the locks. What it covered is put back.
		var tx txn.Txn
		if err := c.Run(c.ctx, &tx, optimistic, func() error { return put(&tx, "blind", keys...) }); err != nil {
			return nil, err
		}
		found, err := scan(c.begin(txn.Options{AsOf: tx.CommitTS() - 1}), txn.Range{})
		return found, errors.Join(err, c.run(optimistic, func(tx *txn.Txn) error {
			err := tx.DeleteRange(txn.Range{})
			for key, value := range found {
				err = errors.Join(err, put(tx, value, key))
			}
			return err
		}))
	},
	"recover": func(c client, keys []string) (state, error) {
		c.ok(c.Recover(c.ctx, c.now()))
		c.clean()
		return getEach(c.begin(readOnly).Get, keys)
	},
}

// getEach goes backwards, to meet secondaries before their primary.
func getEach(get func([]byte) ([]byte, error), keys []string) (state, error) {
	s := state{}
	for _, key := range slices.Backward(keys) {
		if value, err := get([]byte(key)); err == nil {
			s[key] = string(value)
		} else if !errors.Is(err, errs.ErrNotFound) {
			return nil, err
		}
	}
	return s, nil
}

func lockEach(c client, keys []string) (state, error) {
	tx := c.begin(optimistic)
	s, err := getEach(tx.GetForUpdate, keys)
	return s, errors.Join(err, tx.Rollback())
}

// A stepper runs a coordinator in steps. A step is all the commands that it has
// sent by the time it can do nothing more.
type stepper struct {
	mu      sync.Mutex
	waiting []stalled
}

type stalled struct {
	*command
	answer chan error
}

func (s *stepper) stall(c *command) error {
	answer := make(chan error)
	s.mu.Lock()
	s.waiting = append(s.waiting, stalled{c, answer})
	s.mu.Unlock()
	return <-answer
}

func (s *stepper) next() (step []stalled) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	step, s.waiting = s.waiting, nil
	slices.SortFunc(step, func(a, b stalled) int { return strings.Compare(a.String(), b.String()) })
	return step
}

// A mishap strikes some of the commands of a step.
type mishap string

const (
	// death delays the commands that it strikes. The others run, no answer comes
	// back, and nothing more is sent.
	death     mishap = "death"
	delay     mishap = "delay"
	replyLost mishap = "lost reply"
	refusal   mishap = "refusal"
	duplicate mishap = "duplicate"
)

// A crash is a mishap at one step, striking the commands whose bits are set.
type crash struct {
	mishap       mishap
	step, struck int
}

// play runs tx into the crash, and returns its outcome, the commands still on
// their way, and how many commands the step had.
func (cr crash) play(victim client, m mode, tx *txn.Txn) (late []*command, width int, outcome error) {
	var s stepper
	victim.inject(s.stall)
	done := start(func() error { return m.commit(tx) })
	for range cr.step {
		for _, c := range s.next() {
			c.answer <- c.run()
		}
	}
	step := s.next()
	if victim.inject(nil); cr.mishap == death {
		victim.inject(refuse)
	}
	for i, c := range step {
		switch struck := cr.struck>>i&1 == 1; {
		case struck && (cr.mishap == death || cr.mishap == delay):
			late = append(late, c.command)
			c.answer <- errLost
		case cr.mishap == death || struck && cr.mishap == replyLost:
			c.answer <- loseReply(c.command)
		case struck && cr.mishap == refusal:
			c.answer <- errRefused
		case struck:
			_ = c.run()
			again := c.run()
			late = append(late, c.command)
			c.answer <- again
		default:
			c.answer <- c.run()
		}
	}
	outcome = <-done
	victim.quiesce()
	return late, len(step), outcome
}

// check plays the crash, and requires all or nothing from then on.
func (cr crash) check(c *cluster, m mode, observe observer) (width int) {
	keys := m.all()
	c.load("old", keys...)
	victim, second := m.connect(c), c.connect(roomy)
	tx := victim.begin(m.opts)
	late, width, outcome := cr.play(victim, m, tx)
	if cr.mishap == duplicate || width == 0 {
		c.ok(outcome)
	}
	seen, err := observe(second, keys)
	c.ok(err)
	for _, command := range late {
		_ = command.run()
	}
	final := c.contents()

	// Pessimistic locks are in memory, where only someone who wants the key finds them.
	time.Sleep(2 * lockTTL)
	_, err = lockEach(second, keys)
	c.ok(err)
	c.quiesce()
	c.ok(second.Recover(c.ctx, c.now()))
	c.clean(keys...)

	committed := m.committed(c, tx.ReadTS())
	if committed != (outcome == nil) && !errors.Is(outcome, errs.ErrUndetermined) {
		c.t.Fatalf("committed is %v, but the outcome was %v", committed, outcome)
	}
	c.same(final, m.leaves(committed))
	c.same(c.contents(), final)
	// A commit in doubt whose prewrites have yet to arrive has left nothing to
	// decide by. It may still happen, after the observer.
	if pending := errors.Is(outcome, errs.ErrUndetermined) && len(late) == width && strings.HasPrefix(late[0].name, "prewrite"); !pending || !maps.Equal(seen, m.leaves(false)) {
		c.same(seen, final)
	}
	return width
}

func TestCoordinatorStoppedAtEveryStep(t *testing.T) {
	names := slices.Sorted(maps.Keys(observers))
	for _, name := range slices.Sorted(maps.Keys(modes)) {
		t.Run(name, func(t *testing.T) {
			turn := 0
			try := func(cr crash) (width int) {
				// Every observer meets every death; other mishaps they take in turn.
				watching := names
				if turn++; cr.mishap != death || testing.Short() {
					watching = names[turn%len(names):][:1]
				}
				for _, o := range watching {
					t.Run(fmt.Sprintf("%s at step %d of %b, %s", cr.mishap, cr.step, cr.struck, o), func(t *testing.T) {
						inCluster(t, func(c *cluster) { width = cr.check(c, modes[name], observers[o]) })
					})
				}
				return width
			}
			for step, width := 0, 1; width > 0; step++ {
				width = try(crash{death, step, 0})
				for struck := 1; struck < 1<<width; struck++ {
					mishaps := []mishap{death, delay, replyLost, refusal, duplicate}
					if testing.Short() {
						mishaps = mishaps[(step+struck)%len(mishaps):][:1]
					}
					for _, mishap := range mishaps {
						try(crash{mishap, step, struck})
					}
				}
			}
		})
	}
}
