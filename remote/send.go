package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tikv/client-go/v2/oracle"
	"github.com/tikv/client-go/v2/tikv"
	"github.com/tikv/client-go/v2/tikvrpc"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/txn"
)

const (
	// requestTimeout bounds one attempt at a call that does little.
	requestTimeout = 5 * time.Second
	// commandTimeout bounds one attempt at a command.
	commandTimeout = 30 * time.Second
	// patience is how long a command waits, in all, for a server that is away.
	patience = 20 * time.Second
)

// pastLastKey stands for the end of the key space where the protocol needs a key.
var pastLastKey = bytes.Repeat([]byte{0xFF}, codec.MaxKeySize+1)

func backoffer(ctx context.Context) *tikv.Backoffer {
	return tikv.NewBackofferWithVars(ctx, int(patience.Milliseconds()), nil)
}

// explain prefers the reasons for a failure that the caller can test for.
func (c *conn) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(c.Err(), ctx.Err(), fmt.Errorf("the server is unavailable: %w", err))
}

// Timestamp implements [txn.Store].
func (c *conn) Timestamp(ctx context.Context) (tso.Timestamp, error) {
	var bo *tikv.Backoffer
	for c.Err() == nil {
		physical, logical, err := c.pd.GetTS(ctx)
		if err == nil {
			return tso.FromParts(physical, logical), nil
		}
		if bo == nil {
			bo = backoffer(ctx)
		}
		if c.Err() != nil || bo.Backoff(tikv.BoRegionMiss(), err) != nil {
			return 0, c.explain(ctx, err)
		}
	}
	return 0, errs.ErrClosed
}

// Region implements [txn.Store].
func (c *conn) Region(ctx context.Context, key []byte, reverse bool) (span.Span, error) {
	if err := c.Err(); err != nil {
		return span.Span{}, err
	}
	locate := c.regions.LocateKey
	if reverse && len(key) == 0 {
		key = pastLastKey
	} else if reverse {
		locate = c.regions.LocateEndKey
	}
	loc, err := locate(backoffer(ctx), key)
	if err != nil {
		return span.Span{}, c.explain(ctx, err)
	}
	return span.Span{Start: loc.StartKey, End: loc.EndKey}, nil
}

// A route is the keys that a command covers, which must be in one region.
type route struct {
	first []byte
	// last is the last key, unless end is set or open: then the keys stop before end, or never.
	last, end []byte
	open      bool
}

func toKeys(keys [][]byte) route { return route{first: keys[0], last: keys[len(keys)-1]} }
func toKey(key []byte) route     { return route{first: key, last: key} }
func toSpan(in span.Span) route  { return route{first: in.Start, end: in.End, open: len(in.End) == 0} }

func (r route) fits(regionEnd []byte) bool {
	return len(regionEnd) == 0 || !r.open && bytes.Compare(r.last, regionEnd) < 0 && bytes.Compare(r.end, regionEnd) <= 0
}

// exchange sends a request until a region answers it. lost says that an attempt
// got no answer, and so may have run, or may yet.
func (c *conn) exchange(ctx context.Context, to route, req *tikvrpc.Request) (resp any, lost bool, err error) {
	for bo := backoffer(ctx); ; {
		if err := cmp.Or(c.Err(), ctx.Err()); err != nil {
			return nil, lost, err
		}
		loc, err := c.regions.LocateKey(bo, to.first)
		if err != nil {
			return nil, lost, c.explain(ctx, err)
		}
		if !to.fits(loc.EndKey) {
			return nil, lost, txn.ErrRegionChanged
		}
		sender := tikv.NewRegionRequestSender(c.regions, c.rpc, oracle.NoopReadTSValidator{})
		answer, _, err := sender.SendReq(bo, req, loc.Region, commandTimeout)
		if lost = lost || err != nil || sender.GetRPCError() != nil; err != nil {
			return nil, lost, c.explain(ctx, err)
		}
		misrouted, err := answer.GetRegionError()
		if err == nil && misrouted == nil {
			return answer.Resp, lost, nil
		}
		if err == nil {
			err = bo.Backoff(tikv.BoRegionMiss(), errors.New(misrouted.String()))
		}
		if err != nil {
			return nil, lost, c.explain(ctx, err)
		}
	}
}

// send is exchange for a command that decides no transaction, so that a lost
// attempt does not matter.
func send[Response any](ctx context.Context, c *conn, to route, req *tikvrpc.Request) (*Response, error) {
	resp, _, err := c.exchange(ctx, to, req)
	typed, _ := resp.(*Response)
	if err == nil && typed == nil {
		err = fmt.Errorf("the server answered %v with %T", req.Type, resp)
	}
	return cmp.Or(typed, new(Response)), err
}

// decide is exchange for a command that may commit a transaction. Once sent, it
// is seen through whatever the context. refusal returns the answer's error, and
// whether a lost attempt would have met the same.
func decide[Response any](ctx context.Context, c *conn, to route, req *tikvrpc.Request, refusal func(*Response) (final bool, err error)) (*Response, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	resp, lost, err := c.exchange(context.WithoutCancel(ctx), to, req)
	typed, _ := resp.(*Response)
	final := false
	switch {
	case err != nil:
	case typed == nil:
		lost, err = true, fmt.Errorf("the server answered %v with %T", req.Type, resp)
	default:
		final, err = refusal(typed)
	}
	if err != nil && lost && !final {
		return nil, fmt.Errorf("%w: %s", errs.ErrUndetermined, err.Error())
	}
	return typed, err
}
