package server_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/pdpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
	pingcaplog "github.com/pingcap/log"
	"github.com/tikv/client-go/v2/config"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
	"github.com/perkv/perkv/remote"
)

var long = flag.Bool("long", false, "kill the server many more times, and wait out its timeouts")

func TestMain(m *testing.M) {
	if dir := os.Getenv(victimDir); dir != "" {
		serveUntilKilled(dir)
	}
	pingcaplog.ReplaceGlobals(zap.NewNop(), &pingcaplog.ZapProperties{Level: zap.NewAtomicLevel()})
	// Otherwise a slow machine would turn the other commit modes into two-phase commit.
	config.UpdateGlobal(func(c *config.Config) { c.TiKVClient.AsyncCommit.SafeWindow = time.Hour })
	os.Exit(m.Run())
}

const (
	latest   = math.MaxUint64
	hour     = uint64(time.Hour/time.Millisecond) << 18 // as a difference of timestamps
	patience = 2 * time.Minute
)

// must is for calls whose failure is not what the test is about.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errOf[T any](_ T, err error) error { return err }

func noErr(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEqual[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %.300s, want %.300s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

// wantText checks how an error or a message prints.
func wantText(t testing.TB, got any, words ...string) {
	t.Helper()
	for _, word := range words {
		if text := fmt.Sprint(got); !strings.Contains(text, word) {
			t.Fatalf("got %.500s, want it to say %q", text, word)
		}
	}
}

func wantCode(t testing.TB, err error, code codes.Code) {
	t.Helper()
	if status.Code(err) != code {
		t.Fatalf("got %v, want %v", err, code)
	}
}

// accepted checks that a reply has no error of any kind.
func accepted[T any](t testing.TB, resp *T) *T {
	t.Helper()
	for _, name := range []string{"RegionError", "Error", "Errors"} {
		if field := reflect.ValueOf(resp).Elem().FieldByName(name); field.IsValid() && !field.IsZero() {
			t.Fatalf("refused: %.500s", fmt.Sprint(field))
		}
	}
	return resp
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func keys(names ...string) (all [][]byte) {
	for _, name := range names {
		all = append(all, []byte(name))
	}
	return all
}

// A rig is a server, and a client of it that has no logic of its own.
type rig struct {
	*servertest.Server
	t      testing.TB
	ctx    context.Context
	conn   *grpc.ClientConn
	kv     tikvpb.TikvClient
	pd     pdpb.PDClient
	header *pdpb.RequestHeader
}

func newRig(t testing.TB) *rig { return newRigWith(t, server.Config{}) }

func newRigWith(t testing.TB, cfg server.Config) *rig {
	r := &rig{Server: servertest.Start(t, cfg), t: t, ctx: t.Context()}
	r.connect()
	r.header = &pdpb.RequestHeader{ClusterId: must(r.pd.GetMembers(r.ctx, &pdpb.GetMembersRequest{})).Header.ClusterId}
	return r
}

func (r *rig) dial(opts ...grpc.DialOption) *grpc.ClientConn {
	conn := must(grpc.NewClient(r.Addr, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))...))
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (r *rig) connect() {
	r.conn = r.dial()
	r.kv, r.pd = tikvpb.NewTikvClient(r.conn), pdpb.NewPDClient(r.conn)
}

// db is for what TiKV's protocol has no words for.
func (r *rig) db() *perkv.DB {
	db := must(remote.Dial(r.ctx, []string{r.Addr}, nil))
	r.t.Cleanup(func() { _ = db.Close() })
	return db
}

func (r *rig) restart() {
	noErr(r.t, r.conn.Close())
	r.Restart()
	r.connect()
}

// timestamps reserves count of them, and returns the last.
func (r *rig) timestamps(count uint32) (uint64, error) {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	stream := must(r.pd.Tso(ctx))
	noErr(r.t, stream.Send(&pdpb.TsoRequest{Header: r.header, Count: count}))
	resp, err := stream.Recv()
	return uint64(resp.GetTimestamp().GetPhysical()<<18 + resp.GetTimestamp().GetLogical()), err
}

func (r *rig) now() uint64 { return must(r.timestamps(1)) }

// at returns the context of a request for a key.
func (r *rig) at(key string) *pb.Context {
	found := must(r.pd.GetRegion(r.ctx, &pdpb.GetRegionRequest{Header: r.header, RegionKey: codec.AppendKey(nil, []byte(key))}))
	return &pb.Context{RegionId: found.Region.Id, RegionEpoch: found.Region.RegionEpoch, Peer: found.Leader}
}

func (r *rig) split(at ...string) *pb.SplitRegionResponse {
	r.t.Helper()
	return accepted(r.t, must(r.kv.SplitRegion(r.ctx, &pb.SplitRegionRequest{Context: r.at(at[0]), SplitKeys: keys(at...)})))
}

// bounds returns where the regions after the first start.
func (r *rig) bounds() (starts []string) {
	for _, region := range must(r.pd.ScanRegions(r.ctx, &pdpb.ScanRegionsRequest{Header: r.header})).Regions[1:] { //nolint:staticcheck // clients still call it
		starts = append(starts, string(must(codec.DecodeKey(nil, region.Region.StartKey))))
	}
	return starts
}

type prewriteOption func(*pb.PrewriteRequest)

func async(req *pb.PrewriteRequest)    { req.UseAsyncCommit = true }
func onePhase(req *pb.PrewriteRequest) { req.TryOnePc = true }
func retried(req *pb.PrewriteRequest)  { req.Context.IsRetryRequest = true }
func deletes(req *pb.PrewriteRequest)  { req.Mutations[0].Op, req.Mutations[0].Value = pb.Op_Del, nil }

func value(v string) prewriteOption {
	return func(req *pb.PrewriteRequest) { req.Mutations[0].Value = []byte(v) }
}

func primary(key string) prewriteOption {
	return func(req *pb.PrewriteRequest) { req.PrimaryLock = []byte(key) }
}

const (
	locked   = pb.PrewriteRequest_DO_PESSIMISTIC_CHECK
	unlocked = pb.PrewriteRequest_SKIP_PESSIMISTIC_CHECK
)

func pessimistic(forUpdateTS uint64, actions ...pb.PrewriteRequest_PessimisticAction) prewriteOption {
	return func(req *pb.PrewriteRequest) { req.ForUpdateTs, req.PessimisticActions = forUpdateTS, actions }
}

// prewriteRequest puts "v" in each of some keys, which commas divide.
func (r *rig) prewriteRequest(list string, startTS uint64, opts ...prewriteOption) *pb.PrewriteRequest {
	names := strings.Split(list, ",")
	req := &pb.PrewriteRequest{Context: r.at(names[0]), PrimaryLock: []byte(names[0]), StartVersion: startTS, LockTtl: 3_600_000}
	for _, key := range keys(names...) {
		req.Mutations = append(req.Mutations, &pb.Mutation{Key: key, Value: []byte("v")})
	}
	for _, opt := range opts {
		opt(req)
	}
	return req
}

func (r *rig) prewrite(list string, startTS uint64, opts ...prewriteOption) *pb.PrewriteResponse {
	return must(r.kv.KvPrewrite(r.ctx, r.prewriteRequest(list, startTS, opts...)))
}

func (r *rig) commit(list string, startTS, commitTS uint64) *pb.CommitResponse {
	names := strings.Split(list, ",")
	return must(r.kv.KvCommit(r.ctx, &pb.CommitRequest{Context: r.at(names[0]), Keys: keys(names...), StartVersion: startTS, CommitVersion: commitTS}))
}

func (r *rig) write(list string, startTS, commitTS uint64, opts ...prewriteOption) {
	r.t.Helper()
	accepted(r.t, r.prewrite(list, startTS, opts...))
	accepted(r.t, r.commit(list, startTS, commitTS))
}

// put returns its commit timestamp.
func (r *rig) put(key, v string) uint64 {
	r.t.Helper()
	return accepted(r.t, r.prewrite(key, r.now(), value(v), onePhase)).OnePcCommitTs
}

func (r *rig) get(key string, ts uint64) *pb.GetResponse {
	return must(r.kv.KvGet(r.ctx, &pb.GetRequest{Context: r.at(key), Key: []byte(key), Version: ts}))
}

const absent = "(absent)"

func (r *rig) wantValue(key string, ts uint64, want string) {
	r.t.Helper()
	wantEqual(r.t, cmp.Or(string(accepted(r.t, r.get(key, ts)).Value), absent), want)
}

func (r *rig) rollback(key string, startTS uint64) {
	r.t.Helper()
	accepted(r.t, must(r.kv.KvBatchRollback(r.ctx, &pb.BatchRollbackRequest{Context: r.at(key), Keys: keys(key), StartVersion: startTS})))
}

func (r *rig) lockRequest(key string, startTS, forUpdateTS uint64) *pb.PessimisticLockRequest {
	return &pb.PessimisticLockRequest{
		Context: r.at(key), Mutations: []*pb.Mutation{{Op: pb.Op_PessimisticLock, Key: []byte(key)}}, PrimaryLock: []byte(key),
		StartVersion: startTS, ForUpdateTs: forUpdateTS, LockTtl: 3_600_000,
	}
}

func (r *rig) lock(key string, startTS, forUpdateTS uint64) *pb.PessimisticLockResponse {
	return must(r.kv.KvPessimisticLock(r.ctx, r.lockRequest(key, startTS, forUpdateTS)))
}

func (r *rig) forceLock(key string, ts uint64) *pb.PessimisticLockResponse {
	req := r.lockRequest(key, ts, ts)
	req.WakeUpMode, req.Context.ResourceGroupTag = pb.PessimisticLockWakeUpMode_WakeUpModeForceLock, []byte("tag-"+key)
	return must(r.kv.KvPessimisticLock(r.ctx, req))
}

func (r *rig) unlock(key string, ts uint64) {
	r.t.Helper()
	accepted(r.t, must(r.kv.KVPessimisticRollback(r.ctx, &pb.PessimisticRollbackRequest{Context: r.at(key), Keys: keys(key), StartVersion: ts, ForUpdateTs: ts})))
}

// expire checks a transaction's status as if any TTL had run out.
func (r *rig) expire(key string, startTS uint64, forPessimisticLock bool) pb.Action {
	r.t.Helper()
	return accepted(r.t, must(r.kv.KvCheckTxnStatus(r.ctx, &pb.CheckTxnStatusRequest{
		Context: r.at(key), PrimaryKey: []byte(key), LockTs: startTS, CurrentTs: latest,
		RollbackIfNotExist: true, ResolvingPessimisticLock: forPessimisticLock,
	}))).Action
}

// locks lists those of the first region.
func (r *rig) locks(maxTS uint64) []*pb.LockInfo {
	r.t.Helper()
	return accepted(r.t, must(r.kv.KvScanLock(r.ctx, &pb.ScanLockRequest{Context: r.at(""), MaxVersion: maxTS}))).Locks
}

type (
	batchRequest  = tikvpb.BatchCommandsRequest_Request
	batchResponse = tikvpb.BatchCommandsResponse_Response
)

func batchedGet(c *pb.Context, key string) *batchRequest {
	return &batchRequest{Cmd: &tikvpb.BatchCommandsRequest_Request_Get{Get: &pb.GetRequest{Context: c, Key: []byte(key), Version: latest}}}
}

func batchedPrewrite(req *pb.PrewriteRequest) *batchRequest {
	return &batchRequest{Cmd: &tikvpb.BatchCommandsRequest_Request_Prewrite{Prewrite: req}}
}

func numbered(first int, requests ...*batchRequest) *tikvpb.BatchCommandsRequest {
	batch := &tikvpb.BatchCommandsRequest{Requests: requests}
	for i := range requests {
		batch.RequestIds = append(batch.RequestIds, uint64(first+i))
	}
	return batch
}

// replies reads the answers to the requests numbered from zero, each of which must come once.
func (r *rig) replies(stream tikvpb.Tikv_BatchCommandsClient, count int) []*batchResponse {
	r.t.Helper()
	all := make([]*batchResponse, count)
	for count > 0 {
		batch := must(stream.Recv())
		for i, id := range batch.RequestIds {
			wantEqual(r.t, all[id], nil)
			all[id] = batch.Responses[i]
			count--
		}
	}
	return all
}

func (r *rig) batch(requests ...*batchRequest) []*batchResponse {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	stream := must(r.kv.BatchCommands(ctx))
	noErr(r.t, stream.Send(numbered(0, requests...)))
	return r.replies(stream, len(requests))
}
