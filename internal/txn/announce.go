package txn

import (
	"context"
	"time"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/waithook"
)

// Queues is a [Store] that cannot tell a context's [waithook] of a wait, as a
// local one does, but can be asked.
type Queues interface {
	// WaitsFor returns the holders of key, if the transaction is queued for it.
	WaitsFor(ctx context.Context, startTS tso.Timestamp, key []byte) ([]tso.Timestamp, error)
}

// wait asks for a lock until it has it, and sees that the context's hook hears
// of any wait.
func (h *holdings) wait(ctx context.Context, req *store.LockRequest) (*mvcc.LockResult, error) {
	if queues, asked := h.client.store.(Queues); asked {
		if hook := waithook.From(ctx); hook != nil {
			return h.askAloud(ctx, req, queues, hook)
		}
	}
	return h.ask(ctx, req)
}

// askAloud asks on another goroutine, so that the request keeps its place while
// the hook blocks.
func (h *holdings) askAloud(ctx context.Context, req *store.LockRequest, queues Queues, hook func(waithook.Wait)) (result *mvcc.LockResult, err error) {
	key, answered := req.Keys[0].Key, make(chan struct{})
	go func() {
		defer close(answered)
		result, err = h.ask(ctx, req)
	}()
	// A request that is neither queued nor answered is on its way, and will soon be one or the other.
	holders := func() []tso.Timestamp {
		for wait := (backoff{}); ; {
			select {
			case <-answered:
				return nil
			case <-time.After(wait.next()):
			}
			h.client.Wait() // a commit that has returned may have yet to free the key
			if holders, err := queues.WaitsFor(ctx, h.startTS, key); err == nil && len(holders) > 0 {
				return holders
			}
		}
	}
	if first := holders(); first != nil {
		hook(waithook.Wait{Key: key, Holders: first, Queued: func() bool { return holders() != nil }})
	}
	<-answered
	return result, err
}
