package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/pingcap/kvproto/pkg/coprocessor"
	"github.com/pingcap/kvproto/pkg/errorpb"
	"github.com/pingcap/kvproto/pkg/keyspacepb"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/pdpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
)

// Clients retry a failed call, and most region errors, for many seconds. So what
// is not served is refused in a way that they pass straight to the user.

var (
	errRaw         = fmt.Errorf("%w: perkv does not serve raw mode; use transactions", errors.ErrUnsupported)
	errCoprocessor = fmt.Errorf("%w: perkv has no coprocessor", errors.ErrUnsupported)
)

// final is for a reply with no error of its own, or one that clients ignore.
// This is the one region error that every client gives up on, and shows the message of.
func final(err error) *errorpb.Error {
	return &errorpb.Error{Message: err.Error(), RaftEntryTooLarge: new(errorpb.RaftEntryTooLarge)}
}

func (*kv) RawGet(context.Context, *pb.RawGetRequest) (*pb.RawGetResponse, error) {
	return &pb.RawGetResponse{Error: errRaw.Error()}, nil
}

func (*kv) RawPut(context.Context, *pb.RawPutRequest) (*pb.RawPutResponse, error) {
	return &pb.RawPutResponse{Error: errRaw.Error()}, nil
}

func (*kv) RawBatchPut(context.Context, *pb.RawBatchPutRequest) (*pb.RawBatchPutResponse, error) {
	return &pb.RawBatchPutResponse{Error: errRaw.Error()}, nil
}

func (*kv) RawDelete(context.Context, *pb.RawDeleteRequest) (*pb.RawDeleteResponse, error) {
	return &pb.RawDeleteResponse{Error: errRaw.Error()}, nil
}

func (*kv) RawBatchDelete(context.Context, *pb.RawBatchDeleteRequest) (*pb.RawBatchDeleteResponse, error) {
	return &pb.RawBatchDeleteResponse{Error: errRaw.Error()}, nil
}

func (*kv) RawDeleteRange(context.Context, *pb.RawDeleteRangeRequest) (*pb.RawDeleteRangeResponse, error) {
	return &pb.RawDeleteRangeResponse{Error: errRaw.Error()}, nil
}

func (*kv) RawGetKeyTTL(context.Context, *pb.RawGetKeyTTLRequest) (*pb.RawGetKeyTTLResponse, error) {
	return &pb.RawGetKeyTTLResponse{Error: errRaw.Error()}, nil
}

func (*kv) RawChecksum(context.Context, *pb.RawChecksumRequest) (*pb.RawChecksumResponse, error) {
	return &pb.RawChecksumResponse{RegionError: final(errRaw)}, nil
}

func (*kv) RawCompareAndSwap(context.Context, *pb.RawCASRequest) (*pb.RawCASResponse, error) {
	return &pb.RawCASResponse{Error: errRaw.Error()}, nil
}

func (*kv) RawBatchGet(context.Context, *pb.RawBatchGetRequest) (*pb.RawBatchGetResponse, error) {
	return &pb.RawBatchGetResponse{RegionError: final(errRaw)}, nil
}

func (*kv) RawScan(context.Context, *pb.RawScanRequest) (*pb.RawScanResponse, error) {
	return &pb.RawScanResponse{RegionError: final(errRaw)}, nil
}

func (*kv) RawBatchScan(context.Context, *pb.RawBatchScanRequest) (*pb.RawBatchScanResponse, error) {
	return &pb.RawBatchScanResponse{RegionError: final(errRaw)}, nil
}

func (*kv) RawCoprocessor(context.Context, *pb.RawCoprocessorRequest) (*pb.RawCoprocessorResponse, error) {
	return &pb.RawCoprocessorResponse{Error: errCoprocessor.Error()}, nil
}

func (*kv) Coprocessor(context.Context, *coprocessor.Request) (*coprocessor.Response, error) {
	return &coprocessor.Response{OtherError: errCoprocessor.Error()}, nil
}

func (*kv) CoprocessorStream(_ *coprocessor.Request, stream tikvpb.Tikv_CoprocessorStreamServer) error {
	return stream.Send(&coprocessor.Response{OtherError: errCoprocessor.Error()})
}

func (*kv) BatchCoprocessor(_ *coprocessor.BatchRequest, stream tikvpb.Tikv_BatchCoprocessorServer) error {
	return stream.Send(&coprocessor.BatchResponse{OtherError: errCoprocessor.Error()})
}

var errFlashback = fmt.Errorf("%w: perkv has no flashback", errors.ErrUnsupported)

func (*kv) KvPrepareFlashbackToVersion(context.Context, *pb.PrepareFlashbackToVersionRequest) (*pb.PrepareFlashbackToVersionResponse, error) {
	return &pb.PrepareFlashbackToVersionResponse{Error: errFlashback.Error()}, nil
}

func (*kv) KvFlashbackToVersion(context.Context, *pb.FlashbackToVersionRequest) (*pb.FlashbackToVersionResponse, error) {
	return &pb.FlashbackToVersionResponse{Error: errFlashback.Error()}, nil
}

func (*kv) KvImport(context.Context, *pb.ImportRequest) (*pb.ImportResponse, error) {
	return &pb.ImportResponse{Error: "perkv does not serve imports"}, nil
}

// KvGC has nothing to do: the server collects by itself, up to the safe point.
func (*kv) KvGC(context.Context, *pb.GCRequest) (*pb.GCResponse, error) {
	return &pb.GCResponse{}, nil
}

// keyspaces is there to tell a client of API V2, as it connects, that it cannot.
type keyspaces struct {
	keyspacepb.UnimplementedKeyspaceServer
	*service
}

func (k *keyspaces) LoadKeyspace(context.Context, *keyspacepb.LoadKeyspaceRequest) (*keyspacepb.LoadKeyspaceResponse, error) {
	return &keyspacepb.LoadKeyspaceResponse{Header: k.failedHeader(pdpb.ErrorType_UNKNOWN, errAPIVersion)}, nil
}
