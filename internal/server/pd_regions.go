package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/pingcap/kvproto/pkg/pdpb"

	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/wire"
)

// lookUp runs find on the map until it reports that what it found is complete: no
// gap, and a leader for each region. Leaders' reports see to that within moments,
// and a client that is told of either backs off for far longer.
func (p *pd) lookUp(ctx context.Context, h *pdpb.RequestHeader, find func(*placement.Map) (complete bool)) error {
	const tries, pause = 100, 5 * time.Millisecond
	for try, complete := 0, false; ; try++ {
		err := p.lead(ctx, h, func(s *placement.State) error {
			complete = find(s.Map())
			return nil
		})
		if err != nil || complete || try == tries {
			return err
		}
		time.Sleep(pause)
	}
}

func (p *pd) led(r *region.Status) bool {
	return r != nil && !r.Frozen && p.cluster.Alive(r.LeaderNode())
}

func (p *pd) findRegion(ctx context.Context, h *pdpb.RequestHeader, find func(*placement.Map) (r *region.Status, known bool)) (*pdpb.GetRegionResponse, error) {
	var r *region.Status
	err := p.lookUp(ctx, h, func(m *placement.Map) (known bool) {
		r, known = find(m)
		return p.led(r) || r == nil && known
	})
	resp := &pdpb.GetRegionResponse{Header: p.header()}
	if r != nil {
		resp.Region, resp.Leader = wire.Region(r.Descriptor), wire.Leader(r)
	}
	return resp, err
}

func (p *pd) GetRegion(ctx context.Context, req *pdpb.GetRegionRequest) (*pdpb.GetRegionResponse, error) {
	return p.findRegion(ctx, req.Header, func(m *placement.Map) (*region.Status, bool) { return m.Locate(req.RegionKey), false })
}

func (p *pd) GetPrevRegion(ctx context.Context, req *pdpb.GetRegionRequest) (*pdpb.GetRegionResponse, error) {
	return p.findRegion(ctx, req.Header, func(m *placement.Map) (*region.Status, bool) {
		if r := m.Locate(req.RegionKey); r != nil {
			return m.Before(r.Descriptor), len(r.Span.Start) == 0
		}
		return nil, false
	})
}

func (p *pd) GetRegionByID(ctx context.Context, req *pdpb.GetRegionByIDRequest) (*pdpb.GetRegionResponse, error) {
	return p.findRegion(ctx, req.Header, func(m *placement.Map) (*region.Status, bool) {
		if id := region.ID(req.RegionId); id != region.Placement {
			return m.Region(id), true
		}
		return nil, true
	})
}

// QueryRegion is the three lookups above, in batches on a stream.
func (p *pd) QueryRegion(stream pdpb.PD_QueryRegionServer) error {
	for {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		var resp *pdpb.QueryRegionResponse
		if err == nil {
			resp, err = p.queryRegion(stream.Context(), req)
		}
		if err == nil {
			err = stream.Send(resp)
		}
		if err != nil {
			return err
		}
	}
}

func (p *pd) queryRegion(ctx context.Context, req *pdpb.QueryRegionRequest) (_ *pdpb.QueryRegionResponse, failure error) {
	resp := &pdpb.QueryRegionResponse{Header: p.header(), RegionsById: map[uint64]*pdpb.RegionResponse{}}
	add := func(found *pdpb.GetRegionResponse, err error) (id uint64) {
		if failure = cmp.Or(failure, err); found.GetRegion() != nil {
			id = found.Region.Id
			resp.RegionsById[id] = &pdpb.RegionResponse{Region: found.Region, Leader: found.Leader}
		}
		return id
	}
	for _, key := range req.Keys {
		resp.KeyIdMap = append(resp.KeyIdMap, add(p.GetRegion(ctx, &pdpb.GetRegionRequest{Header: req.Header, RegionKey: key})))
	}
	for _, key := range req.PrevKeys {
		resp.PrevKeyIdMap = append(resp.PrevKeyIdMap, add(p.GetPrevRegion(ctx, &pdpb.GetRegionRequest{Header: req.Header, RegionKey: key})))
	}
	for _, id := range req.Ids {
		add(p.GetRegionByID(ctx, &pdpb.GetRegionByIDRequest{Header: req.Header, RegionId: id}))
	}
	return resp, failure
}

// scanRegions returns, once each, the regions of some ranges that are in order. It stops at a gap.
func (p *pd) scanRegions(ctx context.Context, h *pdpb.RequestHeader, ranges []*pdpb.KeyRange, limit int32) (found []*pdpb.Region, err error) {
	err = p.lookUp(ctx, h, func(m *placement.Map) (complete bool) {
		found, complete = nil, true
		var next []byte // the end of the last region found
		for _, r := range ranges {
			if bytes.Compare(r.GetStartKey(), next) > 0 {
				next = r.GetStartKey()
			}
			for first := len(found) == 0 || !bytes.Equal(next, found[len(found)-1].Region.EndKey); ; first = false {
				if limit > 0 && len(found) == int(limit) || !first && len(r.GetEndKey()) > 0 && bytes.Compare(next, r.GetEndKey()) >= 0 {
					break
				}
				status := m.Locate(next)
				if status == nil {
					return false
				}
				found, complete = append(found, &pdpb.Region{Region: wire.Region(status.Descriptor), Leader: wire.Leader(status)}), complete && p.led(status)
				if next = region.EncodeBound(status.Span.End); next == nil {
					return complete
				}
			}
		}
		return complete
	})
	return found, err
}

func (p *pd) ScanRegions(ctx context.Context, req *pdpb.ScanRegionsRequest) (*pdpb.ScanRegionsResponse, error) {
	regions, err := p.scanRegions(ctx, req.Header, []*pdpb.KeyRange{{StartKey: req.StartKey, EndKey: req.EndKey}}, req.Limit)
	resp := &pdpb.ScanRegionsResponse{Header: p.header(), Regions: regions}
	for _, r := range resp.Regions {
		resp.RegionMetas, resp.Leaders = append(resp.RegionMetas, r.Region), append(resp.Leaders, r.Leader)
	}
	return resp, err
}

func (p *pd) BatchScanRegions(ctx context.Context, req *pdpb.BatchScanRegionsRequest) (*pdpb.BatchScanRegionsResponse, error) {
	regions, err := p.scanRegions(ctx, req.Header, req.Ranges, req.Limit)
	return &pdpb.BatchScanRegionsResponse{Header: p.header(), Regions: regions}, err
}

func (p *pd) SplitRegions(ctx context.Context, req *pdpb.SplitRegionsRequest) (*pdpb.SplitRegionsResponse, error) {
	if err := p.checkCluster(req.Header); err != nil {
		return nil, err
	}
	keys := make([][]byte, len(req.SplitKeys))
	var err error
	for i := 0; i < len(keys) && err == nil; i++ {
		if keys[i], err = region.DecodeBound(req.SplitKeys[i]); err != nil {
			err = errors.New("a split key must be in memcomparable form")
		} else {
			err = mvcc.CheckSize(keys[i], nil)
		}
	}
	resp := &pdpb.SplitRegionsResponse{Header: p.header(), FinishedPercentage: 100}
	if err == nil {
		resp.RegionsId, err = cluster.SplitAt(ctx, p.cluster, keys)
	}
	if err != nil {
		return &pdpb.SplitRegionsResponse{Header: p.failedHeader(pdpb.ErrorType_INVALID_VALUE, err)}, nil
	}
	return resp, nil
}

// Regions are spread over the nodes without being asked, so there is nothing to wait for.
func (p *pd) ScatterRegion(_ context.Context, req *pdpb.ScatterRegionRequest) (*pdpb.ScatterRegionResponse, error) {
	return &pdpb.ScatterRegionResponse{Header: p.header(), FinishedPercentage: 100}, p.checkCluster(req.Header)
}

func (p *pd) GetOperator(_ context.Context, req *pdpb.GetOperatorRequest) (*pdpb.GetOperatorResponse, error) {
	return &pdpb.GetOperatorResponse{Header: p.header(), RegionId: req.RegionId, Status: pdpb.OperatorStatus_SUCCESS}, p.checkCluster(req.Header)
}
