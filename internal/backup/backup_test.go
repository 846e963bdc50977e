package backup

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"go.uber.org/goleak"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/tso"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type snapshot map[string]string

func (s snapshot) source(yield func(key, value []byte) bool) error {
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if !yield([]byte(key), []byte(s[key])) {
			break
		}
	}
	return nil
}

// history returns a chain of backups, of which the nth is taken at timestamp n.
func history(t testing.TB, snapshots ...snapshot) (files [][]byte) {
	t.Helper()
	var base snapshot
	for i, s := range snapshots {
		var file bytes.Buffer
		if _, err := Write(&file, tso.Timestamp(i), tso.Timestamp(i+1), base.source, s.source); err != nil {
			t.Fatal(err)
		}
		files, base = append(files, file.Bytes()), s
	}
	return files
}

func restore(t testing.TB, files ...[]byte) (snapshot, error) {
	var readers []io.Reader
	for _, file := range files {
		readers = append(readers, bytes.NewReader(file))
	}
	chain, err := OpenChain(t.Context(), readers)
	if err != nil {
		return nil, err
	}
	restored, last := snapshot{}, ""
	return restored, chain.Read(func(key, value []byte) error {
		if string(key) <= last || value == nil {
			t.Fatalf("key %q came after %q, with value %#v", key, last, value)
		}
		restored[string(key)], last = string(value), string(key)
		return nil
	})
}

func wantRestored(t *testing.T, want snapshot, files ...[]byte) {
	t.Helper()
	if got, err := restore(t, files...); err != nil || !maps.Equal(got, want) {
		t.Fatalf("restored %d keys with error %v, and they are not the %d backed up", len(got), err, len(want))
	}
}

func wantBad(t *testing.T, words string, files ...[]byte) {
	t.Helper()
	if _, err := restore(t, files...); !errors.Is(err, ErrBad) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got error %v, want a bad backup and %q", err, words)
	}
}

func noise(rng *rand.Rand, size int) string {
	b := make([]byte, size+8)
	for i := 0; i < size; i += 8 {
		binary.LittleEndian.PutUint64(b[i:], rng.Uint64())
	}
	return string(b[:size])
}

func TestEveryPrefixOfAChainRestores(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for range 20 {
		var snapshots []snapshot
		s := snapshot{}
		for range 1 + rng.IntN(7) {
			s = maps.Clone(s)
			for range rng.IntN(40) {
				key := strings.NewReplacer("0", "\x00", "2", "\xff").Replace(fmt.Sprint(rng.IntN(3), rng.IntN(3), rng.IntN(3))[:1+rng.IntN(5)])
				if delete(s, key); rng.IntN(3) > 0 {
					s[key] = noise(rng, []int{0, 0, 1, 1, 1, 300, 300, blockSize / 8}[rng.IntN(8)])
				}
			}
			snapshots = append(snapshots, s)
		}
		files := history(t, snapshots...)
		for i, want := range snapshots {
			wantRestored(t, want, files[:i+1]...)
		}
	}
}

func TestLargestPairAfterAnAlmostFullBlock(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	s := snapshot{"a": noise(rng, blockSize-16), "b" + noise(rng, codec.MaxKeySize-1): noise(rng, codec.MaxValueSize)}
	wantRestored(t, s, history(t, s)...)
	for want, s := range map[error]snapshot{errs.ErrEmptyKey: {"": ""}, errs.ErrTooLarge: {"k": strings.Repeat("v", codec.MaxValueSize+1)}} {
		if _, err := Write(io.Discard, 0, 1, nil, s.source); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

var (
	monday  = snapshot{"fruit/pear": "ripe", "fruit/plum": "", "nut": strings.Repeat("hazel ", 100), "\x00\xff": "\x00"}
	tuesday = snapshot{"fruit/pear": "gone soft", "fruit/plum": "", "fruit/quince": "hard", "\x00\xff": "\x00"}
)

// People keep files like these, so they must stay readable.
func TestVersion1(t *testing.T) {
	full, errFull := os.ReadFile("testdata/v1-full.bak")
	incremental, errIncremental := os.ReadFile("testdata/v1-incremental.bak")
	if err := errors.Join(errFull, errIncremental); err != nil {
		t.Fatal(err)
	}
	wantRestored(t, monday, full)
	wantRestored(t, tuesday, full, incremental)
	info, err := Verify(t.Context(), iotest.OneByteReader(bytes.NewReader(incremental)))
	if err != nil || info.Since != 1 || info.TS != 2 || info.Keys != 4 || info.Changes != 3 {
		t.Errorf("got %+v and %v", info, err)
	}
}

func TestAnyDamageIsRefused(t *testing.T) {
	file := history(t, monday)[0]
	for i := range file {
		wantBad(t, "", file[:i])
		for bit := range 8 {
			damaged := bytes.Clone(file)
			damaged[i] ^= 1 << bit
			wantBad(t, "", damaged)
		}
	}
	wantBad(t, "empty", nil)
	wantBad(t, "cut short after 40 bytes", file[:40])
	wantBad(t, "does not begin as a perkv backup", []byte(`{"key":"k","value":"v"}`))
	wantBad(t, "goes on after its end", slices.Concat(file, file))
}

// parts cuts a file into its header, blocks and trailer, each with its checksum.
func parts(file []byte) (all [][]byte) {
	for size := headerSize + 4; ; size = 4 + cmp.Or(int(binary.BigEndian.Uint32(file)), trailerSize) + 4 {
		if all, file = append(all, bytes.Clone(file[:size])), file[size:]; len(file) == 0 {
			return all
		}
	}
}

// reseal joins parts, with the checksums that they now need.
func reseal(parts ...[]byte) (file []byte) {
	sum := uint32(0)
	for _, part := range parts {
		part = part[:len(part)-4]
		sum = crc32.Update(sum, castagnoli, part)
		file = binary.BigEndian.AppendUint32(append(file, part...), sum)
	}
	return file
}

func TestBlocksOutOfPlaceAreRefused(t *testing.T) {
	value := strings.Repeat("v", blockSize)
	p := parts(history(t, snapshot{"a": value, "b": value, "c": value})[0])
	other := parts(history(t, snapshot{"a": value, "b": value + "w", "c": value})[0])
	for _, wrong := range [][][]byte{
		{p[0], p[2], p[1], p[3], p[4]}, {p[0], p[1], p[3], p[4]}, {p[0], p[1], p[2], p[2], p[4]}, {p[0], p[1], other[2], p[3], p[4]},
	} {
		wantBad(t, "damaged", slices.Concat(wrong...))
		wantBad(t, "", reseal(wrong...))
	}
}

func TestNewerVersion(t *testing.T) {
	p := parts(history(t, monday)[0])
	p[0][len(magic)+3]++
	if _, err := restore(t, reseal(p...)); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("got %v", err)
	}
}

func TestBrokenChain(t *testing.T) {
	f := history(t, monday, tuesday, monday)
	wantBad(t, "backup 1: bad backup: it has only the changes since 1", f[1], f[2])
	wantBad(t, "backup 2: bad backup: gap in the chain", f[0], f[2])
	wantBad(t, "backup 3: bad backup: gap in the chain", f[0], f[1], f[1])
	wantBad(t, "it is a full backup", f[0], f[0])
	wantBad(t, "taken from other data", history(t, tuesday)[0], f[1])
	wantBad(t, "backup 2: bad backup: it is cut short", f[0], f[1][:len(f[1])-1], f[2])
}

type limitedWriter struct {
	bytes.Buffer
	room int
}

var errNoRoom = errors.New("no room")

func (w *limitedWriter) Write(p []byte) (int, error) {
	if w.room--; w.room < 0 {
		return 0, errNoRoom
	}
	return w.Buffer.Write(p)
}

func TestFailedBackupHasNoTrailer(t *testing.T) {
	s := snapshot{"z": ""}
	for _, key := range "abcdefg" {
		s[string(key)] = strings.Repeat("v", blockSize)
	}
	for room := range len(s) + 2 {
		w := &limitedWriter{room: room}
		if _, err := Write(w, 0, 1, nil, s.source); !errors.Is(err, errNoRoom) || w.room != -1 {
			t.Fatalf("with room for %d writes: %v, and %d more were tried", room, err, -w.room)
		}
	}
	failing := func(yield func(key, value []byte) bool) error { return errors.Join(s.source(yield), errNoRoom) }
	for _, sources := range [][2]Source{{failing, s.source}, {s.source, failing}} {
		var file bytes.Buffer
		if _, err := Write(&file, 1, 2, sources[0], sources[1]); !errors.Is(err, errNoRoom) {
			t.Errorf("got %v", err)
		}
		if _, err := Verify(t.Context(), &file); !errors.Is(err, ErrBad) {
			t.Errorf("what it left gave %v", err)
		}
	}
}

func FuzzBlock(f *testing.F) {
	var b blockBuilder
	for _, p := range []Pair{{[]byte("pear"), []byte("ripe")}, {[]byte("plum"), nil}, {[]byte("plums"), []byte{}}} {
		b.add(&p)
	}
	block := b.take(nil)
	for i := range block {
		f.Add(block[:i+1])
		f.Add(slices.Concat(block[:i], []byte{block[i] + 1}, block[i+1:]))
	}
	f.Fuzz(func(t *testing.T, block []byte) {
		var p blockParser
		var last []byte
		for ok := p.load(block); ok && !p.empty() && p.next(); last = bytes.Clone(p.pair.Key) {
			if bytes.Compare(p.pair.Key, last) <= 0 {
				t.Fatalf("key %q came after %q", p.pair.Key, last)
			}
		}
	})
}
