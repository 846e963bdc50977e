package server_test

import (
	"errors"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
	"google.golang.org/grpc/codes"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/server"
)

// A key or region error would tell the client that its transaction has failed.
func TestCommitInDoubtIsNeverRefused(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	fs := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if broken.Load() && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
			return syscall.EIO
		}
		return nil
	}))
	r := newRigWith(t, server.Config{Node: node.Config{Dir: "db", FS: fs}})
	commit := &pb.CommitRequest{Context: r.at("k"), Keys: keys("k"), StartVersion: r.now(), CommitVersion: r.now()}
	accepted(t, r.prewrite("k", commit.StartVersion))
	stream := must(r.kv.BatchCommands(r.ctx))

	broken.Store(true)
	wantCode(t, errOf(r.kv.KvCommit(r.ctx, commit)), codes.Unavailable)
	// The server is stopping. Until it has, a retry fails or is told to try again.
	for retry := numbered(0, &batchRequest{Cmd: &tikvpb.BatchCommandsRequest_Request_Commit{Commit: commit}}); stream.Send(retry) == nil; {
		if batch, err := stream.Recv(); err == nil {
			if reply := batch.Responses[0].GetCommit(); reply != nil && reply.RegionError == nil {
				t.Fatalf("a retry was answered with {%v}", reply)
			}
		}
	}

	r.Stop()
	broken.Store(false)
	r.restart()
	accepted(t, must(r.kv.KvCommit(r.ctx, commit)))
	r.wantValue("k", r.now(), "v")
}

type fillingFS struct {
	vfs.FS
	full atomic.Bool
}

func (fs *fillingFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	if fs.full.Load() {
		return vfs.DiskUsage{AvailBytes: 1 << 20, TotalBytes: 1 << 40}, nil
	}
	return vfs.DiskUsage{AvailBytes: 1 << 40, TotalBytes: 1 << 40}, nil
}

func TestFullDiskRefusesOnlyPuts(t *testing.T) {
	t.Parallel()
	fs := &fillingFS{FS: vfs.NewMem()}
	r := newRigWith(t, server.Config{Node: node.Config{Dir: "db", FS: fs}})
	r.put("k", "v")
	fs.full.Store(true)
	eventually(t, "a put is refused", func() bool { return r.prewrite("j", r.now(), onePhase).RegionError.GetDiskFull() != nil })
	r.wantValue("k", r.now(), "v")
	r.write("k", r.now(), r.now(), deletes)

	if err := r.db().Update(r.ctx, func(tx *perkv.Txn) error { return tx.Put([]byte("k"), nil) }); !errors.Is(err, perkv.ErrDiskFull) {
		t.Fatalf("got %v, want %v", err, perkv.ErrDiskFull)
	}
	fs.full.Store(false)
	r.put("k", "again")
}
