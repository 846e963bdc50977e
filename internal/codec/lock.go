package codec

import (
	"encoding/binary"

	"github.com/perkv/perkv/internal/tso"
)

// A Lock is one transaction's claim on a key.
type Lock struct {
	Kind Kind
	// Async marks a lock of an async commit, which is decided by its last prewrite.
	Async bool
	// WithConflict marks a pessimistic lock forced over a newer commit.
	WithConflict bool
	// Primary is the key whose record decides the transaction.
	Primary []byte
	StartTS tso.Timestamp
	// TTL is in milliseconds, counted from StartTS.
	TTL uint64
	// Short is as in [Write].
	Short []byte
	// ForUpdateTS is set only by a pessimistic transaction.
	ForUpdateTS tso.Timestamp
	TxnSize     uint64
	// MinCommitTS is the lowest commit timestamp allowed. If it is set, and the
	// lock is not Async, readers may push it past themselves.
	MinCommitTS tso.Timestamp
	// Secondaries lists the other keys of an async commit, on its primary only.
	Secondaries [][]byte
	// RollbackTS lists rolled-back transactions whose Rollback record this
	// lock's commit could overwrite.
	RollbackTS []tso.Timestamp
	LastChange LastChange
	Source     uint64
	// Generation counts the flushes of a transaction that outgrew its buffer.
	Generation uint64
}

const (
	tagForUpdateTS  = 'f'
	tagTxnSize      = 't'
	tagMinCommitTS  = 'c'
	tagAsync        = 'a'
	tagRollbackTS   = 'r'
	tagLockSource   = 's'
	tagWithConflict = 'F'
	tagGeneration   = 'g'
)

// Expired reports whether the lock's TTL has run out at now.
func (l *Lock) Expired(now tso.Timestamp) bool {
	start := l.StartTS.Physical()
	return now.Physical() > start && now.Physical()-start > l.TTL
}

// HasLongValue reports whether l's value is in the default family.
func (l *Lock) HasLongValue() bool { return l.Kind == KindPut && l.Short == nil }

// Append appends the record's encoding to dst.
func (l *Lock) Append(dst []byte) []byte {
	dst = appendBlob(append(dst, byte(l.Kind)), l.Primary)
	dst = binary.AppendUvarint(dst, uint64(l.StartTS))
	dst = binary.AppendUvarint(dst, l.TTL)
	dst = appendShortValue(dst, l.Short)
	dst = appendFixedField(dst, tagForUpdateTS, uint64(l.ForUpdateTS))
	dst = appendFixedField(dst, tagTxnSize, l.TxnSize)
	dst = appendFixedField(dst, tagMinCommitTS, uint64(l.MinCommitTS))
	if l.Async {
		dst = binary.AppendUvarint(append(dst, tagAsync), uint64(len(l.Secondaries)))
		for _, key := range l.Secondaries {
			dst = appendBlob(dst, key)
		}
	}
	dst = appendUvarintField(dst, tagRollbackTS, uint64(len(l.RollbackTS)))
	for _, ts := range l.RollbackTS {
		dst = binary.BigEndian.AppendUint64(dst, uint64(ts))
	}
	dst = appendLastChange(dst, l.LastChange)
	dst = appendUvarintField(dst, tagLockSource, l.Source)
	if l.WithConflict {
		dst = append(dst, tagWithConflict)
	}
	return appendFixedField(dst, tagGeneration, l.Generation)
}

func (l *Lock) decode(b []byte) error {
	r := reader{rest: b}
	l.Kind, l.Primary, l.StartTS = Kind(r.byte()), r.blob(), tso.Timestamp(r.uvarint())
	if !l.Kind.ChangesValue() && l.Kind != KindLock && l.Kind != KindPessimistic {
		r.fail()
	}
	if r.more() {
		l.TTL = r.uvarint()
	}
	for r.more() {
		l.decodeField(&r)
	}
	return r.err("lock", b)
}

func (l *Lock) decodeField(r *reader) {
	switch r.byte() {
	case tagShortValue:
		l.Short = r.shortValue()
	case tagForUpdateTS:
		l.ForUpdateTS = tso.Timestamp(r.fixed())
	case tagTxnSize:
		l.TxnSize = r.fixed()
	case tagMinCommitTS:
		l.MinCommitTS = tso.Timestamp(r.fixed())
	case tagAsync:
		l.Async = true
		for range r.count() {
			l.Secondaries = append(l.Secondaries, r.blob())
		}
	case tagRollbackTS:
		for range r.count() {
			l.RollbackTS = append(l.RollbackTS, tso.Timestamp(r.fixed()))
		}
	case tagLastChange:
		l.LastChange = r.lastChange()
	case tagLockSource:
		l.Source = r.uvarint()
	case tagWithConflict:
		l.WithConflict = true
	case tagGeneration:
		l.Generation = r.fixed()
	default:
		r.skipRest()
	}
}
