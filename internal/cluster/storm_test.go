package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/servertest"
)

const (
	accounts = 12
	clerks   = 4
)

// A bank moves money between accounts. Each transfer also counts itself under its clerk's name.
type bank struct {
	db *perkv.DB
	// told counts the transfers that each clerk knows of, and doubted those that it does not.
	told, doubted [clerks]atomic.Int64
	audits        atomic.Int64
}

func account(i int) string { return fmt.Sprintf("account/%02d", i) }

func add(tx *perkv.Txn, key string, n int) error {
	value, err := tx.Get([]byte(key))
	if err != nil && !errors.Is(err, perkv.ErrNotFound) {
		return err
	}
	old, _ := strconv.Atoi(strings.TrimSpace(string(value))) // absent is zero
	// Every other value is too long for its record.
	return tx.Put([]byte(key), fmt.Appendf(nil, "%*d", 300*(old&1), old+n))
}

func (b *bank) transfer(ctx context.Context, clerk int, rng *rand.Rand) {
	from, to, opts := rng.IntN(accounts), rng.IntN(accounts), []perkv.TxnOption{{}, perkv.Pessimistic()}[rng.IntN(2):][:1]
	switch err := b.db.Update(ctx, func(tx *perkv.Txn) error {
		return errors.Join(add(tx, account(from), -7), add(tx, account(to), 7), add(tx, fmt.Sprint("clerk/", clerk), 1))
	}, opts...); {
	case err == nil:
		b.told[clerk].Add(1)
	case errors.Is(err, perkv.ErrUndetermined):
		b.doubted[clerk].Add(1)
	}
}

// audit returns an error if it could not read, and fails the test if it read wrongly.
func (b *bank) audit(ctx context.Context, t *testing.T) error {
	var before [clerks]int64
	for i := range before {
		before[i] = b.told[i].Load()
	}
	pairs, err := contents(ctx, b.db)
	if err != nil {
		return err
	}
	total, counts := 0, map[string]int64{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		n, _ := strconv.Atoi(strings.TrimSpace(value)) // the sums show one that is wrong
		if counts[key] = int64(n); strings.HasPrefix(key, "account/") {
			total += n
		}
	}
	for i := range before {
		if n, most := counts[fmt.Sprint("clerk/", i)], b.told[i].Load()+b.doubted[i].Load()+1; n < before[i] || n > most {
			t.Errorf("clerk %d has %d transfers, and was told of %d to %d", i, n, before[i], most)
		}
	}
	if b.audits.Add(1); total != 0 {
		t.Errorf("the accounts add up to %d", total)
	}
	return nil
}

func (r *rig) strike(rng *rand.Rand) {
	a, b := r.Nodes[rng.IntN(len(r.Nodes))], r.Nodes[rng.IntN(len(r.Nodes))]
	switch rng.IntN(8) {
	case 0:
		r.Network.Isolate(a.Addr)
	case 1:
		r.Network.Cut(a.Addr, b.Addr)
	case 2:
		a.CutPower()
	case 3:
		a.CutPower()
		b.CutPower()
	case 4:
		a.Stop()
	case 5:
		a.Skew.Store(int64(time.Duration(rng.IntN(4000)-2000) * time.Millisecond))
		r.split(account(rng.IntN(accounts)))
	case 6:
		r.split(fmt.Sprint("empty/", rng.IntN(10)), "empty/x")
	case 7:
		r.Network.SetWeather(servertest.Weather{Drop: 0.2, Duplicate: 0.2, Delay: 10 * tick})
	}
	time.Sleep(time.Duration(5+rng.IntN(20)) * tick)
	r.Network.Heal()
	r.Network.SetWeather(servertest.Weather{Drop: 0.02, Duplicate: 0.02, Delay: tick / 2})
	for _, n := range r.Nodes {
		if !n.Running() {
			n.Restart()
		}
	}
}

func TestBankThroughAStorm(t *testing.T) {
	t.Parallel()
	rng, strikes := rand.New(rand.NewPCG(*seed, 0)), 12**effort
	if testing.Short() {
		strikes = 4
	}
	r := newRig(t, 4, cluster.Tuning{MaxLog: 2 << 10, MergeAfter: 20 * tick, ReplaceAfter: 20 * tick})
	b := &bank{db: r.dial()}
	ctx, stop := context.WithCancel(t.Context())
	var working sync.WaitGroup
	defer working.Wait()
	defer stop()
	for clerk := range clerks + 1 {
		working.Go(func() {
			for rng := rand.New(rand.NewPCG(*seed, uint64(clerk))); ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
				if clerk < clerks {
					b.transfer(ctx, clerk, rng)
				} else {
					_ = b.audit(ctx, t) // it may fail to read
				}
			}
		})
	}
	for range strikes {
		told, audits := b.told[0].Load(), b.audits.Load()
		r.strike(rng)
		r.await("progress", func() error {
			if b.told[0].Load() == told || b.audits.Load() == audits {
				return errors.New("no transfer or no audit")
			}
			return nil
		})
	}
	stop()
	working.Wait()
	r.Network.SetWeather(servertest.Weather{})
	// Every replica must hold the same, so each node in turn is done without.
	for _, n := range r.Nodes {
		r.AwaitReplicas(3)
		n.Stop()
		r.await("an audit", func() error { return b.audit(t.Context(), t) })
		n.Restart()
	}
	r.wantSound(b.db)
	t.Logf("%d transfers by the first clerk, %d in doubt, %d audits", b.told[0].Load(), b.doubted[0].Load(), b.audits.Load())
}
