package txn_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
)

// An event is a write, or else a read of all the pairs in a range.
type event struct {
	key, value string // an empty value deletes
	in         txn.Range
	saw        state
}

// A record is what the last run of a transaction did.
type record struct {
	*txn.Txn
	events []event
}

// at is the transaction's place in the serial order. A reader follows the
// writers that share its timestamp.
func (r *record) at() (ts tso.Timestamp, reader int) {
	if r.CommitTS() == 0 {
		return r.ReadTS(), 1
	}
	return r.CommitTS(), 0
}

func (r *record) read(get func([]byte) ([]byte, error), key string) (balance int, err error) {
	value, err := get([]byte(key))
	saw := state{key: string(value)}
	if errors.Is(err, errs.ErrNotFound) {
		saw, err = state{}, nil
	}
	r.events = append(r.events, event{in: between(key, key+"\x00"), saw: saw})
	balance, _ = strconv.Atoi(string(value))
	return balance, err
}

// write closes an account that is empty, so that keys come and go.
func (r *record) write(key string, balance int) error {
	if balance == 0 {
		r.events = append(r.events, event{key: key})
		return r.Delete([]byte(key))
	}
	r.events = append(r.events, event{key: key, value: strconv.Itoa(balance)})
	return put(r.Txn, strconv.Itoa(balance), key)
}

func (r *record) sum(in txn.Range) (total int, err error) {
	saw, err := scan(r.Txn, in)
	r.events = append(r.events, event{in: in, saw: saw})
	return saw.sum(), err
}

func (s state) sum() (total int) {
	for _, value := range s {
		balance, _ := strconv.Atoi(value)
		total += balance
	}
	return total
}

func (s state) within(r txn.Range) state {
	s = maps.Clone(s)
	maps.DeleteFunc(s, func(key, _ string) bool { return !r.Contains([]byte(key)) })
	return s
}

var accounts = slices.Concat(numbered("a", 4), numbered("b", 4), numbered("c", 4), numbered("d", 4))

// transfer moves money along some accounts. Below Serializable it does only what
// the level still makes serializable: it writes or locks all that it reads.
func (r *record) transfer(rng *rand.Rand, level txn.Level) error {
	account := func() string { return accounts[rng.IntN(len(accounts))] }
	amount, err := 1, error(nil)
	switch looks := rng.IntN(5); {
	case looks == 0:
		amount, err = r.read(r.GetForShare, account())
	case level != txn.Serializable:
	case looks == 1:
		amount, err = r.read(r.Get, account())
	case looks == 2:
		ends := slices.Sorted(slices.Values([]string{account(), account()}))
		in := between(ends[0], ends[1])
		in.Reverse = rng.IntN(2) == 0
		amount, err = r.sum(in)
	}
	if err != nil {
		return err
	}
	amount = 1 + amount&1
	for i := range 2 + 2*rng.IntN(2)*rng.IntN(4) {
		key, get := account(), r.Get
		if level == txn.ReadCommitted || rng.IntN(6) == 0 {
			get = r.GetForUpdate
		}
		time.Sleep(time.Duration(rng.IntN(300)) * time.Microsecond)
		balance, err := r.read(get, key)
		if err == nil {
			err = r.write(key, balance+amount*(i%2*2-1))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// work runs transactions of every kind, and returns what they did.
func work(c client, rng *rand.Rand, n int) (history []*record, _ error) {
	for range n {
		opts := txn.Options{Level: txn.Level(max(rng.IntN(5)-2, 0)), Pessimistic: rng.IntN(3) == 0}
		r, seed := &record{Txn: new(txn.Txn)}, rng.Uint64()
		fn := func() error {
			r.events = nil
			return r.transfer(rand.New(rand.NewPCG(seed, 0)), opts.Level)
		}
		if rng.IntN(6) == 0 {
			opts, fn = readOnly, func() error {
				_, err := r.sum(txn.Range{Reverse: seed%2 == 0})
				return err
			}
		}
		if err := c.Run(c.ctx, r.Txn, opts, fn); err != nil {
			return nil, fmt.Errorf("%+v: %w", opts, err)
		}
		history = append(history, r)
	}
	return history, nil
}

// replay runs a history one transaction at a time, and returns the state that it leaves.
func replay(history []*record) (state, error) {
	slices.SortFunc(history, func(a, b *record) int {
		aTS, aReader := a.at()
		bTS, bReader := b.at()
		return cmp.Or(cmp.Compare(aTS, bTS), aReader-bReader)
	})
	s := state{}
	for _, r := range history {
		for _, e := range r.events {
			switch {
			case e.saw == nil && e.value == "":
				delete(s, e.key)
			case e.saw == nil:
				s[e.key] = e.value
			case !maps.Equal(e.saw, s.within(e.in)):
				return nil, fmt.Errorf("transaction at %d to %d read %v, but in serial order there is %v", r.ReadTS(), r.CommitTS(), e.saw, s.within(e.in))
			}
		}
	}
	return s, nil
}

// unsteady delays commands, and splits regions under them.
func (c *cluster) unsteady(rng *rand.Rand) fault {
	var mu sync.Mutex
	return func(cmd *command) error {
		mu.Lock()
		delay, split := time.Duration(rng.IntN(200))*time.Microsecond, rng.IntN(500*len(accounts))
		mu.Unlock()
		if time.Sleep(delay); split < len(accounts) {
			c.split(accounts[split])
		}
		return cmd.run()
	}
}

func TestConcurrentTransactionsAreSerializable(t *testing.T) {
	eachSeed(t, 8, 1, func(c *cluster, connect connector, seed uint64) {
		const workers, each = 6, 40
		histories, failures := make([][]*record, workers), make([]error, workers)
		// Local transactions take turns at the gate, and so share a coordinator.
		w := connect(c, txn.Limits{Buffer: 900, Pinned: 1 << 20, Reads: 250})
		w.inject(c.unsteady(rand.New(rand.NewPCG(seed, workers))))
		var wg sync.WaitGroup
		for i := range workers {
			wg.Go(func() { histories[i], failures[i] = work(w, rand.New(rand.NewPCG(seed, uint64(i))), each) })
		}
		wg.Wait()
		c.ok(errors.Join(failures...))
		c.quiesce()
		c.clean(accounts...)
		want, err := replay(slices.Concat(histories...))
		c.ok(err)
		if c.same(c.contents(), want); want.sum() != 0 {
			c.t.Fatalf("the balances add up to %d", want.sum())
		}
	})
}
