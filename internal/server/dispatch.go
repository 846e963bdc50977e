package server

import (
	"context"
	"time"

	"github.com/pingcap/kvproto/pkg/tikvpb"
)

type (
	batchRequest  = tikvpb.BatchCommandsRequest_Request
	batchResponse = tikvpb.BatchCommandsResponse_Response
)

// dispatch runs one request of a batch. A reply without a command is a failed call.
func (k *kv) dispatch(ctx context.Context, req *batchRequest) *batchResponse {
	resp := new(batchResponse)
	var err error
	switch cmd := req.GetCmd().(type) {
	case *tikvpb.BatchCommandsRequest_Request_Get:
		r := new(tikvpb.BatchCommandsResponse_Response_Get)
		r.Get, err = k.KvGet(ctx, cmd.Get)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_Scan:
		r := new(tikvpb.BatchCommandsResponse_Response_Scan)
		r.Scan, err = k.KvScan(ctx, cmd.Scan)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_Prewrite:
		r := new(tikvpb.BatchCommandsResponse_Response_Prewrite)
		r.Prewrite, err = k.KvPrewrite(ctx, cmd.Prewrite)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_Commit:
		r := new(tikvpb.BatchCommandsResponse_Response_Commit)
		r.Commit, err = k.KvCommit(ctx, cmd.Commit)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_Cleanup:
		r := new(tikvpb.BatchCommandsResponse_Response_Cleanup)
		r.Cleanup, err = k.KvCleanup(ctx, cmd.Cleanup)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_BatchGet:
		r := new(tikvpb.BatchCommandsResponse_Response_BatchGet)
		r.BatchGet, err = k.KvBatchGet(ctx, cmd.BatchGet)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_BatchRollback:
		r := new(tikvpb.BatchCommandsResponse_Response_BatchRollback)
		r.BatchRollback, err = k.KvBatchRollback(ctx, cmd.BatchRollback)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_ScanLock:
		r := new(tikvpb.BatchCommandsResponse_Response_ScanLock)
		r.ScanLock, err = k.KvScanLock(ctx, cmd.ScanLock)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_ResolveLock:
		r := new(tikvpb.BatchCommandsResponse_Response_ResolveLock)
		r.ResolveLock, err = k.KvResolveLock(ctx, cmd.ResolveLock)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_DeleteRange:
		r := new(tikvpb.BatchCommandsResponse_Response_DeleteRange)
		r.DeleteRange, err = k.KvDeleteRange(ctx, cmd.DeleteRange)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_PessimisticLock:
		r := new(tikvpb.BatchCommandsResponse_Response_PessimisticLock)
		r.PessimisticLock, err = k.KvPessimisticLock(ctx, cmd.PessimisticLock)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_CheckTxnStatus:
		r := new(tikvpb.BatchCommandsResponse_Response_CheckTxnStatus)
		r.CheckTxnStatus, err = k.KvCheckTxnStatus(ctx, cmd.CheckTxnStatus)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_TxnHeartBeat:
		r := new(tikvpb.BatchCommandsResponse_Response_TxnHeartBeat)
		r.TxnHeartBeat, err = k.KvTxnHeartBeat(ctx, cmd.TxnHeartBeat)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_CheckSecondaryLocks:
		r := new(tikvpb.BatchCommandsResponse_Response_CheckSecondaryLocks)
		r.CheckSecondaryLocks, err = k.KvCheckSecondaryLocks(ctx, cmd.CheckSecondaryLocks)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_Flush:
		r := new(tikvpb.BatchCommandsResponse_Response_Flush)
		r.Flush, err = k.KvFlush(ctx, cmd.Flush)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_BufferBatchGet:
		r := new(tikvpb.BatchCommandsResponse_Response_BufferBatchGet)
		r.BufferBatchGet, err = k.KvBufferBatchGet(ctx, cmd.BufferBatchGet)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_GC:
		r := new(tikvpb.BatchCommandsResponse_Response_GC)
		r.GC, err = k.KvGC(ctx, cmd.GC)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_Import:
		r := new(tikvpb.BatchCommandsResponse_Response_Import)
		r.Import, err = k.KvImport(ctx, cmd.Import)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_FlashbackToVersion:
		r := new(tikvpb.BatchCommandsResponse_Response_FlashbackToVersion)
		r.FlashbackToVersion, err = k.KvFlashbackToVersion(ctx, cmd.FlashbackToVersion)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_PrepareFlashbackToVersion:
		r := new(tikvpb.BatchCommandsResponse_Response_PrepareFlashbackToVersion)
		r.PrepareFlashbackToVersion, err = k.KvPrepareFlashbackToVersion(ctx, cmd.PrepareFlashbackToVersion)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_PessimisticRollback:
		r := new(tikvpb.BatchCommandsResponse_Response_PessimisticRollback)
		r.PessimisticRollback, err = k.KVPessimisticRollback(ctx, cmd.PessimisticRollback)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_GetHealthFeedback:
		r := new(tikvpb.BatchCommandsResponse_Response_GetHealthFeedback)
		r.GetHealthFeedback, err = k.GetHealthFeedback(ctx, cmd.GetHealthFeedback)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_BroadcastTxnStatus:
		r := new(tikvpb.BatchCommandsResponse_Response_BroadcastTxnStatus)
		r.BroadcastTxnStatus, err = k.BroadcastTxnStatus(ctx, cmd.BroadcastTxnStatus)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_RawGet:
		r := new(tikvpb.BatchCommandsResponse_Response_RawGet)
		r.RawGet, err = k.RawGet(ctx, cmd.RawGet)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_RawPut:
		r := new(tikvpb.BatchCommandsResponse_Response_RawPut)
		r.RawPut, err = k.RawPut(ctx, cmd.RawPut)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_RawBatchPut:
		r := new(tikvpb.BatchCommandsResponse_Response_RawBatchPut)
		r.RawBatchPut, err = k.RawBatchPut(ctx, cmd.RawBatchPut)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_RawDelete:
		r := new(tikvpb.BatchCommandsResponse_Response_RawDelete)
		r.RawDelete, err = k.RawDelete(ctx, cmd.RawDelete)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_RawBatchDelete:
		r := new(tikvpb.BatchCommandsResponse_Response_RawBatchDelete)
		r.RawBatchDelete, err = k.RawBatchDelete(ctx, cmd.RawBatchDelete)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_RawDeleteRange:
		r := new(tikvpb.BatchCommandsResponse_Response_RawDeleteRange)
		r.RawDeleteRange, err = k.RawDeleteRange(ctx, cmd.RawDeleteRange)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_RawBatchGet:
		r := new(tikvpb.BatchCommandsResponse_Response_RawBatchGet)
		r.RawBatchGet, err = k.RawBatchGet(ctx, cmd.RawBatchGet)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_RawScan:
		r := new(tikvpb.BatchCommandsResponse_Response_RawScan)
		r.RawScan, err = k.RawScan(ctx, cmd.RawScan)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_RawBatchScan:
		r := new(tikvpb.BatchCommandsResponse_Response_RawBatchScan)
		r.RawBatchScan, err = k.RawBatchScan(ctx, cmd.RawBatchScan)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_RawCoprocessor:
		r := new(tikvpb.BatchCommandsResponse_Response_RawCoprocessor)
		r.RawCoprocessor, err = k.RawCoprocessor(ctx, cmd.RawCoprocessor)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_Coprocessor:
		r := new(tikvpb.BatchCommandsResponse_Response_Coprocessor)
		r.Coprocessor, err = k.Coprocessor(ctx, cmd.Coprocessor)
		resp.Cmd = r
	case *tikvpb.BatchCommandsRequest_Request_Empty:
		time.Sleep(time.Duration(min(cmd.Empty.DelayTime, 1000)) * time.Millisecond)
		resp.Cmd = &tikvpb.BatchCommandsResponse_Response_Empty{Empty: &tikvpb.BatchCommandsEmptyResponse{TestId: cmd.Empty.TestId}}
	}
	if err != nil {
		resp.Cmd = nil
	}
	return resp
}
