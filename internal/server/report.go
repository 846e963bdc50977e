package server

import (
	"context"
	"errors"

	"github.com/pingcap/kvproto/pkg/errorpb"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"

	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/wire"
)

// reportAll puts a command's error where the protocol wants it. What it returns
// fails the call itself.
func (k *kv) reportAll(err error, region **errorpb.Error, keys *[]*pb.KeyError) error {
	if err == nil {
		return nil
	}
	misrouted, ok := errors.AsType[regionError](err)
	switch {
	case ok:
		*region = misrouted.detail
	case errors.Is(err, errs.ErrUndetermined), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return unavailable(err)
	case k.node.Engine.Err() != nil:
		// This may be the retry of a commit that the disk left in doubt. A key error would say that it failed.
		return unavailable(err)
	case errors.Is(err, errs.ErrClosed):
		*region = &errorpb.Error{Message: "the server is stopping"}
	case cluster.Transient(err) || k.cluster.Healthy().Err() != nil:
		return unavailable(err)
	case errors.Is(err, errs.ErrDiskFull):
		*region = &errorpb.Error{Message: err.Error(), DiskFull: &errorpb.DiskFull{StoreId: []uint64{uint64(k.cluster.ID())}, Reason: err.Error()}}
	default:
		*keys = wire.KeyErrors(err)
	}
	return nil
}

// report is reportAll for a reply that has room for one key error.
func (k *kv) report(err error, region **errorpb.Error, key **pb.KeyError) error {
	var keys []*pb.KeyError
	if err = k.reportAll(err, region, &keys); len(keys) > 0 {
		*key = keys[0]
	}
	return err
}

// reportText is reportAll for a reply whose error is a string.
func (k *kv) reportText(err error, region **errorpb.Error, text *string) error {
	var keys []*pb.KeyError
	failure := k.reportAll(err, region, &keys)
	if len(keys) > 0 {
		*text = wire.ErrorText(err)
	}
	return failure
}
