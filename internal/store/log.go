package store

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/span"
)

// A Log puts writes in order and makes them durable. It is all that a store
// knows of where they go: to this node's disk, or through a replicated log.
type Log interface {
	// Submit returns nil once p is ordered: it will not take effect without the
	// proposals ordered before it for its keys. An error means that it was
	// rejected, and Done is not called.
	Submit(p *Proposal) error
	// Close finishes the ordered proposals and rejects later ones.
	Close()
}

// A Proposal is an atomic write. One without modifications only waits its turn.
type Proposal struct {
	// Span holds the keys of the command.
	Span span.Span
	Mods []codec.Mod
	// Adds is how many bytes of new user data the write brings.
	Adds int
	// Local marks the removal of garbage, which each replica does for itself. It has no Span.
	Local bool
	// Expendable marks a write that a power cut may undo, so a log need not sync it.
	Expendable bool
	// Done is given nil once the write is durable and applied, an error that wraps
	// [errs.ErrUndetermined] if nobody knows, or any other if it was rejected.
	Done func(error)
}

// ErrAbandoned is a log's word that another node now decides a write. The store
// carries on, so the log must see to it that no answer about the write's keys is
// given until it has been applied or never will be.
var ErrAbandoned = fmt.Errorf("%w: the write was left to another node", errs.ErrUndetermined)

// Apply tells the store of durable modifications that the engine now shows. A
// log calls it in order, and before Done.
type Apply func(lists [][]codec.Mod)

// A localLog is group commit: while one group syncs, the next one gathers.
type localLog struct {
	engine *engine.Engine
	apply  Apply

	mu      sync.Mutex
	arrived sync.Cond
	queue   []*Proposal
	closed  bool
	running sync.WaitGroup
}

// maxGroupBytes keeps a group well within a memtable and Pebble's batch limit.
const maxGroupBytes = 8 << 20

// NewLocalLog returns the log of a lone node, which writes straight to its engine.
func NewLocalLog(e *engine.Engine, apply Apply) Log {
	l := &localLog{engine: e, apply: apply}
	l.arrived.L = &l.mu
	l.running.Go(l.run)
	return l
}

func (l *localLog) Submit(p *Proposal) error {
	if len(p.Mods) > 0 {
		if err := l.engine.Admit(p.Adds); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return errs.ErrClosed
	}
	l.queue = append(l.queue, p)
	l.arrived.Signal()
	return nil
}

func (l *localLog) Close() {
	l.mu.Lock()
	l.closed = true
	l.arrived.Signal()
	l.mu.Unlock()
	l.running.Wait()
}

func (l *localLog) run() {
	var taken []*Proposal
	var lists [][]codec.Mod
	var failure error // once a write has failed, none may follow it
	for {
		if taken = l.take(taken); len(taken) == 0 {
			return
		}
		for rest := taken; len(rest) > 0; {
			var group []*Proposal
			group, rest = cutGroup(rest)
			lazy := true
			for _, p := range group {
				if len(p.Mods) > 0 {
					lists, lazy = append(lists, p.Mods), lazy && p.Expendable
				}
			}
			if failure == nil && len(lists) > 0 {
				l.engine.AwaitCompactions()
				if err := l.engine.Commit(engine.Batch{Lists: lists, Lazy: lazy}); err != nil {
					failure = fmt.Errorf("%w: %w", errs.ErrUndetermined, err)
				} else {
					l.apply(lists)
				}
			}
			for _, p := range group {
				p.Done(failure)
			}
			clear(lists)
			lists = lists[:0]
		}
	}
}

// take waits for proposals, and swaps the queue for the spent one.
func (l *localLog) take(spent []*Proposal) []*Proposal {
	clear(spent)
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.queue) == 0 && !l.closed {
		l.arrived.Wait()
	}
	if len(spent)+len(l.queue) > 2 {
		// There are several writers, and those that are ready to run may as well share the sync.
		l.mu.Unlock()
		runtime.Gosched()
		l.mu.Lock()
	}
	taken := l.queue
	l.queue = spent[:0]
	return taken
}

func cutGroup(queue []*Proposal) (group, rest []*Proposal) {
	n, size := 0, 0
	for ; n < len(queue) && size < maxGroupBytes; n++ {
		size += queue[n].Adds
	}
	return queue[:n], queue[n:]
}
