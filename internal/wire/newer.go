package wire

import (
	"fmt"
	"strings"

	pb "github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/pdpb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/store"
)

// TiKV's newest clients use fields and calls that the kvproto of its 8.5 line
// lacks. The few that are served are written here by number, as the unknown
// fields of a message that has the rest.

func appendBytes(b []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, field, protowire.BytesType), value)
}

func appendNumber(b []byte, field protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), value)
}

// number returns the value of an integer field, or zero.
func number(fields []byte, wanted protowire.Number) (value uint64) {
	for {
		field, kind, size := protowire.ConsumeField(fields)
		if size < 0 {
			return value
		}
		if field == wanted && kind == protowire.VarintType {
			_, _, tag := protowire.ConsumeTag(fields)
			value, _ = protowire.ConsumeVarint(fields[tag:])
		}
		fields = fields[size:]
	}
}

// CommitsSecondaries reports whether a commit says that its primary has committed.
func CommitsSecondaries(req *pb.CommitRequest) bool {
	const commitRole, secondary = 6, 2
	return number(req.XXX_unrecognized, commitRole) == secondary
}

// A LostLockError is a commit that found no lock, with what its key has instead.
type LostLockError struct {
	*mvcc.KeyError
	Records store.Records
}

// Error lists the records too, for the clients that do not know their field.
func (e *LostLockError) Error() string {
	var history []string
	if e.Records.Lock != nil {
		for _, l := range e.Records.Lock.Holders {
			history = append(history, fmt.Sprintf("%v lock of %d", l.Kind, l.StartTS))
		}
	}
	for _, w := range e.Records.Writes {
		history = append(history, fmt.Sprintf("%v of %d at %d", w.Kind, w.StartTS, w.CommitTS))
	}
	return fmt.Sprintf("%v; the key has [%s]", e.KeyError, strings.Join(history, ", "))
}

// lostLockFields returns a KeyError's txn_lock_not_found and, if there are
// records, its debug_info, which leaves long values out.
func lostLockFields(key []byte, records *store.Records) []byte {
	const txnLockNotFound, debugInfo, mvccInfo, ofKey, ofMvcc = 12, 100, 1, 1, 2
	keyField := appendBytes(nil, ofKey, key)
	fields := appendBytes(nil, txnLockNotFound, keyField)
	if records == nil {
		return fields
	}
	info, _ := MvccInfo(&store.Records{Lock: records.Lock, Writes: records.Writes}).Marshal() // it has nothing that can fail
	return appendBytes(fields, debugInfo, appendBytes(nil, mvccInfo, appendBytes(keyField, ofMvcc, info)))
}

// The names of the newer calls. The request of each is a GetGCSafePointRequest with more fields.
const (
	GetGCState          = "/pdpb.PD/GetGCState"
	AdvanceTxnSafePoint = "/pdpb.PD/AdvanceTxnSafePoint"
)

// GCStateResponse answers GetGCState. Its two safe points are one here.
func GCStateResponse(header *pdpb.ResponseHeader, safePoint uint64) *pdpb.GetGCSafePointResponse {
	const gcState, txnSafePoint, gcSafePoint = 2, 3, 4
	state := appendNumber(appendNumber(nil, txnSafePoint, safePoint), gcSafePoint, safePoint)
	return &pdpb.GetGCSafePointResponse{Header: header, XXX_unrecognized: appendBytes(nil, gcState, state)}
}

// AdvanceTarget returns how far AdvanceTxnSafePoint asks to go.
func AdvanceTarget(req *pdpb.GetGCSafePointRequest) uint64 {
	const target = 3
	return number(req.XXX_unrecognized, target)
}

// AdvanceResponse answers AdvanceTxnSafePoint.
func AdvanceResponse(header *pdpb.ResponseHeader, before, after uint64) *pdpb.GetGCSafePointResponse {
	const newSafePoint = 3
	return &pdpb.GetGCSafePointResponse{Header: header, SafePoint: before, XXX_unrecognized: appendNumber(nil, newSafePoint, after)}
}
