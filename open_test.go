package perkv_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv"
)

// closedDir returns the directory of a closed database that holds pairs.
func closedDir(t *testing.T, pairs ...string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "new", "db")
	db := openDir(t, dir, nil)
	commitPairs(t, db, pairs...)
	noErr(t, db.Close())
	return dir
}

// fingerprint covers the names, bytes and modification times in a directory.
func fingerprint(t *testing.T, dir string) string {
	t.Helper()
	var out strings.Builder
	noErr(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var data []byte
		if !info.IsDir() {
			data, err = os.ReadFile(path)
		}
		fmt.Fprintf(&out, "%s %d %.4x\n", info.Name(), info.ModTime().UnixNano(), sha256.Sum256(data))
		return err
	}))
	return out.String()
}

// wantRefused requires that Open fails in both modes, and changes nothing.
func wantRefused(t *testing.T, dir string, cause error, words ...string) {
	t.Helper()
	before := fingerprint(t, dir)
	for _, readOnly := range []bool{false, true} {
		wantErr(t, errOf(perkv.Open(dir, &perkv.Options{ReadOnly: readOnly})), cause, append(words, dir)...)
	}
	wantEqual(t, fingerprint(t, dir), before)
}

func TestBadOptions(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "db")
	for says, opts := range map[string]*perkv.Options{
		"memory limit": {MemoryLimit: smallMemory - 1}, "of -1 bytes": {MemoryLimit: -1}, "retention": {Retention: -1},
		"in-memory": {InMemory: true, ReadOnly: true},
	} {
		wantErr(t, errOf(perkv.Open(dir, opts)), nil, says)
	}
	wantErr(t, errOf(perkv.Open("", nil)), nil, "no directory")
	wantErr(t, errOf(os.Stat(dir)), fs.ErrNotExist)
}

func TestInMemoryIgnoresTheDirectory(t *testing.T) {
	dir := closedDir(t, "disk=1")
	before := fingerprint(t, dir)
	one, other := openDir(t, dir, &perkv.Options{InMemory: true}), openDir(t, dir, &perkv.Options{InMemory: true})
	commitPairs(t, one, "k=1")
	wantContents(t, one, "k=1")
	wantContents(t, other, "")
	noErr(t, one.Close())
	wantEqual(t, fingerprint(t, dir), before)
}

func TestReadOnlyChangesNothing(t *testing.T) {
	// A copy of a live directory has a log to replay.
	live, crashed := t.TempDir(), t.TempDir()
	db := openDir(t, live, nil)
	commitPairs(t, db, "k=1")
	noErr(t, os.CopyFS(crashed, os.DirFS(live)))

	for _, dir := range []string{closedDir(t, "k=1"), crashed} {
		before, opts := fingerprint(t, dir), &perkv.Options{ReadOnly: true, Retention: time.Hour}
		one, other := openDir(t, dir, opts), openDir(t, dir, opts)
		wantContents(t, one, "k=1")
		wantErr(t, one.Update(t.Context(), func(*perkv.Txn) error { return nil }), perkv.ErrReadOnly)
		for _, err := range writeCalls(beginTxn(t, other), []byte("k")) {
			wantErr(t, err, perkv.ErrReadOnly)
		}
		wantErr(t, errOf(perkv.Open(dir, nil)), perkv.ErrInUse)
		noErr(t, errors.Join(one.Close(), other.Close()))
		wantEqual(t, fingerprint(t, dir), before)
	}
}

func TestReadOnlyCreatesNothing(t *testing.T) {
	empty := t.TempDir()
	before := fingerprint(t, empty)
	wantErr(t, errOf(perkv.Open(filepath.Join(empty, "db"), &perkv.Options{ReadOnly: true})), fs.ErrNotExist, "does not exist")
	wantErr(t, errOf(perkv.Open(empty, &perkv.Options{ReadOnly: true})), fs.ErrNotExist, "no database")
	wantEqual(t, fingerprint(t, empty), before)
}

func TestDirectoryInUse(t *testing.T) {
	dir, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	noErr(t, os.Symlink(dir, link))
	db := openDir(t, dir, nil)
	for _, path := range []string{dir, dir + "/.", link} {
		for _, readOnly := range []bool{false, true} {
			wantErr(t, errOf(perkv.Open(path, &perkv.Options{ReadOnly: readOnly})), perkv.ErrInUse)
		}
	}
	commitPairs(t, db, "k=1")
	noErr(t, db.Close())
	wantContents(t, openDir(t, link, nil), "k=1")
}

func TestSomeoneElsesFiles(t *testing.T) {
	for _, name := range []string{"notes.txt", "MANIFEST-000001", "FORMAT"} {
		dir := t.TempDir()
		noErr(t, os.WriteFile(filepath.Join(dir, name), []byte("mine"), 0o600))
		wantRefused(t, dir, nil, "not a perkv directory", name)
		wantRefused(t, filepath.Join(dir, name), nil, "not a directory")
	}
}

func TestFreshMountPointCountsAsEmpty(t *testing.T) {
	dir := t.TempDir()
	noErr(t, os.Mkdir(filepath.Join(dir, "lost+found"), 0o700))
	wantContents(t, openDir(t, dir, nil), "")
}

func TestNewerFormat(t *testing.T) {
	dir := closedDir(t, "k=1")
	noErr(t, os.WriteFile(filepath.Join(dir, "FORMAT"), []byte("perkv format 99\n"), 0o600))
	wantRefused(t, dir, errors.ErrUnsupported, "version 99")
}

func TestRetentionIsStoredWithTheData(t *testing.T) {
	dir := t.TempDir()
	ago := func(d time.Duration) perkv.TxnOption { return perkv.AsOf(perkv.TimestampAt(time.Now().Add(-d))) }
	for _, c := range []struct{ set, want time.Duration }{
		{48 * time.Hour, 48 * time.Hour}, {0, 48 * time.Hour}, {time.Hour, time.Hour}, {0, time.Hour},
	} {
		db := openDir(t, dir, &perkv.Options{Retention: c.set})
		wantContents(t, db, "", ago(c.want/2))
		wantErr(t, errOf(db.Begin(t.Context(), ago(2*c.want))), perkv.ErrSnapshotTooOld)
		noErr(t, db.Close())
	}
}

func TestClockSetBackAcrossACleanClose(t *testing.T) {
	disk := vfs.NewMem()
	var last perkv.Timestamp
	for _, skew := range []time.Duration{0, -time.Hour, -48 * time.Hour} {
		db, err := openFS(disk, false, skew)
		noErr(t, err)
		if ts := beginTxn(t, db).StartTS(); ts <= last {
			t.Errorf("timestamp %d follows %d", ts, last)
		}
		last = commitPairs(t, db, "k=1")
		noErr(t, db.Close())
	}
}

func TestLibraryLinksNoNetworkStack(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	noErr(t, err)
	for _, name := range []string{"google.golang.org/grpc", "kvproto", "client-go", "go.etcd.io"} {
		if strings.Contains(string(deps), name) {
			t.Errorf("the root package links %s", name)
		}
	}
}
