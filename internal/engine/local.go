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

// A Setting names a number that the node keeps for itself.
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

// Setting returns a stored number, or zero if it was never set.
func (e *Engine) Setting(name Setting) (uint64, error) {
	snap := e.Snapshot()
	defer snap.Release()
	switch b, found, err := snap.Get(codec.FamilyLocal, []byte(name), 0); {
	case err != nil || !found:
		return 0, err
	case len(b) != 8:
		return 0, fmt.Errorf("%w: setting %s is %x", errs.ErrCorrupt, name, b)
	default:
		return binary.BigEndian.Uint64(b), nil
	}
}

// SetSetting stores a number durably.
func (e *Engine) SetSetting(name Setting, v uint64) error {
	return e.SetLocal(string(name), binary.BigEndian.AppendUint64(nil, v))
}

// SetLocal stores a node-local record durably, or given nil removes it. It does
// not wait behind other writers for compactions, because reads depend on it.
func (e *Engine) SetLocal(name string, record []byte) error {
	return e.commit(func(b *pebble.Batch) {
		add(b, &codec.Mod{Family: codec.FamilyLocal, Key: []byte(name), Value: record, Delete: record == nil})
	})
}

// Locals returns the node-local records whose names start with prefix, by the
// rest of their names.
func (e *Engine) Locals(prefix string) (map[string][]byte, error) {
	snap := e.Snapshot()
	defer snap.Release()
	records := map[string][]byte{}
	err := snap.Entries(codec.FamilyLocal, span.Span{Start: []byte(prefix)}, false, func(key []byte, _ tso.Timestamp, record []byte) bool {
		name, matches := strings.CutPrefix(string(key), prefix)
		if matches {
			records[name] = bytes.Clone(record)
		}
		return matches
	})
	return records, err
}
