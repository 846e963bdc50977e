package wire

import (
	"math"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/store"
)

var kinds = pairs[codec.Kind, pb.Op]{
	{codec.KindPut, pb.Op_Put}, {codec.KindDelete, pb.Op_Del}, {codec.KindLock, pb.Op_Lock},
	{codec.KindRollback, pb.Op_Rollback}, {codec.KindPessimistic, pb.Op_PessimisticLock},
}

// HolderInfo describes one transaction's lock on a key.
func HolderInfo(key []byte, l *codec.Lock) *pb.LockInfo {
	return &pb.LockInfo{
		Key: key, PrimaryLock: l.Primary, LockVersion: uint64(l.StartTS), LockTtl: l.TTL, TxnSize: l.TxnSize,
		LockType: kinds.out(l.Kind), LockForUpdateTs: uint64(l.ForUpdateTS), MinCommitTs: uint64(l.MinCommitTS),
		UseAsyncCommit: l.Async, Secondaries: l.Secondaries,
	}
}

// Holder is the inverse of HolderInfo.
func Holder(info *pb.LockInfo) codec.Lock {
	l := codec.Lock{
		Kind: kinds.in(info.GetLockType(), nil), Primary: info.GetPrimaryLock(), StartTS: ts(info.GetLockVersion()),
		TTL: info.GetLockTtl(), TxnSize: info.GetTxnSize(), ForUpdateTS: ts(info.GetLockForUpdateTs()),
		MinCommitTS: ts(info.GetMinCommitTs()), Async: info.GetUseAsyncCommit(), Secondaries: info.GetSecondaries(),
	}
	if l.TxnSize == math.MaxUint64 {
		l.Generation = 1 // the protocol says only that it was flushed
	}
	return l
}

// LockInfo describes a key's lock, exclusive or shared.
func LockInfo(l mvcc.KeyLock) *pb.LockInfo {
	if !l.Entry.Shared {
		return HolderInfo(l.Key, l.Entry.Exclusive())
	}
	info := &pb.LockInfo{Key: l.Key, LockType: pb.Op_SharedLock}
	for i := range l.Entry.Holders {
		info.SharedLockInfos = append(info.SharedLockInfos, HolderInfo(l.Key, &l.Entry.Holders[i]))
	}
	return info
}

// KeyLock is the inverse of LockInfo.
func KeyLock(info *pb.LockInfo) mvcc.KeyLock {
	entry := &codec.LockEntry{Shared: len(info.GetSharedLockInfos()) > 0}
	for _, holder := range info.GetSharedLockInfos() {
		entry.Holders = append(entry.Holders, Holder(holder))
	}
	if !entry.Shared {
		entry.Holders = []codec.Lock{Holder(info)}
	}
	return mvcc.KeyLock{Key: info.GetKey(), Entry: entry}
}

// LockInfos is LockInfo for a list.
func LockInfos(locks []mvcc.KeyLock) (infos []*pb.LockInfo) {
	for _, l := range locks {
		infos = append(infos, LockInfo(l))
	}
	return infos
}

// KeyLocks is the inverse of LockInfos.
func KeyLocks(infos []*pb.LockInfo) (locks []mvcc.KeyLock) {
	for _, info := range infos {
		locks = append(locks, KeyLock(info))
	}
	return locks
}

// Pairs returns the rows of a read.
func Pairs(rows []mvcc.Row, withCommitTS bool) []*pb.KvPair {
	pairs, all := make([]*pb.KvPair, len(rows)), make([]pb.KvPair, len(rows))
	for i := range rows {
		row, pair := &rows[i], &all[i]
		if pairs[i], pair.Key, pair.Value = pair, row.Key, row.Data; withCommitTS {
			pair.CommitTs = uint64(row.CommitTS)
		}
		if row.Blocker != nil {
			pair.Error = &pb.KeyError{Locked: LockInfo(mvcc.KeyLock{Key: row.Key, Entry: row.Blocker})}
		}
	}
	return pairs
}

// Rows is the inverse of Pairs. It builds its result in buf.
func Rows(buf []mvcc.Row, pairs []*pb.KvPair) ([]mvcc.Row, error) {
	rows := buf[:0]
	for _, pair := range pairs {
		switch {
		case pair.Error == nil:
			rows = append(rows, mvcc.Row{Key: pair.Key, Value: mvcc.Value{Data: Present(pair.Value), CommitTS: ts(pair.CommitTs)}})
		case pair.Error.Locked != nil:
			l := KeyLock(pair.Error.Locked)
			rows = append(rows, mvcc.Row{Key: l.Key, Blocker: l.Entry})
		default:
			return nil, Error(pair.Error)
		}
	}
	return rows, nil
}

// MvccInfo describes a key's records. It has room for only one of several sharers.
func MvccInfo(r *store.Records) *pb.MvccInfo {
	info := new(pb.MvccInfo)
	if r.Lock != nil {
		l := &r.Lock.Holders[0]
		info.Lock = &pb.MvccLock{
			Type: kinds.out(l.Kind), StartTs: uint64(l.StartTS), Primary: l.Primary, ShortValue: l.Short, Ttl: l.TTL,
			ForUpdateTs: uint64(l.ForUpdateTS), TxnSize: l.TxnSize, UseAsyncCommit: l.Async, Secondaries: l.Secondaries,
			RollbackTs: convert[uint64](l.RollbackTS), LastChangeTs: uint64(l.LastChange.TS), VersionsToLastChange: l.LastChange.Distance,
		}
	}
	for _, w := range r.Writes {
		info.Writes = append(info.Writes, &pb.MvccWrite{
			Type: kinds.out(w.Kind), StartTs: uint64(w.StartTS), CommitTs: uint64(w.CommitTS), ShortValue: w.Short,
			HasOverlappedRollback: w.Overlapped, HasGcFence: w.HasFence, GcFence: uint64(w.Fence),
			LastChangeTs: uint64(w.LastChange.TS), VersionsToLastChange: w.LastChange.Distance,
		})
	}
	for _, v := range r.Values {
		info.Values = append(info.Values, &pb.MvccValue{StartTs: uint64(v.StartTS), Value: v.Data})
	}
	return info
}
