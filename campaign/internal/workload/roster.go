package workload

import (
	"fmt"
	"math/rand/v2"

	"github.com/perkv/perkv/campaign/internal/client"
	"github.com/perkv/perkv/campaign/internal/history"
)

// A roster must have one or two people on duty, each a key. People count the keys
// before they come or go, and write only their own, so only serializability keeps
// two from doing so at once. Counting by name tempts write skew, and by a scan phantoms.
type roster struct {
	prefix string
	people []string
	scans  bool
}

const fewestOnDuty, mostOnDuty = 1, 2

func beginRoster(b *Books, prefix string, scans bool) (_ Workload, err error) {
	w := roster{prefix: prefix, scans: scans}
	for i := range 4 {
		w.people = append(w.people, fmt.Sprint(prefix, i))
	}
	if b.round == 0 {
		_, err = b.run(client.Op{Verb: client.Put, Key: w.people[0], Value: []byte("on")})
	}
	return w, err
}

func (w roster) Key(rng *rand.Rand) string { return w.people[rng.IntN(len(w.people))] }

func (w roster) Step(s *Session) error {
	count := client.Op{Verb: client.BatchGet, Keys: w.people}
	if w.scans {
		count = scanOf(w.prefix, s.Rand.IntN(2) == 0)
	}
	if s.Kind == client.ClientGo {
		return w.check(s.Run(s.improvise(count))) // it is not promised enough to take part
	}
	limit, move := int64(fewestOnDuty), client.Op{Verb: client.Delete, Key: w.Key(s.Rand)}
	if s.Rand.IntN(2) == 0 {
		limit, move.Verb, move.Value = mostOnDuty, client.Put, []byte("on")
	}
	p := s.improvise(count, client.Op{Verb: client.StopAt, N: limit}, move)
	p.Snapshot = false
	return w.check(s.Run(p))
}

func (w roster) check(count client.Result) error {
	if count.Outcome == history.Committed && (len(count.Rows[0]) < fewestOnDuty || len(count.Rows[0]) > mostOnDuty) {
		return fmt.Errorf("the roster %q has %d on duty: %q", w.prefix, len(count.Rows[0]), count.Rows[0])
	}
	return nil
}

func (w roster) Finish(b *Books) error {
	count, err := b.run(scanOf(w.prefix, false))
	if err != nil {
		return err
	}
	return w.check(count)
}
