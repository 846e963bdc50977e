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
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/perkv/perkv/internal/placement"
)

// etcd is the little of etcd that TiKV's clients use: a few small keys without
// revisions, and the list of members.
type etcd struct {
	pb.UnimplementedKVServer
	pb.UnimplementedClusterServer
	server *service

	mu sync.Mutex
}

const (
	etcdPrefix = "etcd/"
	// safePointKey is what clients poll, after a prefix of their own, to refuse old reads.
	safePointKey = "/tidb/store/gcworker/saved_safe_point"

	maxEtcdKeys  = 1024
	maxEtcdEntry = 4 << 10
)

func (e *etcd) header() *pb.ResponseHeader {
	return &pb.ResponseHeader{ClusterId: e.server.clusterID, MemberId: uint64(e.server.cluster.ID()), Revision: 1}
}

func (e *etcd) MemberList(context.Context, *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	resp := &pb.MemberListResponse{Header: e.header()}
	for _, n := range e.server.members() {
		m := e.server.member(n)
		resp.Members = append(resp.Members, &pb.Member{ID: m.MemberId, Name: m.Name, ClientURLs: m.ClientUrls})
	}
	return resp, nil
}

// onLeader runs a call here if this node leads placement, and otherwise passes it
// on. etcd's clients expect any member to answer.
func (e *etcd) onLeader(ctx context.Context, req, resp any, answer func(*placement.State, map[string][]byte) error) error {
	const passedOn = "perkv-passed-on"
	leader, err := e.server.placementLeader(ctx)
	if err != nil {
		return err
	}
	if leader != e.server.cluster.ID() && metadata.ValueFromIncomingContext(ctx, passedOn) == nil {
		conn, err := e.server.cluster.Conn(leader)
		if err != nil {
			return err
		}
		method, _ := grpc.Method(ctx)
		return conn.Invoke(metadata.AppendToOutgoingContext(ctx, passedOn, "1"), method, req, resp)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	err = e.server.cluster.Placement(ctx, func(s *placement.State) error {
		keys, err := s.Records.Locals(etcdPrefix)
		if err != nil {
			return err
		}
		return answer(s, keys)
	})
	if _, known := status.FromError(err); !known {
		return unavailable(err)
	}
	return err
}

func (e *etcd) Put(ctx context.Context, req *pb.PutRequest) (*pb.PutResponse, error) {
	if bytes.HasSuffix(req.Key, []byte(safePointKey)) {
		// Anything else would make every other client refuse its reads.
		ts, err := strconv.ParseUint(string(req.Value), 10, 64)
		if err != nil || e.server.issued(ctx, ts) != nil {
			return nil, status.Error(codes.InvalidArgument, "the safe point must be a decimal timestamp that is not in the future")
		}
	}
	if req.Lease != 0 {
		return nil, status.Error(codes.Unimplemented, "perkv does not support etcd leases")
	}
	resp := &pb.PutResponse{Header: e.header()}
	return resp, e.onLeader(ctx, req, resp, func(s *placement.State, keys map[string][]byte) error {
		if _, held := keys[string(req.Key)]; !held && len(keys) >= maxEtcdKeys || len(req.Key)+len(req.Value) > maxEtcdEntry {
			return status.Errorf(codes.InvalidArgument, "perkv keeps at most %d etcd keys, of %d bytes with their values", maxEtcdKeys, maxEtcdEntry)
		}
		return s.Records.SetLocal(etcdPrefix+string(req.Key), append([]byte{}, req.Value...))
	})
}

func (e *etcd) Range(ctx context.Context, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	resp := &pb.RangeResponse{Header: e.header()}
	return resp, e.onLeader(ctx, req, resp, func(s *placement.State, stored map[string][]byte) error {
		from, to := string(req.Key), string(req.RangeEnd)
		keys := []string{from}
		if to != "" {
			toEnd := bytes.Equal(req.RangeEnd, []byte{0})
			keys = slices.DeleteFunc(slices.Sorted(maps.Keys(stored)), func(key string) bool { return key < from || !toEnd && key >= to })
		}
		for _, key := range keys {
			if value := etcdValue(key, stored[key], uint64(s.Holds.Stored())); value != nil {
				resp.Kvs = append(resp.Kvs, &mvccpb.KeyValue{Key: []byte(key), Value: value, CreateRevision: 1, ModRevision: 1, Version: 1})
			}
		}
		resp.Count = int64(len(resp.Kvs))
		return nil
	})
}

// etcdValue gives the safe point as at least the one in force, whoever moved it.
func etcdValue(key string, stored []byte, safePoint uint64) []byte {
	if put, _ := strconv.ParseUint(string(stored), 10, 64); strings.HasSuffix(key, safePointKey) && safePoint > put {
		return strconv.AppendUint(nil, safePoint, 10)
	}
	return stored
}
