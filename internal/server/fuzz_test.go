package server_test

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/pdpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/server"
)

// fuzzRig keeps all of history, so that small numbers are good timestamps.
func fuzzRig(f *testing.F) *rig {
	return newRigWith(f, server.Config{Node: node.Config{Dir: "db", FS: vfs.NewMem(), Retention: 200 * 365 * 24 * time.Hour}})
}

// wantSound checks that a region can be read, and that once it is erased a new
// transaction works.
func (r *rig) wantSound() {
	scan := &pb.ScanRequest{Context: r.at("k"), Version: r.now(), Limit: 1000}
	accepted(r.t, must(r.kv.KvScan(r.ctx, scan)))
	accepted(r.t, must(r.kv.KvDeleteRange(r.ctx, &pb.DeleteRangeRequest{Context: scan.Context})))
	r.put("k", "v")
	r.wantValue("k", r.now(), "v")
	accepted(r.t, must(r.kv.KvDeleteRange(r.ctx, &pb.DeleteRangeRequest{Context: scan.Context})))
}

// command returns the message inside a request or reply of a batch, and its name.
func command(cmd any) (reflect.Value, string) {
	wrapper := reflect.ValueOf(cmd).Elem()
	return wrapper.Field(0).Elem(), wrapper.Type().Field(0).Name
}

func batchOf(commands ...any) []byte {
	batch := new(tikvpb.BatchCommandsRequest)
	for _, cmd := range commands {
		for _, wrapper := range (*batchRequest)(nil).XXX_OneofWrappers() {
			if cmdField := reflect.ValueOf(wrapper).Type().Elem().Field(0); cmdField.Type == reflect.TypeOf(cmd) {
				filled, req := reflect.New(reflect.TypeOf(wrapper).Elem()), new(batchRequest)
				filled.Elem().Field(0).Set(reflect.ValueOf(cmd))
				reflect.ValueOf(&req.Cmd).Elem().Set(filled)
				batch.Requests = append(batch.Requests, req)
			}
		}
	}
	return must(batch.Marshal())
}

// FuzzCommands runs a batch's requests one after another, in the right region.
func FuzzCommands(f *testing.F) {
	a, both := []byte("a"), keys("a", "b")
	puts := []*pb.Mutation{{Key: a, Value: make([]byte, 256)}, {Op: pb.Op_Insert, Key: both[1], Value: a}}
	locks := []*pb.Mutation{{Op: pb.Op_PessimisticLock, Key: a}, {Op: pb.Op_SharedPessimisticLock, Key: both[1]}}
	f.Add(batchOf(
		&pb.PrewriteRequest{Mutations: puts, PrimaryLock: a, StartVersion: 10, LockTtl: 9},
		&pb.TxnHeartBeatRequest{PrimaryLock: a, StartVersion: 10, AdviseLockTtl: 20},
		&pb.CheckTxnStatusRequest{PrimaryKey: a, LockTs: 10, CallerStartTs: 12, CurrentTs: 13, RollbackIfNotExist: true},
		&pb.CommitRequest{Keys: both[:1], StartVersion: 10, CommitVersion: 20},
		&pb.BatchGetRequest{Keys: both, Version: 30},
		&pb.ResolveLockRequest{TxnInfos: []*pb.TxnInfo{{Txn: 10, Status: 20}}},
		&pb.ScanRequest{StartKey: []byte("z"), EndKey: a, Reverse: true, Limit: 5, Version: 30, SampleStep: 2},
	))
	f.Add(batchOf(
		&pb.PessimisticLockRequest{Mutations: locks, PrimaryLock: a, StartVersion: 10, ForUpdateTs: 11, ReturnValues: true},
		&pb.PessimisticLockRequest{Mutations: locks[1:], PrimaryLock: a, StartVersion: 12, ForUpdateTs: 12, WakeUpMode: 1},
		&pb.PrewriteRequest{Mutations: puts[:1], PrimaryLock: a, StartVersion: 10, ForUpdateTs: 11, TryOnePc: true, PessimisticActions: []pb.PrewriteRequest_PessimisticAction{locked}},
		&pb.ScanLockRequest{MaxVersion: 20, Limit: 3},
		&pb.PessimisticRollbackRequest{StartVersion: 12, ForUpdateTs: 12},
		&pb.BatchRollbackRequest{Keys: both, StartVersion: 10},
	))
	f.Add(batchOf(
		&pb.FlushRequest{Mutations: puts, PrimaryKey: a, StartTs: 10, Generation: 1},
		&pb.BufferBatchGetRequest{Keys: both, Version: 10},
		&pb.CleanupRequest{Key: a, StartVersion: 10},
		&pb.PrewriteRequest{Mutations: puts[:1], PrimaryLock: a, StartVersion: 20, UseAsyncCommit: true, Secondaries: both[1:], AssertionLevel: 2},
		&pb.CheckSecondaryLocksRequest{Keys: both, StartVersion: 20},
		&pb.DeleteRangeRequest{StartKey: a, EndKey: both[1]},
		&pb.GetRequest{Key: a, Version: 30, Context: &pb.Context{CommittedLocks: []uint64{20}, IsolationLevel: 2}},
	))
	shared := fuzzRig(f)
	region := shared.at("k")
	stream := must(shared.kv.BatchCommands(shared.ctx))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, batch := *shared, new(tikvpb.BatchCommandsRequest)
		if r.t = t; batch.Unmarshal(data) != nil {
			return
		}
		for _, req := range batch.Requests {
			if req.Cmd == nil || req.GetEmpty() != nil {
				continue
			}
			message, name := command(req.Cmd)
			if slot := message.FieldByName("Context"); slot.IsValid() {
				c := cmp.Or(slot.Interface().(*pb.Context), new(pb.Context))
				c.RegionId, c.RegionEpoch, c.Peer = region.RegionId, region.RegionEpoch, region.Peer
				slot.Set(reflect.ValueOf(c))
			}
			if lock := req.GetPessimisticLock(); lock != nil && lock.WaitTimeout >= 0 {
				lock.WaitTimeout = 1
			}
			noErr(t, stream.Send(numbered(0, req)))
			// A reply of another kind would panic the client.
			reply := r.replies(stream, 1)[0]
			if reply.Cmd == nil {
				t.Fatalf("no answer to %v", req)
			}
			_, answered := command(reply.Cmd)
			wantEqual(t, answered, name)
		}
		r.wantSound()
	})
}

// FuzzCalls sends any bytes to any call, after a good header.
func FuzzCalls(f *testing.F) {
	methods := []string{"/etcdserverpb.KV/Range", "/etcdserverpb.KV/Put", "/pdpb.PD/GetGCState", "/pdpb.PD/AdvanceTxnSafePoint"}
	for service, client := range map[string]reflect.Type{"/tikvpb.Tikv/": reflect.TypeFor[tikvpb.TikvClient](), "/pdpb.PD/": reflect.TypeFor[pdpb.PDClient]()} {
		for method := range client.Methods() {
			methods = append(methods, service+method.Name)
		}
	}
	slices.Sort(methods)
	for i := range methods {
		f.Add(uint8(i), []byte{})
	}
	shared := fuzzRig(f)
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		r, method := *shared, methods[int(which)%len(methods)]
		r.t = t
		header := must(r.header.Marshal())
		if strings.HasPrefix(method, "/tikvpb") {
			header = must(r.at("k").Marshal())
		}
		if _, err := r.call(method, field(1, header), data); status.Code(err) == codes.Unavailable || status.Code(err) == codes.Unknown {
			t.Fatalf("%s: %v", method, err)
		}
		r.wantSound()
	})
}
