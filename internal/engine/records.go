package engine

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/cockroachdb/pebble/v2"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// Records are small things stored by name, in a family that holds no user data.
type Records struct {
	engine *Engine
	family codec.Family
	write  func([]codec.Mod) error
}

// A write of records does not wait behind other writers for compactions, because reads depend on it.
func (e *Engine) records(f codec.Family) Records {
	return Records{e, f, func(mods []codec.Mod) error {
		return e.commit(true, func(b *pebble.Batch) {
			for i := range mods {
				add(b, &mods[i])
			}
		})
	}}
}

// MemberRecords returns the records of the member family.
func (e *Engine) MemberRecords() Records { return e.records(codec.FamilyMember) }

// Through returns the same records, changed only by way of write.
func (r Records) Through(write func([]codec.Mod) error) Records {
	r.write = write
	return r
}

// A Setting names a record that is a number.
type Setting string

const (
	// TimestampLimit is above every timestamp that the oracle has issued.
	TimestampLimit Setting = "timestamp-limit"
	// SafePoint is the timestamp below which history may have been collected.
	SafePoint Setting = "safe-point"
	// ClusterID tells this directory's server from all others, once it has had one.
	ClusterID Setting = "cluster-id"
	// Retention is how long history stays readable, in nanoseconds.
	Retention Setting = "retention"
)

// Record returns a record, or nil.
func (r Records) Record(name string) ([]byte, error) {
	snap := r.engine.Snapshot()
	defer snap.Release()
	record, found, err := snap.Get(r.family, []byte(name), 0)
	if !found {
		return nil, err
	}
	return append([]byte{}, record...), nil
}

// Setting returns a stored number, or zero if it was never set.
func (r Records) Setting(name Setting) (uint64, error) {
	switch b, err := r.Record(string(name)); {
	case b == nil:
		return 0, err
	case len(b) != 8:
		return 0, fmt.Errorf("%w: setting %s is %x", errs.ErrCorrupt, name, b)
	default:
		return binary.BigEndian.Uint64(b), nil
	}
}

// SetSetting stores a number durably.
func (r Records) SetSetting(name Setting, v uint64) error {
	return r.SetLocal(string(name), binary.BigEndian.AppendUint64(nil, v))
}

// SetLocal stores a record durably, or given nil removes it.
func (r Records) SetLocal(name string, record []byte) error {
	return r.SetLocals(map[string][]byte{name: record})
}

// SetLocals is SetLocal for several records, atomically.
func (r Records) SetLocals(records map[string][]byte) error {
	mods := make([]codec.Mod, 0, len(records))
	for name, record := range records {
		mods = append(mods, codec.Mod{Family: r.family, Key: []byte(name), Value: record, Delete: record == nil})
	}
	if len(mods) == 0 {
		return nil
	}
	return r.write(mods)
}

// Locals returns the records whose names start with prefix, by the rest of their names.
func (r Records) Locals(prefix string) (map[string][]byte, error) {
	snap := r.engine.Snapshot()
	defer snap.Release()
	records := map[string][]byte{}
	err := snap.Entries(r.family, span.Span{Start: []byte(prefix)}, false, func(key []byte, _ tso.Timestamp, record []byte) bool {
		name, matches := strings.CutPrefix(string(key), prefix)
		if matches {
			records[name] = bytes.Clone(record)
		}
		return matches
	})
	return records, err
}

// ReadOnly reports whether the engine refuses writes.
func (r Records) ReadOnly() bool { return r.engine.readOnly }
