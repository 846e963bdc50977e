package server_test

import (
	"fmt"
	"math/rand/v2"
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
	return newRigWith(f, server.Config{Node: node.Config{Dir: "db", FS: vfs.NewMem(), MemoryLimit: node.MinMemoryLimit, Retention: 200 * 365 * 24 * time.Hour}})
}

// A chooser turns a fuzzer's bytes into requests. Their keys and timestamps are
// few, so that they meet and contradict each other.
type chooser []byte

func (c *chooser) below(n int) (choice int) {
	if len(*c) > 0 {
		choice, *c = int((*c)[0])%n, (*c)[1:]
	}
	return choice
}

func pick[T any](c *chooser, from ...T) T { return from[c.below(len(from))] }

func (c *chooser) fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(c.below(4) == 1)
	case reflect.Int32: // an enumeration
		if v.SetInt(int64(c.below(3))); c.below(8) == 1 {
			v.SetInt(int64(c.below(10)))
		}
	case reflect.Int64: // a wait
		v.SetInt(pick[int64](c, -1, -1, -1, 1))
	case reflect.Uint32, reflect.Uint64:
		v.SetUint(pick[uint64](c, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7, latest))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		c.fill(v.Elem())
	case reflect.Slice:
		if v.Type() == reflect.TypeFor[[]byte]() {
			v.SetBytes([]byte(pick(c, "a", "a", "a", "b", "b", "c", strings.Repeat("long", 100), "")))
			return
		}
		for range pick(c, 0, 1, 1, 1, 2, 3) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			c.fill(v.Index(v.Len() - 1))
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if !strings.HasPrefix(field.Name, "XXX") && field.Name != "Context" {
				c.fill(value)
			}
		}
	}
}

// command returns the name of what a request or reply of a batch holds.
func command(cmd any) string { return reflect.TypeOf(cmd).Elem().Field(0).Name }

func (c *chooser) request(in pb.Context) *batchRequest {
	name := pick(c, "Prewrite", "Prewrite", "Prewrite", "Prewrite", "Commit", "Commit", "PessimisticLock", "PessimisticLock", "Flush",
		"Get", "BatchGet", "BufferBatchGet", "Scan", "ScanLock", "Cleanup", "BatchRollback", "PessimisticRollback", "ResolveLock",
		"CheckTxnStatus", "CheckSecondaryLocks", "TxnHeartBeat", "DeleteRange")
	c.fill(reflect.ValueOf(&in.CommittedLocks).Elem())
	in.IsolationLevel, in.IsRetryRequest = pick[pb.IsolationLevel](c, 0, 0, 1, 2), pick(c, false, true)
	req := new(batchRequest)
	wrappers := req.XXX_OneofWrappers()
	cmd := reflect.ValueOf(&wrappers[slices.IndexFunc(wrappers, func(w any) bool { return command(w) == name })]).Elem()
	filled := reflect.New(cmd.Elem().Type()).Elem()
	c.fill(filled)
	filled.Elem().Field(0).Elem().FieldByName("Context").Set(reflect.ValueOf(&in))
	reflect.ValueOf(&req.Cmd).Elem().Set(filled)

	// Left to chance, few of these would get past the first checks.
	if p := req.GetPrewrite(); p != nil && c.below(4) > 0 {
		p.ForUpdateTs, p.ForUpdateTsConstraints, p.PessimisticActions = pick(c, 0, p.ForUpdateTs), nil, nil
		for i, m := range p.Mutations {
			m.Key = []byte{"abc"[i]}
			p.PessimisticActions = append(p.PessimisticActions, pick(c, locked, unlocked))
		}
	}
	for _, m := range req.GetPessimisticLock().GetMutations() {
		m.Op = pick(c, pb.Op_PessimisticLock, pb.Op_PessimisticLock, pb.Op_SharedPessimisticLock, m.Op)
	}
	return req
}

// FuzzCommands checks that whatever is asked gets an answer of its kind, and damages nothing.
func FuzzCommands(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for range 30 {
		seed := make([]byte, 2000)
		must(random.Read(seed))
		f.Add(seed)
	}
	shared := fuzzRig(f)
	region, stream := shared.at("k"), must(shared.kv.BatchCommands(shared.ctx))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := *shared
		r.t = t
		accepted(t, must(r.kv.KvDeleteRange(r.ctx, &pb.DeleteRangeRequest{Context: region})))
		var asked []*batchRequest
		for c := chooser(data); len(c) > 0; {
			req := c.request(*region)
			asked = append(asked, req)
			noErr(t, stream.Send(numbered(0, req)))
			// A reply of another kind would panic the client.
			if reply := r.replies(stream, 1)[0]; reply.Cmd == nil || command(reply.Cmd) != command(req.Cmd) {
				t.Fatalf("%v was answered with %v", req, reply)
			}
		}
		if scan := must(r.kv.KvScan(r.ctx, &pb.ScanRequest{Context: region, Version: latest, Limit: 10})); scan.Error != nil {
			t.Fatalf("a scan fails with %v after %v", scan.Error, asked)
		}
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
		ts := r.now()
		wantEqual(t, len(accepted(t, r.get(fmt.Sprint("unused", ts), ts)).Value), 0)
	})
}
