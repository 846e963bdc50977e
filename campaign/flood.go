package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/campaign/internal/target"
	"github.com/perkv/perkv/internal/node"
)

// A flood writes new keys by one-phase commit. It speaks the protocol itself,
// because a client's own work would keep it from offering more than a server can take.
const (
	floodConnections = 1000
	floodBatch       = 16
	floodFactor      = 10
	// calmConnections, each with one batch under way, find the rate that can be sustained.
	calmConnections = 32
)

// A wave is one phase of a flood.
type wave struct {
	prefix      string
	connections int
	length      time.Duration
	// rate is how many writes to offer a second. If zero, each connection waits for its answers.
	rate float64

	sent, committed, refused, unknown atomic.Int64
	// took is until the last answer.
	took time.Duration
}

func (w *wave) achieved() float64 { return float64(w.committed.Load()) / w.took.Seconds() }

func (w *wave) String() string {
	return fmt.Sprintf("%d connections: %d sent, %d committed, %d refused, %d unknown, in %.1f s; %.0f/s",
		w.connections, w.sent.Load(), w.committed.Load(), w.refused.Load(), w.unknown.Load(), w.took.Seconds(), w.achieved())
}

// flood requires that an overloaded target answers everything that it has let
// in, keeps what it has acknowledged, and is then about as fast as it was.
func flood(ctx context.Context, cfg target.Config, length time.Duration, log, out io.Writer) (err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	cfg.Memory = node.DefaultMemoryLimit
	t, err := target.Start(ctx, cfg, log, fail)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, t.Close()) }()
	before := &wave{prefix: "before/", connections: calmConnections, length: length}
	during := &wave{prefix: "during/", connections: floodConnections, length: length}
	after := &wave{prefix: "after/", connections: calmConnections, length: length}
	for _, w := range []*wave{before, during, after} {
		if w == during {
			w.rate = floodFactor * before.achieved()
		}
		peak, err := w.watch(ctx, t)
		if err != nil {
			return fmt.Errorf("%s %w", w.prefix, err)
		}
		fmt.Fprintf(out, "%s %-7s %v; at most %v\n", cfg.Name, w.prefix, w, peak)
	}
	if after.achieved() < before.achieved()/2 {
		return errors.New("it has not recovered its speed")
	}
	return nil
}

// watch runs the wave, and returns the largest footprint meanwhile.
func (w *wave) watch(ctx context.Context, t *target.Target) (peak footprint, _ error) {
	if err := t.Settle(ctx); err != nil {
		return peak, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*floodFactor*w.length+target.Patience)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- w.run(ctx, t) }()
	for {
		select {
		case err := <-done:
			return peak, cmp.Or(err, w.verify(ctx, t.DB()))
		case <-time.After(250 * time.Millisecond):
			if f, err := measure(ctx, t); err == nil { // an overloaded server need not answer
				peak = footprint{max(peak.memory, f.memory), max(peak.goroutines, f.goroutines), max(peak.disk, f.disk)}
			}
		}
	}
}

func (w *wave) verify(ctx context.Context, db *perkv.DB) error {
	return db.View(ctx, func(tx *perkv.Txn) error {
		keys, found := perkv.Prefix([]byte(w.prefix)), int64(0)
		keys.KeysOnly = true
		for _, err := range tx.Scan(keys) {
			if found++; err != nil {
				return err
			}
		}
		least, most := w.committed.Load(), w.committed.Load()+w.unknown.Load()
		if most+w.refused.Load() != w.sent.Load() || found < least || found > most {
			return fmt.Errorf("%v, but %d keys are there", w, found)
		}
		return nil
	})
}

func (w *wave) run(ctx context.Context, t *target.Target) error {
	// Its start timestamp serves every write, and stays valid while it is open.
	tx, err := t.DB().Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it writes nothing
	address, route, err := t.Leader(ctx, w.prefix)
	if err != nil {
		return err
	}
	streams := make([]tikvpb.Tikv_BatchCommandsClient, w.connections)
	for i := range streams {
		conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			return err
		}
		defer conn.Close()
		if streams[i], err = tikvpb.NewTikvClient(conn).BatchCommands(ctx); err != nil {
			return err
		}
	}
	began := time.Now()
	var all errgroup.Group
	for i, stream := range streams {
		answered := make(chan struct{}, 1)
		write := pb.PrewriteRequest{Context: route, StartVersion: uint64(tx.StartTS()), TryOnePc: true, LockTtl: 3000}
		all.Go(func() error { return w.send(stream, i, write, began, answered) })
		all.Go(func() error { return w.receive(stream, answered) })
	}
	err = all.Wait()
	w.took = time.Since(began)
	return err
}

var floodValue = make([]byte, 100)

func (w *wave) send(stream tikvpb.Tikv_BatchCommandsClient, number int, write pb.PrewriteRequest, began time.Time, answered <-chan struct{}) error {
	for n := 0; ; n++ {
		// A sender that is held up falls behind, but sends all that it was going to.
		due := time.Since(began)
		if w.rate > 0 {
			due = time.Duration(float64((n*w.connections+number)*floodBatch) / w.rate * float64(time.Second))
		}
		if due >= w.length {
			return stream.CloseSend()
		}
		time.Sleep(time.Until(began.Add(due)))
		batch := new(tikvpb.BatchCommandsRequest)
		for id := uint64(n) * floodBatch; len(batch.Requests) < floodBatch; id++ {
			req := write
			req.PrimaryLock = fmt.Appendf(nil, "%s%04d/%09d", w.prefix, number, id)
			req.Mutations = []*pb.Mutation{{Op: pb.Op_Put, Key: req.PrimaryLock, Value: floodValue}}
			batch.RequestIds = append(batch.RequestIds, id)
			batch.Requests = append(batch.Requests, &tikvpb.BatchCommandsRequest_Request{Cmd: &tikvpb.BatchCommandsRequest_Request_Prewrite{Prewrite: &req}})
		}
		if err := stream.Send(batch); err != nil {
			return err
		}
		if w.sent.Add(floodBatch); w.rate == 0 {
			<-answered
		}
	}
}

// receive signals each batch's worth of answers.
func (w *wave) receive(stream tikvpb.Tikv_BatchCommandsClient, answered chan<- struct{}) error {
	defer close(answered)
	for n := 0; ; {
		batch, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, resp := range batch.Responses {
			switch {
			case resp.Cmd == nil:
				w.unknown.Add(1)
			case resp.GetPrewrite().GetOnePcCommitTs() != 0:
				w.committed.Add(1)
			default:
				w.refused.Add(1)
			}
			if n++; n%floodBatch == 0 && w.rate == 0 {
				answered <- struct{}{}
			}
		}
	}
}
