package server

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"time"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/tso"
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
	// ownTurns keeps the stream going when others have all the shared turns.
	ownTurns chan struct{}
	// bulkSlots has an entry for each request under way whose reply may be large.
	bulkSlots chan struct{}

	mu      sync.Mutex
	replies tikvpb.BatchCommandsResponse
	queued  int64 // bytes
	// taken wakes those who wait for the queue to shorten.
	taken   sync.Cond
	sending bool
	// lastFeedback belongs to whoever is sending.
	lastFeedback time.Time
}

var errNotReading = status.Error(codes.ResourceExhausted, "the client is not reading its replies")

func (k *kv) BatchCommands(stream tikvpb.Tikv_BatchCommandsServer) error {
	b := &batchStream{kv: k, stream: stream, slots: make(chan struct{}, maxRunning), bulkSlots: make(chan struct{}, maxStreamBulkReads)}
	b.taken.L, b.ownTurns = &b.mu, make(chan struct{}, ownTurns)
	b.ctx, b.end = context.WithCancelCause(stream.Context())
	// Returning is the only way to end a Recv or a Send that is stuck.
	go func() { b.end(b.receive()) }()
	<-b.ctx.Done()
	b.mu.Lock()
	_, size := b.take()
	b.mu.Unlock()
	b.unsent.Add(-size)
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
			for taken := 0; taken < maxRunning && b.occupy(b.slots); {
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

func (b *batchStream) occupy(slots chan struct{}) bool {
	select {
	case slots <- struct{}{}:
		return true
	case <-b.ctx.Done():
		return false
	}
}

// awaitTurn returns where to give the turn back, or nil if the stream has ended.
func (b *batchStream) awaitTurn() chan struct{} {
	select {
	case b.sharedTurns <- struct{}{}:
		return b.sharedTurns
	default:
	}
	select {
	case b.sharedTurns <- struct{}{}:
		return b.sharedTurns
	case b.ownTurns <- struct{}{}:
		return b.ownTurns
	case <-b.ctx.Done():
		return nil
	}
}

func (b *batchStream) start(batch *tikvpb.BatchCommandsRequest) error {
	gets := make([]int, 0, 32)
	for i, req := range batch.Requests {
		if b.prompt(req) {
			gets = append(gets, i)
			continue
		}
		size := int64(req.Size())
		large := size >= largeRequest
		if !b.occupy(b.slots) {
			return b.ctx.Err()
		}
		turn := b.awaitTurn()
		if turn == nil {
			return b.ctx.Err()
		}
		if large && b.largeRequests.Acquire(b.ctx, size) != nil {
			<-turn
			return b.ctx.Err()
		}
		id := batch.RequestIds[i]
		b.spawn(func() {
			defer func() { <-b.slots }()
			if readsInBulk(req) && b.occupy(b.bulkSlots) {
				defer func() { <-b.bulkSlots }()
			}
			resp := b.dispatch(b.ctx, req)
			if <-turn; large {
				b.largeRequests.Release(size)
			}
			b.queue(id, resp)
			b.send(len(b.slots) > 1)
		})
	}
	for _, i := range gets {
		if b.ctx.Err() == nil {
			b.queue(batch.RequestIds[i], b.dispatch(b.ctx, batch.Requests[i]))
		}
	}
	b.send(false)
	return b.ctx.Err()
}

// prompt reports whether a request is a get of a few keys that will wait for no
// other node. It then takes less than handing it over would.
func (k *kv) prompt(req *batchRequest) bool {
	const fewKeys = 4
	var get interface {
		GetContext() *pb.Context
		GetVersion() uint64
	}
	if one, some := req.GetGet(), req.GetBatchGet(); one != nil {
		get = one
	} else if some != nil && len(some.Keys) <= fewKeys {
		get = some
	}
	return get != nil && k.cluster.Prompt(region.ID(get.GetContext().GetRegionId()), tso.Timestamp(exceptLatest(get.GetVersion())))
}

// readsInBulk leaves out locks, which a few long waits would otherwise hold up.
func readsInBulk(req *batchRequest) bool {
	return req.GetScan() != nil || req.GetBatchGet() != nil || req.GetBufferBatchGet() != nil || req.GetScanLock() != nil
}

// workerLife is how long a goroutine, with the stack that it has grown, takes more work.
const workerLife = time.Second

func (k *kv) spawn(work func()) {
	select {
	case k.workers <- work:
	default:
		go func() {
			for retire := time.After(workerLife); ; {
				work()
				select {
				case work = <-k.workers:
				case <-retire:
					return
				case <-k.stopping.Done():
					return
				}
			}
		}()
	}
}

// queue adds a reply to those to send. It returns once the client is keeping up.
func (b *batchStream) queue(id uint64, resp *batchResponse) {
	const overhead = 64
	size := int64(resp.Size() + overhead)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queued >= backlog && b.unsent.Load() > maxUnsent {
		b.end(errNotReading)
	}
	if b.ctx.Err() != nil {
		return
	}
	b.queued += size
	b.unsent.Add(size)
	b.replies.RequestIds, b.replies.Responses = append(b.replies.RequestIds, id), append(b.replies.Responses, resp)
	if feedback := resp.GetGetHealthFeedback(); feedback != nil {
		b.replies.HealthFeedback = feedback.HealthFeedback
	}
	for b.queued >= backlog && b.ctx.Err() == nil {
		if b.sending {
			b.taken.Wait()
		} else {
			b.sendLocked()
		}
	}
}

// take empties the queue. It needs mu.
func (b *batchStream) take() (replies tikvpb.BatchCommandsResponse, size int64) {
	replies, size = b.replies, b.queued
	b.replies, b.queued = tikvpb.BatchCommandsResponse{}, 0
	b.taken.Broadcast()
	return replies, size
}

// send sends the queued replies, unless someone else is at it and will. To gather
// is to first let the requests that are ready, such as those of one sync, add theirs.
func (b *batchStream) send(gather bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sending {
		return
	}
	if gather {
		b.sending = true
		b.mu.Unlock()
		runtime.Gosched()
		b.mu.Lock()
	}
	b.sendLocked()
}

func (b *batchStream) sendLocked() {
	for b.sending = true; len(b.replies.RequestIds) > 0 && b.ctx.Err() == nil; {
		replies, size := b.take()
		b.mu.Unlock()
		if now := time.Now(); replies.HealthFeedback == nil && now.Sub(b.lastFeedback) >= time.Second {
			replies.HealthFeedback, b.lastFeedback = b.healthFeedback(), now
		}
		stuck := time.AfterFunc(writeTimeout, func() { b.end(errNotReading) })
		if err := b.stream.Send(&replies); err != nil {
			b.end(err)
		}
		stuck.Stop()
		b.unsent.Add(-size)
		b.mu.Lock()
	}
	b.sending = false
}
