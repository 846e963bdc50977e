package engine

import (
	"flag"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

var seed = flag.Uint64("seed", 1, "seed of the randomized tests")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newRand() *rand.Rand { return rand.New(rand.NewPCG(*seed, 0)) }

func noErr(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, fs vfs.FS) *Engine {
	t.Helper()
	e, err := Open(Config{Dir: "db", FS: fs, Memory: 4 * minMemTable})
	noErr(t, err)
	return e
}

// randomKey favours the bytes and lengths that the key encoding treats specially.
func randomKey(rng *rand.Rand) []byte {
	key := make([]byte, []int{1, 1, 2, 2, 7, 8, 9, 16}[rng.IntN(8)])
	for i := range key {
		if i == 0 || i >= len(key)-2 {
			key[i] = []byte{0, 1, 0xFE, 0xFF}[rng.IntN(4)]
		}
	}
	return key
}

func version(key string, ts tso.Timestamp, value []byte) []codec.Mod {
	return []codec.Mod{{Family: codec.FamilyWrite, Key: []byte(key), TS: ts, Value: value}}
}

func noise(rng *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	return b
}
