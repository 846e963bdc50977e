package remote

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/pingcap/kvproto/pkg/errorpb"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/tikv/client-go/v2/tikv"
	"github.com/tikv/client-go/v2/tikvrpc"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/wire"
)

// A fullDiskClient fails a write to a full disk at once, as an embedded DB does.
// Left to itself, client-go would wait for room.
type fullDiskClient struct{ tikv.Client }

func (c fullDiskClient) SendRequest(ctx context.Context, addr string, req *tikvrpc.Request, timeout time.Duration) (*tikvrpc.Response, error) {
	answer, err := c.Client.SendRequest(ctx, addr, req, timeout)
	if err != nil {
		return answer, err
	}
	switch resp := answer.Resp.(type) {
	case *pb.PrewriteResponse:
		refuseIfFull(&resp.RegionError, &resp.Errors)
	case *pb.FlushResponse:
		refuseIfFull(&resp.RegionError, &resp.Errors)
	}
	return answer, nil
}

func refuseIfFull(region **errorpb.Error, keys *[]*pb.KeyError) {
	if full := (*region).GetDiskFull(); full != nil {
		reason := strings.TrimPrefix(full.Reason, errs.ErrDiskFull.Error()+": ")
		*region, *keys = nil, wire.KeyErrors(fmt.Errorf("%w: %s", errs.ErrDiskFull, reason))
	}
}
