package cluster

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/replica"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
	"github.com/perkv/perkv/internal/wire"
)

// atLeader runs fn on the region that holds a key, and again, on a newer
// description, for as long as leaders and regions take to settle.
func atLeader(ctx context.Context, n Node, key []byte, fn func(*region.Status) error) error {
	const patience, pause = 10 * time.Second, 20 * time.Millisecond
	for giveUp := time.Now().Add(patience); ; {
		r, err := n.Locate(ctx, key)
		if err == nil {
			err = fn(r)
		}
		if err == nil || !Transient(err) || time.Now().After(giveUp) || sleep(ctx, pause) != nil {
			return err
		}
	}
}

// SplitAt makes each key the start of a region, and returns the IDs of the new ones.
func SplitAt(ctx context.Context, n Node, keys [][]byte) (ids []uint64, _ error) {
	for keys = slices.SortedFunc(slices.Values(keys), bytes.Compare); len(keys) > 0; {
		err := atLeader(ctx, n, keys[0], func(r *region.Status) error {
			here, _ := slices.BinarySearchFunc(keys, r.Span, func(key []byte, in span.Span) int {
				if in.EndsAfter(key) {
					return -1
				}
				return 1
			})
			if cuts := r.Cuts(keys[:here]); len(cuts) > 0 {
				parts, err := n.Split(ctx, *r, cuts)
				if err != nil {
					return err
				}
				for _, part := range parts[:len(cuts)] {
					ids = append(ids, uint64(part.ID))
				}
			}
			keys = keys[here:]
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// A command is one that the cluster runs for itself, on a region's leader. Each can be repeated.
type command[Req, Resp any] struct {
	call[addressed[Req], outcome[Resp]]
	run func(ctx context.Context, s *store.Store, in span.Span, req Req) (Resp, error)
}

type addressed[Req any] struct {
	Region  region.ID
	Span    span.Span
	Request Req
}

type outcome[Resp any] struct {
	Result  Resp
	Refusal []*pb.KeyError `json:",omitempty"`
}

func (c *command[Req, Resp]) serve(m *member, s *service) {
	c.call.serve(s, func(ctx context.Context, _ region.NodeID, req *addressed[Req]) (out outcome[Resp], _ error) {
		v, err := m.Enter(ctx, req.Region)
		if err != nil {
			return out, err
		}
		if err = v.Confirm(ctx); !v.Region.Span.Covers(req.Span) {
			err = replica.ErrStale
		}
		if err == nil {
			err = v.Wait(ctx, func(ctx context.Context) (err error) {
				out.Result, err = c.run(ctx, m.local.Store, req.Span, req.Request)
				return err
			})
		}
		if err = v.EndWrite(err); err != nil && !Transient(err) && ctx.Err() == nil {
			out.Refusal, err = wire.KeyErrors(err), nil
		}
		return out, err
	})
}

// send fails with [txn.ErrRegionChanged] if the span is not in one region.
func (c *command[Req, Resp]) send(ctx context.Context, m *member, in span.Span, req Req) (Resp, error) {
	var out outcome[Resp]
	err := atLeader(ctx, m, in.Start, func(r *region.Status) (err error) {
		if !r.Span.Covers(in) {
			return txn.ErrRegionChanged
		}
		out, err = c.on(ctx, m, r.LeaderNode(), addressed[Req]{r.ID, in, req})
		return err
	})
	return out.Result, cmp.Or(err, wire.Error(out.Refusal...))
}

type none = struct{}

type lockScan struct {
	MaxTS tso.Timestamp
	Limit int
}

type txnKeys struct {
	Keys                 [][]byte
	StartTS, ForUpdateTS tso.Timestamp
}

var (
	erase = command[none, none]{"Erase", func(ctx context.Context, s *store.Store, in span.Span, _ none) (none, error) {
		return none{}, s.Erase(ctx, in)
	}}
	scanLocks = command[lockScan, []mvcc.KeyLock]{"ScanLocks", func(ctx context.Context, s *store.Store, in span.Span, r lockScan) ([]mvcc.KeyLock, error) {
		return s.ScanLocks(ctx, in, r.MaxTS, r.Limit)
	}}
	checkStatus = command[*mvcc.StatusRequest, mvcc.Status]{"CheckStatus", func(ctx context.Context, s *store.Store, _ span.Span, r *mvcc.StatusRequest) (mvcc.Status, error) {
		return s.CheckStatus(ctx, r)
	}}
	checkSecondaries = command[txnKeys, mvcc.Secondaries]{"CheckSecondaries", func(ctx context.Context, s *store.Store, _ span.Span, r txnKeys) (mvcc.Secondaries, error) {
		return s.CheckSecondaries(ctx, r.Keys, r.StartTS)
	}}
	resolve = command[mvcc.Outcomes, none]{"Resolve", func(ctx context.Context, s *store.Store, in span.Span, r mvcc.Outcomes) (none, error) {
		return none{}, s.Resolve(ctx, in, r)
	}}
	unlock = command[txnKeys, none]{"Unlock", func(ctx context.Context, s *store.Store, _ span.Span, r txnKeys) (none, error) {
		return none{}, s.Unlock(ctx, r.Keys, r.StartTS, r.ForUpdateTS)
	}}
)

func (m *member) serveCommands(s *service) {
	for _, c := range []interface{ serve(*member, *service) }{&erase, &scanLocks, &checkStatus, &checkSecondaries, &resolve, &unlock} {
		c.serve(m, s)
	}
}

func (m *member) Erase(ctx context.Context, in span.Span) error {
	return m.client().EachRegion(ctx, in, func(part span.Span) error {
		_, err := erase.send(ctx, m, part, none{})
		return err
	})
}

func (m *member) client() *txn.Client {
	return txn.NewClient(resolver{m: m}, node.TxnLimits(m.cfg.Node.MemoryLimit))
}

// A resolver is as much of a [txn.Store] as resolving locks takes, over all nodes.
type resolver struct {
	txn.Store // nil
	m         *member
}

func (r resolver) Region(ctx context.Context, key []byte, _ bool) (in span.Span, _ error) {
	err := atLeader(ctx, r.m, key, func(found *region.Status) error {
		in = found.Span
		return nil
	})
	return in, err
}

func (r resolver) ScanLocks(ctx context.Context, in span.Span, maxTS tso.Timestamp, limit int) ([]mvcc.KeyLock, error) {
	return scanLocks.send(ctx, r.m, in, lockScan{maxTS, limit})
}

func (r resolver) CheckStatus(ctx context.Context, req *mvcc.StatusRequest) (mvcc.Status, error) {
	return checkStatus.send(ctx, r.m, span.Point(req.Primary), req)
}

func (r resolver) CheckSecondaries(ctx context.Context, keys [][]byte, startTS tso.Timestamp) (mvcc.Secondaries, error) {
	return checkSecondaries.send(ctx, r.m, span.Closed(keys[0], keys[len(keys)-1]), txnKeys{Keys: keys, StartTS: startTS})
}

func (r resolver) Resolve(ctx context.Context, in span.Span, outcomes mvcc.Outcomes) error {
	_, err := resolve.send(ctx, r.m, in, outcomes)
	return err
}

func (r resolver) Unlock(ctx context.Context, keys [][]byte, startTS, forUpdateTS tso.Timestamp) error {
	_, err := unlock.send(ctx, r.m, span.Closed(keys[0], keys[len(keys)-1]), txnKeys{keys, startTS, forUpdateTS})
	return err
}

func locate(m *placement.Map, key []byte) (*region.Status, error) {
	if r := m.Locate(region.EncodeBound(key)); r != nil {
		return r, nil
	}
	return nil, replica.ErrStale
}
