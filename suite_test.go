package perkv_test

import (
	"hash/crc32"
	"reflect"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
	"github.com/perkv/perkv/remote"
)

// api has, as its methods, the tests that need nothing but the API. Each runs
// against an embedded DB and against a remote one.
type api struct{}

func TestEmbedded(t *testing.T) { runAPI(t) }
func TestRemote(t *testing.T)   { runAPI(t) }

func runAPI(t *testing.T) {
	for method, value := range reflect.ValueOf(api{}).Methods() {
		test, _ := reflect.TypeAssert[func(*testing.T)](value)
		t.Run(strings.TrimPrefix(method.Name, "Test"), test)
	}
}

func isRemote(t *testing.T) bool { return strings.HasPrefix(t.Name(), "TestRemote/") }

// roundsIn is rounds for a test of the suite. A remote round costs several embedded ones.
func roundsIn(t *testing.T, n int) int { return rounds(pick(isRemote(t), n/5, n)) }

// needsGate skips a test of what only an embedded DB promises.
func needsGate(t *testing.T) {
	if isRemote(t) {
		t.Skip("the wire has no range locks")
	}
}

// openDB returns a database of the running suite's kind, holding the given
// "key=value" pairs.
func openDB(t *testing.T, pairs ...string) (db *perkv.DB) {
	t.Helper()
	if isRemote(t) {
		db = startServer(t, crc32.ChecksumIEEE([]byte(t.Name()))%2 == 0).Dial(&remote.Options{MemoryLimit: smallMemory})
	} else {
		db = openDir(t, "", &perkv.Options{InMemory: true, MemoryLimit: smallMemory})
	}
	commitPairs(t, db, pairs...)
	return db
}

// cuts fall on and between the keys that the tests use.
var cuts = []string{"2", "4/", "a\x00", "a2", "b", "d", "k0002", "k0070", "k0700", "k1", "p", "y", "\xff"}

func startServer(t *testing.T, cut bool) *servertest.Server {
	t.Helper()
	s := servertest.Start(t, server.Config{Node: node.Config{Dir: "db", FS: vfs.NewMem(), MemoryLimit: smallMemory}})
	if cut {
		s.SplitAt(cuts...)
	}
	return s
}
