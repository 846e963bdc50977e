package workload

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/perkv/perkv/campaign/internal/client"
	"github.com/perkv/perkv/campaign/internal/history"
)

// registers has each transaction read, overwrite, or swap one key.
type registers struct {
	*keyring
	written atomic.Int64
	mu      sync.Mutex
	ops     map[int32][]history.RegisterOp
}

func beginRegisters(b *Books) (Workload, error) {
	return &registers{keyring: newKeyring(b.prefix("register"), 3, 50), ops: map[int32][]history.RegisterOp{}}, nil
}

func (w *registers) Step(s *Session) error {
	key, value := w.current(s.Rand.IntN(len(w.uses)), 1), w.written.Add(1)
	verb := []client.Verb{client.Get, client.Get, client.Put, client.Swap}[s.Rand.IntN(4)]
	call, r := s.timed(s.improvise(client.Op{Verb: verb, Key: w.name(key), Value: client.Encode(value)}))
	op := history.RegisterOp{Call: call, Reads: verb != client.Put, Writes: verb != client.Get, Value: uint64(value)}
	if r.Outcome == history.Committed {
		op.Saw = uint64(client.Number(r.Value(0)))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ops[key] = append(w.ops[key], op)
	return nil
}

func (w *registers) Finish(b *Books) error {
	err := b.close(w.keyring, func(key int32, value []byte, read history.Call) {
		w.ops[key] = append(w.ops[key], history.RegisterOp{Call: read, Reads: true, Saw: uint64(client.Number(value))})
	})
	if err != nil {
		return err
	}
	for key, ops := range w.ops {
		if err := history.CheckRegister(ops); err != nil {
			return fmt.Errorf("register %q: %w", w.name(key), err)
		}
	}
	return nil
}
