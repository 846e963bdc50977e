package engine

import (
	"encoding/binary"
	"fmt"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
)

// A Setting names a number that the node keeps for itself.
type Setting string

const (
	// TimestampLimit is above every timestamp that the oracle has issued.
	TimestampLimit Setting = "timestamp-limit"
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

// SetSetting stores a number durably. It does not wait behind other writers
// for compactions, because reads depend on it.
func (e *Engine) SetSetting(name Setting, v uint64) error {
	return e.write([]codec.Mod{{Family: codec.FamilyLocal, Key: []byte(name), Value: binary.BigEndian.AppendUint64(nil, v)}})
}
