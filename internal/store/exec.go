package store

import (
	"bytes"
	"cmp"
	"context"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// An exec is one write command, from taking its latches to giving them back.
type exec struct {
	*view
	keys   [][]byte
	flight *flight // once it has published or submitted
	adds   int     // as in Proposal
	// eager frees the latches as soon as a readable flight is ordered, so that a
	// hot key does not wait for one sync per writer.
	eager bool
}

func (s *Store) begin(ctx context.Context, keys [][]byte) (exec, error) {
	if err := ctx.Err(); err != nil {
		return exec{}, err
	}
	v := s.view(forCommand)
	v.held = s.latches.Acquire(v.held, keys)
	if err := s.Err(); err != nil {
		s.latches.Release(v.held)
		v.release()
		return exec{}, err
	}
	v.locks = s.mirror.current.Load()
	return exec{view: v, keys: keys}, nil
}

// run carries out a command, and returns once its answer is durable.
func (s *Store) run(ctx context.Context, keys [][]byte, decide func(*exec) ([]codec.Mod, error)) error {
	x, err := s.begin(ctx, keys)
	if err != nil {
		return err
	}
	defer x.release()
	mods, refusal := decide(&x)
	err = x.write(mods)
	x.unlatch()
	return cmp.Or(err, awaitAll(x.restsOn), refusal)
}

// publish claims the given keys, and returns the timestamp that stamp then gives.
func (x *exec) publish(keys [][]byte, stamp func() (tso.Timestamp, error)) (ts tso.Timestamp, err error) {
	x.flight, ts, err = x.store.flights.publish(keys, stamp)
	return ts, err
}

func (x *exec) unlatch() { x.store.latches.Release(x.held) }

// write puts a command's modifications into effect and passes on the locks that
// they free. It returns once they are durable, or if eager, perhaps only ordered.
func (x *exec) write(mods []codec.Mod) error {
	s := x.store
	if err := x.record(mods); err != nil {
		return err
	}
	if s.waits.Len() > 0 {
		s.handOver(mods)
	}
	return nil
}

func (x *exec) record(mods []codec.Mod) error {
	s := x.store
	x.disk.Release()
	stored, changes, overflow := s.reserved.divert(x.view, mods)
	if len(stored) > 0 {
		if x.flight == nil {
			x.flight = newFlight()
		}
		s.commands.Add(1)
		if err := s.submit(x.flight, Proposal{Span: hull(x.keys), Mods: stored, Adds: x.adds, Expendable: overflow == len(stored)}); err != nil {
			return err
		}
		if !x.eager || !x.flight.readable {
			if err := x.flight.wait(); err != nil {
				return err
			}
		}
	} else if x.flight != nil {
		s.flights.abort(x.flight)
	}
	s.reserved.apply(changes)
	return nil
}

func hull(keys [][]byte) span.Span {
	first, last := keys[0], keys[0]
	for _, key := range keys[1:] {
		if bytes.Compare(key, last) > 0 {
			last = key
		} else if bytes.Compare(key, first) < 0 {
			first = key
		}
	}
	return span.Closed(first, last)
}
