package workload

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/perkv/perkv/campaign/internal/client"
	"github.com/perkv/perkv/campaign/internal/history"
)

// Books is what lasts from round to round. A round's keys lie untouched through
// the faults and collections of the next, must then be as they were, and are
// deleted. After that they must stay gone.
type Books struct {
	// Insist runs a plan, again if need be, until it commits.
	Insist func(*client.Plan) (client.Result, error)

	round int
	// closed has the final values of this round, and cold those of the one before.
	closed, cold map[string][]byte
}

const roundsPrefix = "round/"

func (b *Books) prefix(workload string) string {
	return fmt.Sprintf("%s%06d/%s/", roundsPrefix, b.round, workload)
}

// batch keeps the books' own transactions small.
const batch = 200

func (b *Books) run(ops ...client.Op) (client.Result, error) {
	return b.Insist(&client.Plan{Style: client.Style{Managed: true}, Ops: ops, Timeout: 30 * time.Second})
}

// close reads the final value of each key. It writes that back, so that no
// transaction with an unknown outcome can still commit.
func (b *Books) close(ring *keyring, final func(key int32, value []byte, read history.Call)) error {
	if b.closed == nil {
		b.closed = map[string][]byte{}
	}
	for keys := range slices.Chunk(ring.used(), batch) {
		ops := make([]client.Op, len(keys))
		for i, key := range keys {
			ops[i] = client.Op{Verb: client.Append, Key: ring.name(key)}
		}
		began := time.Since(epoch)
		r, err := b.run(ops...)
		if err != nil {
			return err
		}
		for i, key := range keys {
			b.closed[ops[i].Key] = r.Value(i)
			final(key, r.Value(i), history.Call{Began: began, Ended: time.Since(epoch), Outcome: history.Committed})
		}
	}
	return nil
}

// EndRound comes after each workload's Finish.
func (b *Books) EndRound() error {
	r, err := b.run(scanOf(roundsPrefix, b.round%2 == 0))
	if err != nil {
		return err
	}
	want := map[string][]byte{}
	maps.Copy(want, b.cold)
	maps.Copy(want, b.closed)
	for _, row := range r.Rows[0] {
		if value, kept := want[row.Key]; !kept {
			return fmt.Errorf("key %q was deleted or never written, but is %x", row.Key, row.Value)
		} else if !bytes.Equal(value, row.Value) {
			return fmt.Errorf("key %q was left as %x, but is %x", row.Key, value, row.Value)
		}
		delete(want, row.Key)
	}
	if len(want) > 0 {
		return fmt.Errorf("%d committed keys are gone, from %q on", len(want), slices.Min(slices.Collect(maps.Keys(want))))
	}
	for keys := range slices.Chunk(slices.Sorted(maps.Keys(b.cold)), batch) {
		ops := make([]client.Op, len(keys))
		for i, key := range keys {
			ops[i] = client.Op{Verb: client.Delete, Key: key}
		}
		if _, err := b.run(ops...); err != nil {
			return err
		}
	}
	b.round, b.cold, b.closed = b.round+1, b.closed, nil
	return nil
}
