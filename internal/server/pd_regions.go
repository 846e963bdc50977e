package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/pingcap/kvproto/pkg/pdpb"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/placement"
)

func (p *pd) regionResponse(h *pdpb.RequestHeader, r *placement.Region) (*pdpb.GetRegionResponse, error) {
	resp := &pdpb.GetRegionResponse{Header: p.header()}
	if r != nil {
		resp.Region, resp.Leader = r.Meta, r.Leader()
	}
	return resp, p.checkCluster(h)
}

func (p *pd) GetRegion(_ context.Context, req *pdpb.GetRegionRequest) (*pdpb.GetRegionResponse, error) {
	all := p.regions.All()
	return p.regionResponse(req.Header, all[placement.Locate(all, req.RegionKey)])
}

func (p *pd) GetPrevRegion(_ context.Context, req *pdpb.GetRegionRequest) (*pdpb.GetRegionResponse, error) {
	all := p.regions.All()
	if i := placement.Locate(all, req.RegionKey); i > 0 {
		return p.regionResponse(req.Header, all[i-1])
	}
	return p.regionResponse(req.Header, nil)
}

func (p *pd) GetRegionByID(_ context.Context, req *pdpb.GetRegionByIDRequest) (*pdpb.GetRegionResponse, error) {
	return p.regionResponse(req.Header, p.regions.ByID(req.RegionId))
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

// scanRegions returns, once each, the regions of some ranges that are in order.
func (p *pd) scanRegions(ranges []*pdpb.KeyRange, limit int32) (found []*pdpb.Region) {
	all, next := p.regions.All(), 0
	for _, r := range ranges {
		for next = max(next, placement.Locate(all, r.GetStartKey())); next < len(all); next++ {
			region := all[next]
			if limit > 0 && len(found) == int(limit) || len(r.GetEndKey()) > 0 && bytes.Compare(region.Meta.StartKey, r.GetEndKey()) >= 0 {
				break
			}
			found = append(found, &pdpb.Region{Region: region.Meta, Leader: region.Leader()})
		}
	}
	return found
}

func (p *pd) ScanRegions(_ context.Context, req *pdpb.ScanRegionsRequest) (*pdpb.ScanRegionsResponse, error) {
	resp := &pdpb.ScanRegionsResponse{Header: p.header(), Regions: p.scanRegions([]*pdpb.KeyRange{{StartKey: req.StartKey, EndKey: req.EndKey}}, req.Limit)}
	for _, r := range resp.Regions {
		resp.RegionMetas, resp.Leaders = append(resp.RegionMetas, r.Region), append(resp.Leaders, r.Leader)
	}
	return resp, p.checkCluster(req.Header)
}

func (p *pd) BatchScanRegions(_ context.Context, req *pdpb.BatchScanRegionsRequest) (*pdpb.BatchScanRegionsResponse, error) {
	return &pdpb.BatchScanRegionsResponse{Header: p.header(), Regions: p.scanRegions(req.Ranges, req.Limit)}, p.checkCluster(req.Header)
}

func (p *pd) SplitRegions(_ context.Context, req *pdpb.SplitRegionsRequest) (*pdpb.SplitRegionsResponse, error) {
	if err := p.checkCluster(req.Header); err != nil {
		return nil, err
	}
	keys := make([][]byte, len(req.SplitKeys))
	var err error
	for i := 0; i < len(keys) && err == nil; i++ {
		if keys[i], err = placement.DecodeBound(req.SplitKeys[i]); err != nil {
			err = errors.New("a split key must be in memcomparable form")
		} else {
			err = mvcc.CheckSize(keys[i], nil)
		}
	}
	lastID := uint64(0)
	for _, r := range p.regions.All() {
		lastID = max(lastID, r.Meta.Id)
	}
	var parts []*placement.Region
	if err == nil {
		parts, err = p.regions.Split(keys)
	}
	if err != nil {
		return &pdpb.SplitRegionsResponse{Header: p.failedHeader(pdpb.ErrorType_INVALID_VALUE, err)}, nil
	}
	resp := &pdpb.SplitRegionsResponse{Header: p.header(), FinishedPercentage: 100}
	for _, part := range parts {
		if part.Meta.Id > lastID {
			resp.RegionsId = append(resp.RegionsId, part.Meta.Id)
		}
	}
	return resp, nil
}

// With one node there is nowhere to scatter to, so it is done as soon as asked.

func (p *pd) ScatterRegion(_ context.Context, req *pdpb.ScatterRegionRequest) (*pdpb.ScatterRegionResponse, error) {
	return &pdpb.ScatterRegionResponse{Header: p.header(), FinishedPercentage: 100}, p.checkCluster(req.Header)
}

func (p *pd) GetOperator(_ context.Context, req *pdpb.GetOperatorRequest) (*pdpb.GetOperatorResponse, error) {
	return &pdpb.GetOperatorResponse{Header: p.header(), RegionId: req.RegionId, Status: pdpb.OperatorStatus_SUCCESS}, p.checkCluster(req.Header)
}
