package codec

import (
	"errors"
	"fmt"
	"testing"

	"github.com/perkv/perkv/internal/errs"
)

func TestModsSurviveEncoding(t *testing.T) {
	mods := []Mod{
		{Family: FamilyDefault, Key: []byte("k"), TS: 7, Value: make([]byte, 300)},
		{Family: FamilyWrite, Key: []byte("k"), TS: 1 << 63, Delete: true},
		{Family: FamilyLock, Key: []byte{0}, Value: []byte("v")},
		{Family: FamilyLocal, Key: []byte("name"), Delete: true},
	}
	encoded := AppendMods(AppendMods(nil, mods[0]), mods[1:]...)
	if got, err := DecodeMods(encoded); err != nil || fmt.Sprint(got) != fmt.Sprint(mods) {
		t.Fatalf("got %v, %v", got, err)
	}
	for _, bad := range [][]byte{encoded[:len(encoded)-1], encoded[:100], AppendMods(nil, Mod{Family: FamilyMember})} {
		if _, err := DecodeMods(bad); !errors.Is(err, errs.ErrCorrupt) {
			t.Errorf("%.20x gave %v", bad, err)
		}
	}
}
