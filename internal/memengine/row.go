package memengine

import (
	"encoding/binary"

	"github.com/perkv/perkv/internal/tso"
)

// A row is one version of a key, in place in a segment: a header, the key, the
// write record and the long value. A row with no record, at timestamp zero,
// says that the key's history ends here.
type row []byte

const (
	rowCommitTS  = 0  // uint64
	rowOlder     = 8  // uint32: how many units back the next older row lies, or zero
	rowLongLen   = 12 // uint32
	rowKeyLen    = 16 // uint16
	rowRecordLen = 18 // uint16
	rowUsed      = 20 // byte: read since the last sweep
	rowHeader    = 21

	// unit is the alignment of rows, and what positions count in.
	unit = 8
)

var le = binary.LittleEndian

func rowSize(keyLen, payloadLen int) int {
	return (rowHeader + keyLen + payloadLen + unit - 1) &^ (unit - 1)
}

func (r row) init(key []byte, commitTS tso.Timestamp, record, long []byte) {
	clear(r[:rowHeader])
	le.PutUint64(r[rowCommitTS:], uint64(commitTS))
	le.PutUint32(r[rowLongLen:], uint32(len(long)))
	le.PutUint16(r[rowKeyLen:], uint16(len(key)))
	le.PutUint16(r[rowRecordLen:], uint16(len(record)))
	n := rowHeader + copy(r[rowHeader:], key)
	n += copy(r[n:], record)
	copy(r[n:], long)
}

func (r row) commitTS() tso.Timestamp { return tso.Timestamp(le.Uint64(r[rowCommitTS:])) }
func (r row) older() uint32           { return le.Uint32(r[rowOlder:]) }
func (r row) setOlder(units uint32)   { le.PutUint32(r[rowOlder:], units) }
func (r row) keyLen() int             { return int(le.Uint16(r[rowKeyLen:])) }
func (r row) recordLen() int          { return int(le.Uint16(r[rowRecordLen:])) }
func (r row) longLen() int            { return int(le.Uint32(r[rowLongLen:])) }
func (r row) key() []byte             { return r[rowHeader : rowHeader+r.keyLen()] }
func (r row) size() int               { return rowSize(r.keyLen(), r.recordLen()+r.longLen()) }
func (r row) used() bool              { return r[rowUsed] != 0 }

// markUsed writes only when it must, so that cores can share a hot row's cache line.
func (r row) markUsed() {
	if !r.used() {
		r[rowUsed] = 1
	}
}

// clonePayload copies the record and the long value out in one allocation.
func (r row) clonePayload(wantLong bool) (record, long []byte) {
	from, n := rowHeader+r.keyLen(), r.recordLen()
	payload := r[from : from+n]
	if wantLong {
		payload = r[from : from+n+r.longLen()]
	}
	b := make([]byte, len(payload))
	if copy(b, payload); len(b) > n {
		long = b[n:]
	}
	return b[:n:n], long
}

// touch reads ahead, so that a row's cache lines arrive together and not after its header.
func (r row) touch() byte {
	const line = 64
	if len(r) <= 5*line {
		return 0
	}
	return r[line] + r[2*line] + r[3*line] + r[4*line] + r[5*line]
}
