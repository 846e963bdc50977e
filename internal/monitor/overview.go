package monitor

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/perkv/perkv/internal/lockwait"
	"github.com/perkv/perkv/internal/metrics"
	"github.com/perkv/perkv/internal/tso"
)

// An overview is the live part of the dashboard.
type overview struct {
	Address   string
	UnixMilli int64
	Cards     []card
	Points    []point
	Contended []contendedKey
	// Queues are the longest of AllQueues.
	Queues    []queue
	AllQueues int
}

type contendedKey struct {
	Key              *shownKey
	Conflicts, Waits int64
}

// A queue is those who wait for one key. It names the oldest few of each side.
type queue struct {
	Key                    *shownKey
	Holders, Waiters       []stamp
	AllHolders, AllWaiters int
}

const (
	shownQueues = 10
	shownTxns   = 3
)

func (m *Monitor) overview(r *http.Request) (overview, error) {
	status, err := m.status(r.Context())
	if err != nil {
		return overview{}, err
	}
	now := sample{time.Now(), status.Metrics}
	points, recent := m.history.read(&now)
	o := overview{Address: m.source.Address, UnixMilli: now.at.UnixMilli(), Cards: diagnose(&status, &recent), Points: points}
	o.Contended = showContended(now.Store.Contended)
	o.Queues, o.AllQueues = showQueues(m.source.Node.Store.Waits())
	return o, nil
}

func showContended(keys []metrics.ContendedKey) (shown []contendedKey) {
	for _, k := range keys {
		shown = append(shown, contendedKey{showKey(k.Key), k.Conflicts, k.Waits})
	}
	return shown
}

func showQueues(waits []lockwait.Wait) (shown []queue, all int) {
	type sides struct {
		key              []byte
		holders, waiters map[tso.Timestamp]bool
	}
	byKey := map[string]*sides{}
	var queues []*sides
	for _, w := range waits {
		q := byKey[string(w.Key)]
		if q == nil {
			q = &sides{w.Key, map[tso.Timestamp]bool{}, map[tso.Timestamp]bool{}}
			byKey[string(w.Key)], queues = q, append(queues, q)
		}
		q.holders[w.Holder], q.waiters[w.Txn] = true, true
	}
	slices.SortFunc(queues, func(a, b *sides) int { return cmp.Or(len(b.waiters)-len(a.waiters), bytes.Compare(a.key, b.key)) })
	for _, q := range queues[:min(len(queues), shownQueues)] {
		shown = append(shown, queue{showKey(q.key), oldest(q.holders), oldest(q.waiters), len(q.holders), len(q.waiters)})
	}
	return shown, len(queues)
}

func oldest(txns map[tso.Timestamp]bool) (stamps []stamp) {
	for ts := range txns {
		stamps = append(stamps, stamp(ts))
	}
	slices.Sort(stamps)
	return stamps[:min(len(stamps), shownTxns)]
}
