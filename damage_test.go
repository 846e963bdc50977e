package perkv_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/tso"
)

func TestMissingFileIsNotAnEmptyDatabase(t *testing.T) {
	for _, kind := range []string{"marker.manifest", "MANIFEST", ".sst"} {
		t.Run(kind, func(t *testing.T) {
			dir := closedDir(t, "k=1")
			for _, name := range filesOfKind(t, vfs.Default, dir, kind) {
				noErr(t, os.Remove(filepath.Join(dir, name)))
			}
			wantRefused(t, dir, perkv.ErrCorrupt)
			wantEqual(t, errors.Is(errOf(perkv.Open(dir, nil)), fs.ErrNotExist), false)
		})
	}
}

func TestTruncatedFile(t *testing.T) {
	for _, kind := range []string{"FORMAT", "MANIFEST", ".sst"} {
		t.Run(kind, func(t *testing.T) {
			dir := closedDir(t, "k=1")
			for _, name := range filesOfKind(t, vfs.Default, dir, kind) {
				noErr(t, os.Truncate(filepath.Join(dir, name), 10))
			}
			wantRefused(t, dir, perkv.ErrCorrupt)
		})
	}
}

// Damage that commits follow is not a torn write, and must not be dropped with them.
func TestFlippedByteInALog(t *testing.T) {
	const commits = 9
	for _, size := range []int{10, 12 << 10} {
		disk := vfs.NewCrashableMem()
		db, err := openFS(disk, false, 0)
		noErr(t, err)
		for i := range commits {
			commitPairs(t, db, fmt.Sprintf("<key %d>=%s", i, strings.Repeat("v", size)))
		}
		for i := range commits - 3 {
			crashed := disk.CrashClone(vfs.CrashCloneCfg{})
			logs := filesOfKind(t, crashed, "parent/db", ".log")
			log, err := crashed.OpenReadWrite(crashed.PathJoin("parent/db", logs[len(logs)-1]), vfs.WriteCategoryUnspecified)
			noErr(t, err)
			data, err := io.ReadAll(log)
			noErr(t, err)
			noErr(t, errOf(log.WriteAt([]byte("?"), int64(strings.Index(string(data), fmt.Sprintf("<key %d>", i))))))
			noErr(t, log.Close())
			wantErr(t, errOf(openFS(crashed, i%2 == 0, 0)), perkv.ErrCorrupt, "commits follow it")
		}
		noErr(t, db.Close())
	}
}

func plant(t *testing.T, dir string, mod codec.Mod) {
	t.Helper()
	e, err := engine.Open(engine.Config{Dir: dir, Memory: smallMemory})
	noErr(t, err)
	noErr(t, errors.Join(e.Write([]codec.Mod{mod}), e.Close()))
}

func TestDamagedRecord(t *testing.T) {
	for name, damage := range map[string]func(start, commit tso.Timestamp) codec.Mod{
		"write record": func(_, commit tso.Timestamp) codec.Mod {
			return codec.Mod{Family: codec.FamilyWrite, Key: []byte("bad"), TS: commit, Value: []byte("?")}
		},
		"missing value": func(start, _ tso.Timestamp) codec.Mod {
			return codec.Mod{Family: codec.FamilyDefault, Key: []byte("bad"), TS: start, Delete: true}
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			db := openDir(t, dir, nil)
			tx := beginTxn(t, db)
			noErr(t, errors.Join(finish(tx, "a=1", "bad="+strings.Repeat("v", 300), "c=1"), db.Close()))
			plant(t, dir, damage(tso.Timestamp(tx.StartTS()), tso.Timestamp(tx.CommitTS())))

			db = openDir(t, dir, nil)
			for _, read := range []func(*perkv.Txn) error{
				func(tx *perkv.Txn) error { return errOf(tx.Get([]byte("bad"))) },
				func(tx *perkv.Txn) error { return errOf(tx.BatchGet([][]byte{[]byte("a"), []byte("bad")})) },
				func(tx *perkv.Txn) error { return errOf(tx.GetForUpdate([]byte("bad"))) },
				func(tx *perkv.Txn) error { return errOf(scanPairs(tx, perkv.Range{})) },
				func(tx *perkv.Txn) error { return errOf(scanPairs(tx, perkv.Range{Reverse: true})) },
			} {
				wantErr(t, db.Update(t.Context(), read), perkv.ErrCorrupt, `"bad"`)
			}
			commitPairs(t, db, "c=2")
			wantScan(t, beginTxn(t, db), perkv.Range{Start: []byte("c")}, "c=2")
			wantValue(t, beginTxn(t, db).Get, "a", "1")
		})
	}
}

func TestDamagedLockOrSettingStopsOpen(t *testing.T) {
	for key, family := range map[string]codec.Family{"bad": codec.FamilyLock, string(engine.TimestampLimit): codec.FamilyLocal} {
		dir := closedDir(t, "k=1")
		plant(t, dir, codec.Mod{Family: family, Key: []byte(key), Value: []byte("?")})
		for range 2 { // the first failure frees the directory
			wantErr(t, errOf(perkv.Open(dir, nil)), perkv.ErrCorrupt, key)
		}
	}
}

// Wherever the damage falls, each read is right or says that the data is corrupt.
func TestFlippedBytesInATable(t *testing.T) {
	rng := rand.New(rand.NewPCG(*seed, 0))
	pairs := make([]string, 500)
	for i := range pairs {
		pairs[i] = fmt.Sprintf("k%04d=%x%x", i, rng.Uint64(), rng.Uint64())
	}
	intact := closedDir(t, pairs...)
	tables := filesOfKind(t, vfs.Default, intact, ".sst")
	table := tables[len(tables)-1] // each family has its own, and the write family is the last
	noticed := 0
	for i := range 12 {
		dir := t.TempDir()
		noErr(t, os.CopyFS(dir, os.DirFS(intact)))
		data, err := os.ReadFile(filepath.Join(dir, table))
		noErr(t, err)
		data[len(data)-1-(len(data)-1)>>i] ^= 0x55 // ever closer to the index and footer
		noErr(t, os.WriteFile(filepath.Join(dir, table), data, 0o600))
		corrupt := func(err error) bool {
			if err != nil {
				wantErr(t, err, perkv.ErrCorrupt)
				noticed++
			}
			return err != nil
		}
		db, err := perkv.Open(dir, nil)
		if corrupt(err) {
			continue
		}
		tx := beginTxn(t, db)
		if got, err := scanPairs(tx, perkv.Range{}); !corrupt(err) {
			wantEqual(t, got, strings.Join(pairs, " "))
		}
		if got, err := scanPairs(tx, perkv.Range{Reverse: true}); !corrupt(err) {
			wantEqual(t, strings.Count(got, "="), len(pairs))
		}
		for j := 0; j < len(pairs); j += 25 {
			key, want, _ := strings.Cut(pairs[j], "=")
			if got, err := readKey(tx.Get, key); !corrupt(err) {
				wantEqual(t, got, want)
			}
		}
		noErr(t, receive(t, spawn(db.Close)))
	}
	if noticed == 0 {
		t.Fatal("no damage was noticed")
	}
}
