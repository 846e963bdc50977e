package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// What one exploration shows at most, and about how many bytes of values it reads.
const (
	exploredWrites = 10
	exploredLocks  = 4
	excerptSize    = 256
	exploredBytes  = 16 << 20
)

// An ExploreRequest asks about one key. Both timestamps must have been reached.
type ExploreRequest struct {
	Key []byte
	// From is where to start going back through the write records.
	From   tso.Timestamp
	ReadTS tso.Timestamp
}

// An Exploration is a stretch of a key's records, and what a read sees. Unlike
// [Records] it is small whatever the key holds.
type Exploration struct {
	// Locks are the first of the lock's Holders.
	Locks                []ExploredRecord
	Holders              int
	Shared, LockInMemory bool
	// Writes are newest first. Newer and Older say that there are more.
	Writes       []ExploredRecord
	Newer, Older bool
	SafePoint    tso.Timestamp

	// The read is TooOld, is BlockedBy a transaction, or finds Value, which is nil
	// if the key has none.
	TooOld    bool
	BlockedBy tso.Timestamp
	Value     *Excerpt
	CommitTS  tso.Timestamp
}

// An ExploredRecord is a lock or a write record.
type ExploredRecord struct {
	Kind              codec.Kind
	StartTS, CommitTS tso.Timestamp
	// Primary is set for a lock.
	Primary []byte
	// Value is that of a Put, unless it is Long and missing from the default family.
	Value *Excerpt
	Long  bool
}

// An Excerpt is the start of a value.
type Excerpt struct {
	Head []byte
	Size int
}

func excerpt(value []byte) *Excerpt {
	if value == nil {
		return nil
	}
	return &Excerpt{bytes.Clone(value[:min(len(value), excerptSize)]), len(value)}
}

// Explore looks at a key without counting as a read, or resolving its lock.
func (s *Store) Explore(_ context.Context, req ExploreRequest) (Exploration, error) {
	v, err := s.rangeView(span.Point(req.Key), max(req.From, req.ReadTS))
	if err != nil {
		return Exploration{}, err
	}
	defer v.release()
	e := explorer{view: v, key: req.Key}
	err = cmp.Or(e.listLocks(), e.listWrites(req.From), e.readAt(req.ReadTS))
	v.disk.Release()
	return e.found, cmp.Or(err, s.syncRead())
}

type explorer struct {
	view      *view
	key       []byte
	found     Exploration
	valueSize int
}

func (e *explorer) listLocks() error {
	entry, err := e.view.Lock(e.key)
	if entry == nil && err == nil {
		entry = e.view.store.reserved.get(e.key)
		e.found.LockInMemory = entry != nil
	}
	if entry == nil {
		return err
	}
	e.found.Holders, e.found.Shared = len(entry.Holders), entry.Shared
	for _, l := range entry.Holders[:min(len(entry.Holders), exploredLocks)] {
		r := ExploredRecord{Kind: l.Kind, StartTS: l.StartTS, Primary: bytes.Clone(l.Primary), Long: l.HasLongValue()}
		if err := e.addValue(&r, l.Short); err != nil {
			return err
		}
		e.found.Locks = append(e.found.Locks, r)
	}
	return nil
}

func (e *explorer) listWrites(from tso.Timestamp) error {
	var w codec.Version
	if err := e.view.Version(e.key, tso.Max, &w); err != nil {
		return err
	}
	e.found.Newer = w.CommitTS > from
	for ts := from; ts > 0; ts = w.CommitTS - 1 {
		if err := e.view.Version(e.key, ts, &w); err != nil || !w.Found() {
			return err
		}
		if e.found.Older = len(e.found.Writes) == exploredWrites || e.valueSize >= exploredBytes; e.found.Older {
			break
		}
		r := ExploredRecord{Kind: w.Kind, StartTS: w.StartTS, CommitTS: w.CommitTS, Long: w.HasLongValue()}
		if err := e.addValue(&r, w.Short); err != nil {
			return err
		}
		e.found.Writes = append(e.found.Writes, r)
	}
	return nil
}

func (e *explorer) addValue(r *ExploredRecord, value []byte) (err error) {
	if r.Long {
		var found bool
		if value, found, err = e.view.disk.Get(codec.FamilyDefault, e.key, r.StartTS); !found {
			return err
		}
	}
	if r.Kind == codec.KindPut {
		r.Value, e.valueSize = excerpt(value), e.valueSize+len(value)
	}
	return nil
}

func (e *explorer) readAt(ts tso.Timestamp) error {
	value, err := mvcc.Get(e.view, &mvcc.Read{TS: ts}, e.key, new(codec.Version))
	e.found.SafePoint = tso.Timestamp(e.view.store.safePoint.Load())
	if e.found.TooOld = ts < e.found.SafePoint; e.found.TooOld {
		return nil
	}
	if locked, ok := errors.AsType[*mvcc.LockedError](err); ok {
		e.found.BlockedBy = locked.Locks[0].Entry.Holders[0].StartTS
		return nil
	}
	e.found.Value, e.found.CommitTS = excerpt(value.Data), value.CommitTS
	return err
}
