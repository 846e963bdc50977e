// Package waithook tells the owner of a context that one of its calls is queued
// for a lock, which from outside looks the same as a call that is slow.
package waithook

import (
	"context"

	"github.com/perkv/perkv/internal/tso"
)

// A Wait is a call's place in the queue of a key.
type Wait struct {
	Key []byte
	// Holders are the transactions that held the key when the wait began.
	Holders []tso.Timestamp
	// Queued reports whether the call still waits. It turns false within the call
	// that hands over the lock or picks a deadlock's victim. On a remote DB it asks
	// the server.
	Queued func() bool
}

type contextKey struct{}

// With returns a context whose waits are reported to hook. The hook runs on the
// waiting goroutine with no latch held, so it may block: the call keeps its
// place in the queue, and goes on when the hook returns.
func With(ctx context.Context, hook func(Wait)) context.Context {
	return context.WithValue(ctx, contextKey{}, hook)
}

// From returns the context's hook, or nil.
func From(ctx context.Context) func(Wait) {
	hook, _ := ctx.Value(contextKey{}).(func(Wait))
	return hook
}
