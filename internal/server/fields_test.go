package server

import (
	"errors"
	"slices"
	"testing"

	"github.com/pingcap/kvproto/pkg/coprocessor"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestListsAreCountedWhereverTheyLie(t *testing.T) {
	const many = maxFields + 1
	task := &coprocessor.Request{Tasks: []*coprocessor.StoreBatchTask{{Ranges: slices.Repeat([]*coprocessor.KeyRange{{}}, many)}}}
	batched := &tikvpb.BatchCommandsRequest{Requests: []*batchRequest{{Cmd: &tikvpb.BatchCommandsRequest_Request_Coprocessor{Coprocessor: task}}}}
	for message, want := range map[any]error{
		&pb.PrewriteRequest{Mutations: []*pb.Mutation{{Value: make([]byte, 8*many)}}}: nil,
		task:    errTooManyFields,
		batched: errTooManyFields,
		&tikvpb.BatchCommandsRequest{RequestIds: make([]uint64, many)}:                      errTooManyFields,
		&pb.GetRequest{Context: &pb.Context{ResolvedLocks: make([]uint64, many)}}:           errTooManyFields,
		&etcdserverpb.TxnRequest{Compare: slices.Repeat([]*etcdserverpb.Compare{{}}, many)}: errTooManyFields,
	} {
		data, err := protoCodec{}.Marshal(message)
		if err == nil {
			err = protoCodec{}.Unmarshal(data, message)
		}
		if !errors.Is(err, want) {
			t.Errorf("%T gave %v, want %v", message, err, want)
		}
	}
}
