package server

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/pingcap/kvproto/pkg/tikvpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A batchStream runs the unrelated requests of one stream side by side, and sends
// together whatever replies are ready.
type batchStream struct {
	*kv
	stream tikvpb.Tikv_BatchCommandsServer
	ctx    context.Context
	end    context.CancelCauseFunc
	// slots has an entry for each request under way. When it is full, reading stops.
	slots chan struct{}

	mu      sync.Mutex
	replies tikvpb.BatchCommandsResponse
	unsent  int // bytes
	sending bool
	// lastFeedback belongs to whoever is sending.
	lastFeedback time.Time
}

var errNotReading = status.Error(codes.ResourceExhausted, "the client is not reading its replies")

func (k *kv) BatchCommands(stream tikvpb.Tikv_BatchCommandsServer) error {
	b := &batchStream{kv: k, stream: stream, slots: make(chan struct{}, maxRunning)}
	b.ctx, b.end = context.WithCancelCause(stream.Context())
	// Returning is the only way to end a Recv or a Send that is stuck.
	go func() { b.end(b.receive()) }()
	<-b.ctx.Done()
	if err := context.Cause(b.ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (b *batchStream) receive() error {
	for {
		batch, err := b.stream.Recv()
		if errors.Is(err, io.EOF) {
			// The client has no more to ask, but may still be listening.
			for taken := 0; taken < maxRunning && b.takeSlot(); {
				taken++
			}
		}
		if err != nil {
			return err
		}
		if len(batch.Requests) != len(batch.RequestIds) {
			return status.Errorf(codes.InvalidArgument, "%d requests but %d ids", len(batch.Requests), len(batch.RequestIds))
		}
		if err := b.start(batch); err != nil {
			return err
		}
	}
}

func (b *batchStream) takeSlot() bool {
	select {
	case b.slots <- struct{}{}:
		return true
	case <-b.ctx.Done():
		return false
	}
}

func (b *batchStream) start(batch *tikvpb.BatchCommandsRequest) error {
	for i, req := range batch.Requests {
		if req.GetGet() != nil {
			continue
		}
		if !b.takeSlot() {
			return b.ctx.Err()
		}
		b.spawn(func() {
			defer func() { <-b.slots }()
			b.queue(batch.RequestIds[i], b.dispatch(b.ctx, req))
			b.send()
		})
	}
	// A get waits for no other request, and takes less than handing it over would.
	for i, req := range batch.Requests {
		if req.GetGet() != nil && b.ctx.Err() == nil {
			b.queue(batch.RequestIds[i], b.dispatch(b.ctx, req))
		}
	}
	b.send()
	return b.ctx.Err()
}

// workerIdle is how long a goroutine, with the stack that it has grown, waits for more work.
const workerIdle = time.Second

func (k *kv) spawn(work func()) {
	select {
	case k.workers <- work:
	default:
		go func() {
			for idle := time.NewTimer(workerIdle); ; idle.Reset(workerIdle) {
				work()
				select {
				case work = <-k.workers:
				case <-idle.C:
					return
				case <-k.stopping.Done():
					return
				}
			}
		}()
	}
}

func (b *batchStream) queue(id uint64, resp *batchResponse) {
	const overhead = 64
	size := resp.Size() + overhead
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.unsent += size; b.unsent > maxUnsent {
		b.end(errNotReading)
		return
	}
	b.replies.RequestIds, b.replies.Responses = append(b.replies.RequestIds, id), append(b.replies.Responses, resp)
	if feedback := resp.GetGetHealthFeedback(); feedback != nil {
		b.replies.HealthFeedback = feedback.HealthFeedback
	}
}

// send sends the queued replies, unless someone else is at it and will.
func (b *batchStream) send() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sending {
		return
	}
	for b.sending = true; len(b.replies.RequestIds) > 0 && b.ctx.Err() == nil; {
		replies := b.replies
		b.replies, b.unsent = tikvpb.BatchCommandsResponse{}, 0
		b.mu.Unlock()
		if now := time.Now(); replies.HealthFeedback == nil && now.Sub(b.lastFeedback) >= time.Second {
			replies.HealthFeedback, b.lastFeedback = healthFeedback(), now
		}
		stuck := time.AfterFunc(writeTimeout, func() { b.end(errNotReading) })
		if err := b.stream.Send(&replies); err != nil {
			b.end(err)
		}
		stuck.Stop()
		b.mu.Lock()
	}
	b.sending = false
}
