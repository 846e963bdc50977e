package monitor

import (
	"fmt"
	"net/http"
	"unicode/utf8"

	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/text"
	"github.com/perkv/perkv/internal/tso"
)

// A keyPage is a [store.Exploration] for the key explorer.
type keyPage struct {
	Key                  *shownKey
	From, At             stamp
	SafePoint            stamp `json:",omitzero"`
	Locks, Writes        []record
	Holders              int
	Shared, LockInMemory bool
	Newer, Older         bool

	TooOld              bool
	BlockedBy, CommitTS stamp       `json:",omitzero"`
	Value               *shownValue `json:",omitempty"`
}

type record struct {
	Kind     string
	StartTS  stamp
	CommitTS stamp       `json:",omitzero"`
	Primary  *shownKey   `json:",omitempty"`
	Value    *shownValue `json:",omitempty"`
	Long     bool
}

type shownValue struct {
	Text string
	Size int
	Cut  bool
}

// key answers with what a read sees "at" a time, and the records back "from" a
// time. Both are now unless given, but without from, the records reach to at.
func (m *Monitor) key(r *http.Request) (keyPage, error) {
	req, err := m.exploreRequest(r)
	if err != nil {
		return keyPage{}, err
	}
	found, err := m.source.Explore(r.Context(), req)
	if n := len(found.Writes); err == nil && r.FormValue("from") == "" && found.Older && req.ReadTS < found.Writes[n-1].CommitTS {
		req.From = req.ReadTS
		found, err = m.source.Explore(r.Context(), req)
	}
	return keyPage{
		Key: showKey(req.Key), From: stamp(req.From), At: stamp(req.ReadTS), SafePoint: stamp(found.SafePoint),
		Locks: showRecords(found.Locks), Writes: showRecords(found.Writes),
		Holders: found.Holders, Shared: found.Shared, LockInMemory: found.LockInMemory, Newer: found.Newer, Older: found.Older,
		TooOld: found.TooOld, BlockedBy: stamp(found.BlockedBy), CommitTS: stamp(found.CommitTS), Value: showValue(found.Value),
	}, err
}

func (m *Monitor) exploreRequest(r *http.Request) (req store.ExploreRequest, err error) {
	if req.Key, err = parseKey(r.FormValue("key")); err != nil {
		return req, err
	}
	now, err := m.source.Node.Now(r.Context())
	if err != nil {
		return req, err
	}
	if req.From, err = parsePast(r.FormValue("from"), now); err != nil {
		return req, err
	}
	req.ReadTS, err = parsePast(r.FormValue("at"), now)
	return req, err
}

func parsePast(typed string, now tso.Timestamp) (tso.Timestamp, error) {
	if typed == "" {
		return now, nil
	}
	ts, err := text.ParseTime(typed, now.Time())
	if err == nil && tso.Timestamp(ts) > now {
		err = fmt.Errorf("timestamp %d is in the future", ts)
	}
	if err != nil {
		return 0, badInput{err}
	}
	return tso.Timestamp(ts), nil
}

func showRecords(records []store.ExploredRecord) []record {
	shown := make([]record, len(records))
	for i, r := range records {
		shown[i] = record{r.Kind.String(), stamp(r.StartTS), stamp(r.CommitTS), showKey(r.Primary), showValue(r.Value), r.Long}
	}
	return shown
}

func showValue(e *store.Excerpt) *shownValue {
	if e == nil {
		return nil
	}
	head := e.Head
	// Half a character at the cut would make text look like binary.
	for cut := len(head); len(head) < e.Size && cut > len(e.Head)-utf8.UTFMax; cut-- {
		if utf8.Valid(head[:cut]) {
			head = head[:cut]
			break
		}
	}
	return &shownValue{text.Field(head), e.Size, len(head) < e.Size}
}
