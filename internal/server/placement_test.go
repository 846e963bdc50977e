package server_test

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/pingcap/kvproto/pkg/errorpb"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/metapb"
	"github.com/pingcap/kvproto/pkg/pdpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/server"
)

func bound(key string) []byte { return codec.AppendKey(nil, []byte(key)) }

// describe gives each region as start-end.
func describe(regions ...*metapb.Region) string {
	var all []string
	for _, region := range regions {
		start, _ := codec.DecodeKey(nil, region.GetStartKey()) // an open end has no encoding
		end, _ := codec.DecodeKey(nil, region.GetEndKey())
		all = append(all, fmt.Sprintf("%s-%s", start, end))
	}
	return fmt.Sprint(all)
}

func TestDiscovery(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.restart()
	members := must(r.pd.GetMembers(r.ctx, &pdpb.GetMembersRequest{}))
	wantEqual(t, members.Header.ClusterId, r.header.ClusterId)
	wantEqual(t, members.Leader.ClientUrls[0], "http://"+r.Addr)
	wantEqual(t, must(etcdserverpb.NewClusterClient(r.conn).MemberList(r.ctx, &etcdserverpb.MemberListRequest{})).Members[0].ClientURLs[0], "http://"+r.Addr)
	wantEqual(t, must(r.pd.GetStore(r.ctx, &pdpb.GetStoreRequest{Header: r.header, StoreId: 1})).Store.Address, r.Addr)
	wantText(t, must(r.pd.GetStore(r.ctx, &pdpb.GetStoreRequest{Header: r.header, StoreId: 9})).Header.Error, "invalid store ID 9, not found")
	wantEqual(t, must(grpc_health_v1.NewHealthClient(r.conn).Check(r.ctx, &grpc_health_v1.HealthCheckRequest{})).Status, grpc_health_v1.HealthCheckResponse_SERVING)

	r.header.ClusterId++
	wantCode(t, errOf(r.timestamps(1)), codes.FailedPrecondition)
	wantCode(t, errOf(r.pd.GetRegion(r.ctx, &pdpb.GetRegionRequest{Header: r.header})), codes.FailedPrecondition)
}

func TestTimestampBatches(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stream, last := must(r.pd.Tso(r.ctx)), int64(0)
	for _, count := range []uint32{1, 200_000, 200_000, 10_000, 1 << 18, 1} {
		noErr(t, stream.Send(&pdpb.TsoRequest{Header: r.header, Count: count}))
		resp := must(stream.Recv())
		first := resp.Timestamp.Logical - int64(count) + 1
		if resp.Count != count || first < 0 || resp.Timestamp.Physical<<18+first <= last {
			t.Fatalf("asked for %d above %d, got %v", count, last, resp)
		}
		last = resp.Timestamp.Physical<<18 + resp.Timestamp.Logical
	}
	noErr(t, stream.CloseSend())
	wantEqual(t, errOf(stream.Recv()), io.EOF)
	wantCode(t, errOf(r.timestamps(0)), codes.InvalidArgument)
	wantCode(t, errOf(r.timestamps(1<<18+1)), codes.InvalidArgument)
}

func TestRegionLookups(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	wantEqual(t, describe(r.split("p", "c").Regions...), "[-c c-p p-]")
	split := must(r.pd.SplitRegions(r.ctx, &pdpb.SplitRegionsRequest{Header: r.header, SplitKeys: [][]byte{bound("c"), bound("t")}}))
	wantEqual(t, len(split.RegionsId), 1)
	wantText(t, must(r.pd.SplitRegions(r.ctx, &pdpb.SplitRegionsRequest{Header: r.header, SplitKeys: keys("x")})).Header.Error, "memcomparable")

	wantEqual(t, describe(must(r.pd.GetRegionByID(r.ctx, &pdpb.GetRegionByIDRequest{Header: r.header, RegionId: split.RegionsId[0]})).Region), "[p-t]")
	wantEqual(t, must(r.pd.GetRegionByID(r.ctx, &pdpb.GetRegionByIDRequest{Header: r.header, RegionId: 999})).Region, nil)
	wantEqual(t, describe(must(r.pd.GetPrevRegion(r.ctx, &pdpb.GetRegionRequest{Header: r.header, RegionKey: bound("p")})).Region), "[c-p]")
	scan := func(start, end []byte, limit int32) string {
		return describe(must(r.pd.ScanRegions(r.ctx, &pdpb.ScanRegionsRequest{Header: r.header, StartKey: start, EndKey: end, Limit: limit})).RegionMetas...) //nolint:staticcheck // clients still call it
	}
	wantEqual(t, scan(bound("d"), bound("t"), -1), "[c-p p-t]")
	wantEqual(t, scan(nil, nil, 3), "[-c c-p p-t]")
	var found []*metapb.Region
	for _, region := range must(r.pd.BatchScanRegions(r.ctx, &pdpb.BatchScanRegionsRequest{Header: r.header, Ranges: []*pdpb.KeyRange{
		{StartKey: bound("d"), EndKey: bound("e")}, {StartKey: bound("f"), EndKey: bound("g")}, {StartKey: bound("u")},
	}})).Regions {
		found = append(found, region.Region)
	}
	wantEqual(t, describe(found...), "[c-p t-]")

	stream := must(r.pd.QueryRegion(r.ctx))
	noErr(t, stream.Send(&pdpb.QueryRegionRequest{Header: r.header, Keys: [][]byte{bound("z")}, PrevKeys: [][]byte{bound("a"), bound("c")}, Ids: split.RegionsId}))
	query := must(stream.Recv())
	wantEqual(t, query.PrevKeyIdMap[0], 0)
	by := query.RegionsById
	wantEqual(t, describe(by[query.KeyIdMap[0]].Region, by[query.PrevKeyIdMap[1]].Region, by[split.RegionsId[0]].Region), "[t- -c p-t]")
}

func TestRegionErrors(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stale := r.at("a")
	r.split("m")
	refusal := func(change func(*pb.Context)) *errorpb.Error {
		req := r.prewriteRequest("a", r.now(), onePhase)
		change(req.Context)
		return must(r.kv.KvPrewrite(r.ctx, req)).RegionError
	}
	current := refusal(func(c *pb.Context) { *c = *stale }).GetEpochNotMatch().GetCurrentRegions()
	wantEqual(t, len(current), 2)
	wantText(t, describe(current...), "-m", "m-")
	wantText(t, refusal(func(c *pb.Context) { c.RegionId = 999 }), "region_not_found")
	wantText(t, refusal(func(c *pb.Context) { c.Peer.StoreId = 9 }), "store_not_match")
	wantText(t, refusal(func(c *pb.Context) { c.Peer.Id = 999 }), "mismatch_peer_id")
	wantText(t, refusal(func(c *pb.Context) { *c = *r.at("z") }), "key_not_in_region")
	wantText(t, r.prewrite("a,z", r.now()).RegionError, "key_not_in_region")
	wantText(t, r.prewrite("a", r.now(), func(req *pb.PrewriteRequest) { req.Context.ClusterId = r.header.ClusterId + 1 }).Errors, "this is cluster")
	r.wantValue("a", latest, absent)

	r.put("b", "v")
	beyond := &pb.DeleteRangeRequest{Context: r.at("a"), StartKey: []byte("a"), EndKey: []byte("z")}
	wantText(t, must(r.kv.KvDeleteRange(r.ctx, beyond)).RegionError, "key_not_in_region")
	r.wantValue("b", latest, "v")
}

func TestSafePointAsClientsSeeIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	key := []byte("prefix/tidb/store/gcworker/saved_safe_point")
	put := func(v any) error {
		return errOf(etcdserverpb.NewKVClient(r.conn).Put(r.ctx, &etcdserverpb.PutRequest{Key: key, Value: fmt.Append(nil, v)}))
	}
	polled := func() uint64 {
		found := must(etcdserverpb.NewKVClient(r.conn).Range(r.ctx, &etcdserverpb.RangeRequest{Key: key}))
		return must(strconv.ParseUint(string(found.Kvs[0].Value), 10, 64))
	}
	update := func(ts uint64) *pdpb.UpdateGCSafePointResponse {
		return must(r.pd.UpdateGCSafePoint(r.ctx, &pdpb.UpdateGCSafePointRequest{Header: r.header, SafePoint: ts}))
	}
	first, second, third := r.now(), r.now(), r.now()
	noErr(t, put(first))
	wantCode(t, put(first+hour), codes.InvalidArgument)
	wantCode(t, put("soon"), codes.InvalidArgument)
	wantText(t, update(first+hour).Header.Error, "in the future")
	wantEqual(t, polled(), first)
	wantEqual(t, update(second).NewSafePoint, second)
	r.restart()
	wantEqual(t, polled(), second)
	wantText(t, r.get("k", first).Error, "SnapshotTooOld")

	// The newest clients' calls have no messages in this kvproto.
	header := field(1, must((&pdpb.ResponseHeader{ClusterId: r.header.ClusterId}).Marshal()))
	wantAnswer := func(method string, arguments []byte, want ...[]byte) {
		t.Helper()
		got, err := r.call("/pdpb.PD/"+method, header, arguments)
		noErr(t, err)
		wantEqual(t, fmt.Sprintf("%x", got), fmt.Sprintf("%x%x", header, slices.Concat(want...)))
	}
	wantAnswer("GetGCState", nil, field(2, number(3, second), number(4, second)))
	wantAnswer("AdvanceTxnSafePoint", number(3, third), number(2, second), number(3, third))
	wantCode(t, errOf(r.call("/pdpb.PD/SetGCBarrier", header)), codes.Unimplemented)
}

func TestRetentionIsThreeHoursUnlessSet(t *testing.T) {
	t.Parallel()
	for set, want := range map[time.Duration]time.Duration{0: 3 * time.Hour, time.Minute: time.Minute} {
		dir := t.TempDir()
		noErr(t, must(perkv.Open(dir, &perkv.Options{Retention: set})).Close())
		r := newRigWith(t, server.Config{Node: node.Config{Dir: dir}})
		wantEqual(t, must(r.db().Status(r.ctx)).Retention, want)
	}
}
