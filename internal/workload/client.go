package workload

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/perkv/perkv"
)

// A client is one goroutine's share of a workload.
type client struct {
	*Run
	noise      *rand.ChaCha8
	key, value []byte

	work, calls int
	latencies   []time.Duration
}

func newClient(r *Run) client {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], rand.Uint64())
	return client{Run: r, noise: rand.NewChaCha8(seed)}
}

// record keeps an even sample of the latencies.
func (c *client) record(work int, took time.Duration) {
	if c.work, c.calls = c.work+work, c.calls+1; len(c.latencies) <= keptLatencies/c.Clients {
		c.latencies = append(c.latencies, took)
	} else if i := rand.N(c.calls); i < len(c.latencies) {
		c.latencies[i] = took
	}
}

// keyOf is valid until the next call, as is newValue.
func (c *client) keyOf(i int) []byte {
	var number [4]byte
	binary.BigEndian.PutUint32(number[:], uint32(i))
	c.key = hex.AppendEncode(append(c.key[:0], c.Prefix...), number[:])
	return c.key
}

// newValue does not compress.
func (c *client) newValue() []byte {
	c.value = slices.Grow(c.value[:0], c.ValueSize)[:c.ValueSize]
	_, _ = c.noise.Read(c.value) // never fails
	return c.value
}

func (c *client) load(ctx context.Context) (int, error) {
	batch := min(batchKeys, batchBytes/c.ValueSize+1)
	from := int(c.done.Add(int64(batch))) - batch
	to := min(from+batch, c.Keys)
	if from >= to {
		return 0, nil
	}
	return to - from, c.DB.Update(ctx, func(tx *perkv.Txn) (err error) {
		for i := from; i < to && err == nil; i++ {
			err = tx.Put(c.keyOf(i), c.newValue())
		}
		return err
	})
}

func (c *client) get(ctx context.Context) (int, error) {
	return 1, c.DB.View(ctx, func(tx *perkv.Txn) error {
		_, err := tx.Get(c.keyOf(rand.N(c.Keys)))
		return err
	})
}

func (c *client) scan(ctx context.Context) (int, error) {
	keys := perkv.Prefix([]byte(c.Prefix))
	keys.Start = c.keyOf(rand.N(max(c.Keys-scanRows, 0) + 1))
	return 1, c.DB.View(ctx, func(tx *perkv.Txn) error {
		rows := 0
		for _, err := range tx.Scan(keys) {
			if rows++; err != nil || rows == scanRows {
				return err
			}
		}
		return nil
	})
}

func (c *client) put(ctx context.Context) (int, error) {
	key, value := c.keyOf(rand.N(c.Keys)), c.newValue()
	return 1, c.DB.Update(ctx, func(tx *perkv.Txn) error { return tx.Put(key, value) })
}

func (c *client) transfer(ctx context.Context) (int, error) {
	from := rand.N(c.Keys)
	to := (from + 1 + rand.N(c.Keys-1)) % c.Keys
	return 1, c.DB.Update(ctx, func(tx *perkv.Txn) error {
		if err := c.add(tx, from, -1); err != nil {
			return err
		}
		return c.add(tx, to, 1)
	})
}

func (c *client) add(tx *perkv.Txn, account int, amount int64) error {
	value, err := tx.Get(c.keyOf(account))
	if err != nil {
		return err
	}
	binary.BigEndian.PutUint64(value, binary.BigEndian.Uint64(value)+uint64(amount))
	return tx.Put(c.key, value)
}
