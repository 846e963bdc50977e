package engine

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

func filesOfKind(t *testing.T, fs vfs.FS, suffix string) []string {
	t.Helper()
	names, err := fs.List("db")
	noErr(t, err)
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, suffix) })
}

func newestLogEndsInZeros(t *testing.T, fs vfs.FS) bool {
	t.Helper()
	logs := filesOfKind(t, fs, ".log")
	f, err := fs.Open(fs.PathJoin("db", logs[len(logs)-1]))
	noErr(t, err)
	defer f.Close()
	data, err := io.ReadAll(f)
	noErr(t, err)
	return bytes.HasSuffix(data, zeros[:4096])
}

// The writes fill several memtables, so the logs are new, closed and recycled.
func TestZeroFilledLogRecovers(t *testing.T) {
	rng, disk := newRand(), vfs.NewCrashableMem()
	e := open(t, disk)
	defer e.Close()
	var values [][]byte
	zeroed := 0
	for n := range 500 {
		values = append(values, noise(rng, rng.IntN(8000)))
		noErr(t, e.Write(version("k", tso.Timestamp(n), values[n])))
		if n > 3 && rng.IntN(20) > 0 {
			continue
		}
		left := disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: rng.IntN(2) * 50, RNG: rng})
		if newestLogEndsInZeros(t, left) {
			zeroed++
		}
		recovered, found := open(t, left), 0
		snap := recovered.Snapshot()
		err := snap.Entries(codec.FamilyWrite, span.Span{}, true, func(_ []byte, ts tso.Timestamp, value []byte) bool {
			if bytes.Equal(value, values[ts]) {
				found++
			}
			return true
		})
		snap.Release()
		if noErr(t, recovered.Close()); err != nil || found != len(values) {
			t.Fatalf("recovered %d of %d writes: %v", found, len(values), err)
		}
	}
	if zeroed == 0 {
		t.Fatal("no log was zeroed ahead")
	}
}
