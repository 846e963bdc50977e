package txn

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
)

// A flush is one generation of a large transaction's writes, on its way to
// becoming locks. The transaction fills its next buffer meanwhile.
type flush struct {
	writes buffer
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func (f *flush) stop() {
	f.cancel()
	<-f.done
}

// bound flushes the buffer once it has grown past its limit.
func (t *Txn) bound() error {
	b := &t.w.buffer
	if b.size()-b.kept <= t.client.limits.Buffer {
		return nil
	}
	if err := t.startFlush(); err != nil {
		return err
	}
	if limit := t.client.limits.Pinned; b.kept > limit {
		return t.abort(fmt.Errorf("transaction %w: the keys that it holds locked take more than %d bytes; "+
			"write them without locks, or raise the memory limit", errs.ErrTooLarge, limit))
	}
	return nil
}

// pinned reports whether a mutation must stay in the buffer. A flush cannot
// replace a pessimistic lock, nor a value that an open scan has yet to read.
func (w *writer) pinned(key []byte) bool {
	_, locked := w.held.lockOn(key)
	return locked || slices.ContainsFunc(w.rereading, func(s *source) bool { return s.rest.Contains(key) })
}

// startFlush hands the buffer, less what is pinned, to a new flush.
func (t *Txn) startFlush() error {
	if err := t.awaitFlush(); err != nil {
		return err
	}
	w := t.w
	writes, kept := w.buffer.mutations(), buffer{}
	if w.held.lockCount() > 0 || len(w.rereading) > 0 {
		writes = slices.DeleteFunc(slices.Clone(writes), func(m mvcc.Mutation) bool {
			pinned := w.pinned(m.Key)
			if pinned {
				kept.set(m.Op, m.Key, m.Value)
			}
			return pinned
		})
	}
	kept.kept = kept.size()
	if w.buffer = kept; len(writes) == 0 {
		return nil
	}
	if err := t.holdings().startFlush(t, writes); err != nil {
		return t.abort(err)
	}
	return nil
}

func (h *holdings) startFlush(t *Txn, writes []mvcc.Mutation) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.undone(); err != nil {
		return err
	}
	if h.primary == nil {
		h.setPrimary(writes[0].Key)
	} else if h.generation == 0 && h.client.local == nil {
		if err := h.letReadersPush(); err != nil {
			return err
		}
	}
	h.cover(writes)
	h.generation++
	req := mvcc.PrewriteRequest{
		Primary: h.primary, StartTS: h.startTS, TxnSize: math.MaxUint64, MinCommitTS: h.startTS + 1, Generation: h.generation,
	}
	ctx, cancel := context.WithCancel(h.ctx)
	f := &flush{writes: buffer{sorted: writes}, cancel: cancel, done: make(chan struct{})}
	h.flush = f
	p := t.prewriter()
	go func() {
		f.err = eachBatch(ctx, h.client, writes, func(ctx context.Context, batch []mvcc.Mutation) error {
			_, err := p.send(ctx, req, batch)
			return err
		})
		cancel()
		// The transaction may not look for a long while, and the gate's owner may be waiting.
		if close(f.done); f.err != nil && h.client.local != nil {
			_ = h.release()
		}
	}()
	return nil
}

// cover widens prewritten to hold some mutations, which are in key order.
func (h *holdings) cover(mutations []mvcc.Mutation) {
	keys := span.Closed(mutations[0].Key, mutations[len(mutations)-1].Key)
	if h.generation > 0 {
		keys = keys.Hull(h.prewritten)
	}
	h.prewritten = keys.Clone()
}

// letReadersPush gives a pessimistic primary a minimum commit timestamp, without
// which readers of the flushed keys would have to wait.
func (h *holdings) letReadersPush() error {
	held := h.locks[string(h.primary)]
	held.forUpdateTS++ // only a newer request rewrites the lock
	req := h.lockRequest(mvcc.LockKey{Key: h.primary}, held.forUpdateTS)
	req.MinCommitTS, req.Force = held.forUpdateTS+1, false
	if _, err := h.wait(h.ctx, req); err != nil {
		return err
	}
	h.locks[string(h.primary)], h.forUpdateTS = held, max(h.forUpdateTS, held.forUpdateTS)
	return nil
}

// undone returns why the holdings may have been given back from another
// goroutine, or nil.
func (h *holdings) undone() error {
	if err := h.client.checkOpen(); err != nil {
		return err
	}
	if f := h.flush; f != nil {
		select {
		case <-f.done:
			return cmp.Or(h.ctx.Err(), f.err)
		default:
		}
	}
	return h.ctx.Err()
}

// awaitFlush waits for the flush under way. Its failure ends the transaction.
func (t *Txn) awaitFlush() error {
	if !t.w.held.hasFlushed() {
		return nil
	}
	f := t.w.held.flush
	if <-f.done; f.err != nil {
		return t.abort(f.err)
	}
	return nil
}

// flushed returns the transaction's flushed write of a key, if there is one.
func (t *Txn) flushed(key []byte) (value []byte, found bool, err error) {
	h := t.w.held
	if !h.hasFlushed() || !h.prewritten.Contains(key) {
		return nil, false, nil
	}
	if m, found := h.flush.writes.get(key); found {
		return m.Value, true, nil
	}
	row, err := t.flushedSource(span.Point(key), false).peek()
	if row == nil || err != nil {
		return nil, false, err
	}
	return row.Data, true, nil
}
