package monitor

import (
	"cmp"
	"strconv"

	"github.com/perkv/perkv/internal/text"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/tablekey"
)

// A stamp is a timestamp that is a string in JSON.
type stamp tso.Timestamp

func (s stamp) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, uint64(s), 10), nil }

// A shownKey is a key as a person sees it.
type shownKey struct {
	// Text is what parseKey reads back.
	Text string
	// Decoded is set if the key is in TiDB's layout.
	Decoded string `json:",omitempty"`
}

// showKey returns nil for the empty key, which is the end of the key space, or
// the gate.
func showKey(key []byte) *shownKey {
	if len(key) == 0 {
		return nil
	}
	shown := &shownKey{Text: text.Field(key)}
	if decoded, err := tablekey.Decode(key); err == nil {
		shown.Decoded = decoded.String()
	}
	return shown
}

func parseKey(typed string) ([]byte, error) {
	key, err := text.ParseField(typed)
	if err = cmp.Or(err, text.CheckKey(key)); err != nil {
		return nil, badInput{err}
	}
	return key, nil
}
