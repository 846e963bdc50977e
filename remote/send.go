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
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/txn"
)

const (
	// requestTimeout bounds one attempt at a call that does little.
	requestTimeout = 5 * time.Second
	// commandTimeout bounds one attempt at a command.
	commandTimeout = 30 * time.Second
	// patience is how long a call waits, in all, for a server that is away.
	patience = 20 * time.Second
	// farewellTimeout bounds what Close tells the server.
	farewellTimeout = 3 * time.Second
	// maxPause keeps the client from adding much to an election's time.
	maxPause = 100 * time.Millisecond
)

// pastLastKey stands for the end of the key space where the protocol needs a key.
var pastLastKey = bytes.Repeat([]byte{0xFF}, codec.MaxKeySize+1)

func backoffer(ctx context.Context) *tikv.Backoffer {
	return tikv.NewBackoffer(ctx, int(patience.Milliseconds()))
}

// explain prefers the reasons for a failure that the caller can test for.
func (c *conn) explain(ctx context.Context, err error) error {
	return cmp.Or(c.Err(), ctx.Err(), fmt.Errorf("the server is unavailable: %w", err))
}

// A retrier spaces out the attempts of one call. The first retry comes at once,
// since after a split it will succeed.
type retrier struct {
	deadline time.Time
	pause    time.Duration
}

// again waits for the next attempt, and reports whether there is to be one.
func (r *retrier) again(ctx context.Context) bool {
	if r.deadline.IsZero() {
		r.deadline, r.pause = time.Now().Add(patience), time.Millisecond
		return true
	}
	select {
	case <-time.After(r.pause):
		r.pause = min(2*r.pause, maxPause)
		return time.Now().Before(r.deadline)
	case <-ctx.Done():
		return false
	}
}

// persist repeats a call to placement through a restart or a change of leader.
func (c *conn) persist(ctx context.Context, call func() error) error {
	for retry := (retrier{}); ; {
		if err := cmp.Or(c.Err(), ctx.Err()); err != nil {
			return err
		}
		err := call()
		if err == nil {
			return nil
		}
		if !retry.again(ctx) {
			return c.explain(ctx, err)
		}
	}
}

// locate finds the region of key or, if below is set, of the keys just below it.
func (c *conn) locate(ctx context.Context, key []byte, below bool) (loc *tikv.KeyLocation, err error) {
	lookUp := c.regions.LocateKey
	if below {
		lookUp = c.regions.LocateEndKey
	}
	err = c.persist(ctx, func() (err error) {
		loc, err = lookUp(tikv.NewNoopBackoff(ctx), key) // its own pauses grow to 3 s
		return err
	})
	return loc, err
}

// Region implements [txn.Store].
func (c *conn) Region(ctx context.Context, key []byte, reverse bool) (span.Span, error) {
	if reverse && len(key) == 0 {
		key, reverse = pastLastKey, false
	}
	loc, err := c.locate(ctx, key, reverse)
	if err != nil {
		return span.Span{}, err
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
// got no answer, and so may have run, or may yet. The response is never nil.
func exchange[Response any](ctx context.Context, c *conn, to route, req *tikvrpc.Request) (resp *Response, lost bool, err error) {
	for retry := (retrier{}); ; req.IsRetryRequest = lost {
		loc, err := c.locate(ctx, to.first, false)
		if err == nil && !to.fits(loc.EndKey) {
			err = txn.ErrRegionChanged
		}
		if err != nil {
			return new(Response), lost, err
		}
		sender := tikv.NewRegionRequestSender(c.regions, c.rpc, oracle.NoopReadTSValidator{})
		answer, _, err := sender.SendReq(backoffer(ctx), req, loc.Region, commandTimeout)
		if lost = lost || sender.GetRPCError() != nil; err != nil {
			return new(Response), lost || ctx.Err() != nil, c.explain(ctx, err)
		}
		resp, ok := answer.Resp.(*Response)
		misrouted, err := answer.GetRegionError()
		switch {
		case !ok || err != nil:
			return new(Response), true, fmt.Errorf("the server answered %v with %T", req.Type, answer.Resp)
		case misrouted == nil:
			return resp, lost, nil
		case !retry.again(ctx):
			return new(Response), lost, c.explain(ctx, errors.New(misrouted.String()))
		}
	}
}

// send is exchange for a command that decides no transaction, so that a lost
// attempt does not matter.
func send[Response any](ctx context.Context, c *conn, to route, req *tikvrpc.Request) (*Response, error) {
	resp, _, err := exchange[Response](ctx, c, to, req)
	return resp, err
}
