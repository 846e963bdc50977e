package mvcc

import (
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// jumpDistance is the run of records beyond which following a last-change hint
// is cheaper than stepping.
const jumpDistance = 8

// older moves v to the key's next older record.
func older(snap Snapshot, key []byte, v *codec.Version) error {
	if v.CommitTS == 0 {
		*v = codec.Version{}
		return nil
	}
	return snap.Version(key, v.CommitTS-1, v)
}

// descend moves v, the key's newest record at or below ts, to the Put or Delete
// that decides its value there, or to the zero Version. It returns about how
// many records it passed.
func descend(snap Snapshot, key []byte, ts tso.Timestamp, v *codec.Version) (passed uint64, err error) {
	for err == nil && v.Found() {
		switch hint := v.LastChange; {
		case v.Fence != 0 && v.Fence <= ts:
			*v = codec.Version{}
		case v.Kind.ChangesValue():
			return passed, nil
		case hint.Known() && hint.TS == 0:
			*v = codec.Version{}
		case hint.Distance >= jumpDistance && hint.TS < v.CommitTS:
			passed += hint.Distance
			if err = snap.Version(key, hint.TS, v); v.CommitTS != hint.TS {
				*v = codec.Version{} // collected, so it was a Delete
			}
		default:
			passed++
			err = older(snap, key, v)
		}
	}
	return passed, err
}

// visible sets v to the Put or Delete that decides the key's value at ts, or to
// the zero Version.
func visible(snap Snapshot, key []byte, ts tso.Timestamp, v *codec.Version) error {
	if err := snap.Version(key, ts, v); err != nil {
		return err
	}
	_, err := descend(snap, key, ts, v)
	return err
}

// Latest moves v, a key's newest record, to the Put that holds its value. If it
// has none, v becomes a Delete that is no older than the real one.
func Latest(snap Snapshot, key []byte, v *codec.Version) error {
	newest := max(v.CommitTS, v.Fence)
	_, err := descend(snap, key, tso.Max, v)
	if !v.Found() {
		v.Kind, v.CommitTS = codec.KindDelete, newest
	}
	return err
}

// valueOf returns the value of a Put.
func valueOf(snap Snapshot, key []byte, v *codec.Version) ([]byte, error) {
	switch {
	case v.Short != nil:
		return v.Short, nil
	case v.Long != nil:
		return v.Long, nil
	}
	return snap.Value(key, v.StartTS)
}

// nextLastChange returns the hint for a record to be written above newest.
func nextLastChange(snap Snapshot, key []byte, newest *codec.Version) (codec.LastChange, error) {
	switch hint := newest.LastChange; {
	case newest.Kind.ChangesValue():
		return codec.LastChange{TS: newest.CommitTS, Distance: 1}, nil
	case hint.Known() && hint.TS != 0:
		return codec.LastChange{TS: hint.TS, Distance: hint.Distance + 1}, nil
	}
	v := *newest
	passed, err := descend(snap, key, tso.Max, &v)
	if v.Kind != codec.KindPut {
		return codec.NoValue, err
	}
	return codec.LastChange{TS: v.CommitTS, Distance: passed + 1}, err
}

// rollsBack reports whether v says that the given transaction was rolled back.
func rollsBack(v *codec.Version, startTS tso.Timestamp) bool {
	return v.CommitTS == startTS && (v.Kind == codec.KindRollback || v.Overlapped)
}

// A fate is what a key's write records say of one transaction.
type fate struct {
	commitTS   tso.Timestamp // zero unless committed
	rolledBack bool
	// occupant is another transaction's commit that lies where this one's
	// Rollback would go, and fence the next Put or Delete above it.
	occupant *codec.Write
	fence    tso.Timestamp
}

func (f *fate) known() bool { return f.commitTS != 0 || f.rolledBack }

// findFate visits every record down to startTS, because transactions need not
// commit in the order that they started.
func findFate(snap Snapshot, key []byte, startTS tso.Timestamp) (fate, error) {
	if !snap.MaybeWritten(key, startTS) {
		return fate{}, nil
	}
	var f fate
	v := new(codec.Version)
	err := snap.Version(key, tso.Max, v)
	for ; err == nil && v.Found() && v.CommitTS >= startTS; err = older(snap, key, v) {
		switch {
		case rollsBack(v, startTS):
			return fate{rolledBack: true}, nil
		case v.StartTS == startTS:
			return fate{commitTS: v.CommitTS}, nil
		case v.CommitTS == startTS:
			f.occupant = &v.Write
			return f, nil
		case v.Kind.ChangesValue():
			f.fence = v.CommitTS
		}
	}
	return fate{}, err
}
