package server

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/perkv/perkv/internal/placement"
)

// etcd is the little of etcd that TiKV's clients use: a few small keys without
// revisions, and the list of members.
type etcd struct {
	pb.UnimplementedKVServer
	pb.UnimplementedClusterServer
	server *Server

	mu   sync.Mutex
	keys map[string][]byte
}

const (
	etcdPrefix = "etcd/"
	// safePointKey is what clients poll, after a prefix of their own, to refuse old reads.
	safePointKey = "/tidb/store/gcworker/saved_safe_point"

	maxEtcdKeys  = 1024
	maxEtcdEntry = 4 << 10
)

func loadEtcd(s *Server) (*etcd, error) {
	keys, err := s.node.Engine.Locals(etcdPrefix)
	return &etcd{server: s, keys: keys}, err
}

func (e *etcd) header() *pb.ResponseHeader {
	return &pb.ResponseHeader{ClusterId: e.server.clusterID, MemberId: placement.StoreID, Revision: 1}
}

func (e *etcd) MemberList(context.Context, *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	m := e.server.member()
	return &pb.MemberListResponse{Header: e.header(), Members: []*pb.Member{{ID: m.MemberId, Name: m.Name, ClientURLs: m.ClientUrls}}}, nil
}

func (e *etcd) Put(ctx context.Context, req *pb.PutRequest) (*pb.PutResponse, error) {
	if bytes.HasSuffix(req.Key, []byte(safePointKey)) {
		// Anything else would make every other client refuse its reads.
		ts, err := strconv.ParseUint(string(req.Value), 10, 64)
		if err != nil || e.server.issued(ctx, ts) != nil {
			return nil, status.Error(codes.InvalidArgument, "the safe point must be a decimal timestamp that is not in the future")
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if _, held := e.keys[string(req.Key)]; !held && len(e.keys) >= maxEtcdKeys || len(req.Key)+len(req.Value) > maxEtcdEntry {
		return nil, status.Errorf(codes.InvalidArgument, "perkv keeps at most %d etcd keys, of %d bytes with their values", maxEtcdKeys, maxEtcdEntry)
	}
	if req.Lease != 0 {
		return nil, status.Error(codes.Unimplemented, "perkv does not support etcd leases")
	}
	value := append([]byte{}, req.Value...)
	if err := e.server.node.Engine.SetLocal(etcdPrefix+string(req.Key), value); err != nil {
		return nil, unavailable(err)
	}
	e.keys[string(req.Key)] = value
	return &pb.PutResponse{Header: e.header()}, nil
}

func (e *etcd) Range(_ context.Context, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	from, to := string(req.Key), string(req.RangeEnd)
	keys := []string{from}
	if to != "" {
		toEnd := bytes.Equal(req.RangeEnd, []byte{0})
		keys = slices.DeleteFunc(slices.Sorted(maps.Keys(e.keys)), func(key string) bool { return key < from || !toEnd && key >= to })
	}
	resp := &pb.RangeResponse{Header: e.header()}
	for _, key := range keys {
		if value := e.value(key); value != nil {
			resp.Kvs = append(resp.Kvs, &mvccpb.KeyValue{Key: []byte(key), Value: value, CreateRevision: 1, ModRevision: 1, Version: 1})
		}
	}
	resp.Count = int64(len(resp.Kvs))
	return resp, nil
}

// value gives the safe point as at least the one in force, whoever moved it.
func (e *etcd) value(key string) []byte {
	if strings.HasSuffix(key, safePointKey) {
		stored, _ := strconv.ParseUint(string(e.keys[key]), 10, 64)
		if inForce := uint64(e.server.node.Holds.SafePoint()); inForce > stored {
			return strconv.AppendUint(nil, inForce, 10)
		}
	}
	return e.keys[key]
}
