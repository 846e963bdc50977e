package engine

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

var (
	families   = []codec.Family{codec.FamilyLocal, codec.FamilyDefault, codec.FamilyLock, codec.FamilyWrite}
	timestamps = []tso.Timestamp{0, 1, 255, 256, 1 << 58, tso.Max - 1, tso.Max}
)

func TestComparer(t *testing.T) {
	var prefixes, suffixes [][]byte
	for i, key := range []string{"\x00", "a", "a\x00", "\xff\xff\xff\xff\xff\xff\xff\xff"} {
		prefixes = append(prefixes, appendPrefix(nil, families[i], []byte(key)))
	}
	for _, ts := range timestamps {
		suffixes = append(suffixes, appendSuffix(nil, ts))
	}
	noErr(t, pebble.CheckComparer(comparer.EnsureDefaults(), prefixes, suffixes))
}

func randomEngineKey(rng *rand.Rand) []byte {
	return appendKey(nil, families[rng.IntN(len(families))], randomKey(rng), timestamps[rng.IntN(len(timestamps))])
}

// An index key must lie between its neighbours, and have a suffix only if it is a real key.
func TestIndexKeys(t *testing.T) {
	rng := newRand()
	for range 50000 {
		a, b := randomEngineKey(rng), randomEngineKey(rng)
		if bytes.Compare(a, b) >= 0 {
			continue
		}
		dst := []byte("kept")
		for _, c := range []struct{ got, below []byte }{
			{comparer.Separator(slices.Clone(dst), a, b), b},
			{comparer.Successor(slices.Clone(dst), a), []byte{0xFF}},
		} {
			key, kept := bytes.CutPrefix(c.got, dst)
			between := bytes.Compare(a, key) <= 0 && bytes.Compare(key, c.below) < 0
			if !kept || !between || !bytes.Equal(key, a) && key[len(key)-1] == 0 {
				t.Fatalf("%x is no index key for %x below %x", key, a, c.below)
			}
		}
	}
}

func TestKeyRoundTrip(t *testing.T) {
	rng := newRand()
	for range 2000 {
		f, key, ts := families[rng.IntN(len(families))], randomKey(rng), timestamps[rng.IntN(len(timestamps))]
		if !f.Versioned() {
			ts = 0
		}
		encoded := appendKey(nil, f, key, ts)
		prefix, gotTS := splitKey(encoded)
		got, err := userKey(nil, prefix)
		if err != nil || !bytes.Equal(got, key) || gotTS != ts || len(encoded) != keySize(f, key) {
			t.Fatalf("%x at %d came back from %x as %x at %d, %v", key, ts, encoded, got, gotTS, err)
		}
	}
}
