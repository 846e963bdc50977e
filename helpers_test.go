package perkv_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/node"
)

var (
	seed   = flag.Uint64("seed", 1, "seed of the randomized tests")
	effort = flag.Int("effort", 1, "multiplies the length of the randomized tests")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rounds scales the length of a randomized test.
func rounds(n int) int {
	if testing.Short() {
		n = (n + 3) / 4
	}
	return n * *effort
}

const (
	// smallMemory is the least limit. A write buffer then flushes at flushSize.
	smallMemory = 8 << 20
	flushSize   = 128 << 10
	// patience turns a hang into a failure. No passing test waits for it.
	patience = time.Minute
	// absent stands for a key without a value.
	absent = "<absent>"
)

var errOwn = errors.New("the closure's own error")

func openDir(t testing.TB, dir string, opts *perkv.Options) *perkv.DB {
	t.Helper()
	db, err := perkv.Open(dir, opts)
	noErr(t, err)
	t.Cleanup(func() { noErr(t, db.Close()) })
	return db
}

func openFS(fs vfs.FS, readOnly bool, clockSkew time.Duration) (*perkv.DB, error) {
	cfg := node.Config{Dir: "parent/db", FS: fs, Clock: func() time.Time { return time.Now().Add(clockSkew) }}
	return perkv.OpenNode(cfg, &perkv.Options{MemoryLimit: smallMemory, ReadOnly: readOnly})
}

// A mode is one way to run a transaction.
type mode struct {
	level       perkv.Isolation
	pessimistic bool
}

var modes = []mode{
	{perkv.Serializable, false}, {perkv.Serializable, true},
	{perkv.SnapshotIsolation, false}, {perkv.SnapshotIsolation, true},
	{perkv.ReadCommitted, false}, {perkv.ReadCommitted, true},
}

func (m mode) String() string {
	name := [...]string{"serializable", "snapshot", "read-committed"}[m.level]
	if m.pessimistic {
		return name + "+pessimistic"
	}
	return name
}

func (m mode) options() []perkv.TxnOption {
	if m.pessimistic {
		return []perkv.TxnOption{perkv.WithIsolation(m.level), perkv.Pessimistic()}
	}
	return []perkv.TxnOption{perkv.WithIsolation(m.level)}
}

func (m mode) locksWrites() bool { return m.pessimistic || m.level == perkv.ReadCommitted }

func eachMode(t *testing.T, test func(*testing.T, mode)) {
	for _, m := range modes {
		t.Run(m.String(), func(t *testing.T) { test(t, m) })
	}
}

// A failer is a test, or one case of a property test.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func noErr(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

// wantErr requires an error that wraps target, if there is one, and has the given words.
func wantErr(t failer, err, target error, words ...string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v %q", err, target, words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("error %q does not say %q", err, word)
		}
	}
}

func wantEqual[T comparable](t failer, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %.300s, want %.300s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func errOf[T any](_ T, err error) error { return err }

func beginTxn(t *testing.T, db *perkv.DB, opts ...perkv.TxnOption) *perkv.Txn {
	t.Helper()
	tx, err := db.Begin(context.Background(), opts...)
	noErr(t, err)
	return tx
}

// putPairs writes each "key=value", and deletes each bare "key".
func putPairs(tx *perkv.Txn, pairs ...string) (err error) {
	for _, pair := range pairs {
		if key, value, isPut := strings.Cut(pair, "="); isPut {
			err = tx.Put([]byte(key), []byte(value))
		} else {
			err = tx.Delete([]byte(key))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// finish writes pairs and commits.
func finish(tx *perkv.Txn, pairs ...string) error {
	if err := putPairs(tx, pairs...); err != nil {
		return err
	}
	return tx.Commit()
}

// commitPairs never retries, so it also shows that nothing holds the keys.
func commitPairs(t *testing.T, db *perkv.DB, pairs ...string) perkv.Timestamp {
	t.Helper()
	tx := beginTxn(t, db)
	noErr(t, finish(tx, pairs...))
	return tx.CommitTS()
}

// A getter is Get, GetForUpdate or GetForShare.
type getter func(key []byte) ([]byte, error)

func readKey(get getter, key string) (string, error) {
	value, err := get([]byte(key))
	if errors.Is(err, perkv.ErrNotFound) {
		return absent, nil
	}
	return string(value), err
}

func wantValue(t *testing.T, get getter, key, want string) {
	t.Helper()
	got, err := readKey(get, key)
	noErr(t, err)
	wantEqual(t, got, want)
}

// scanPairs returns a range as "key=value key=value".
func scanPairs(tx *perkv.Txn, r perkv.Range) (string, error) {
	var pairs []string
	for p, err := range tx.Scan(r) {
		if err != nil {
			return "", err
		}
		pairs = append(pairs, string(p.Key)+"="+string(p.Value))
	}
	return strings.Join(pairs, " "), nil
}

func wantScan(t *testing.T, tx *perkv.Txn, r perkv.Range, want string) {
	t.Helper()
	got, err := scanPairs(tx, r)
	noErr(t, err)
	wantEqual(t, got, want)
}

func wantContents(t *testing.T, db *perkv.DB, want string, opts ...perkv.TxnOption) {
	t.Helper()
	var got string
	noErr(t, db.View(t.Context(), func(tx *perkv.Txn) (err error) {
		got, err = scanPairs(tx, perkv.Range{})
		return err
	}, opts...))
	wantEqual(t, got, want)
}

func prefix(p string) perkv.Range { return perkv.Prefix([]byte(p)) }

func spawn(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}

func receive[T any](t *testing.T, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(patience):
		t.Fatalf("still waiting after %v:\n%s", patience, stacks())
	}
	return v
}

// together runs n copies of fn, and requires that all succeed.
func together(t *testing.T, n int, fn func(i int) error) {
	t.Helper()
	var running []<-chan error
	for i := range n {
		running = append(running, spawn(func() error { return fn(i) }))
	}
	var failure error
	for _, done := range running {
		failure = errors.Join(failure, receive(t, done))
	}
	noErr(t, failure)
}

// spawnBlocked is spawnUntilBlocked for a call that must wait.
func spawnBlocked(t *testing.T, fn func() error) <-chan error {
	t.Helper()
	done := spawnUntilBlocked(t, fn)
	if len(done) > 0 {
		t.Fatalf("returned %v without waiting for a lock", <-done)
	}
	return done
}

// spawnUntilBlocked returns once fn has ended, or stands in the queue of a lock
// or of the gate. The API does not show that, so it is read off fn's stack.
func spawnUntilBlocked(t *testing.T, fn func() error) <-chan error {
	t.Helper()
	id := make(chan string, 1)
	done := spawn(func() error {
		id <- strings.Fields(string(debug.Stack()))[1]
		return fn()
	})
	header := "\ngoroutine " + <-id + " [select"
	for start := time.Now(); len(done) == 0; time.Sleep(100 * time.Microsecond) {
		all := stacks()
		_, stack, _ := strings.Cut(all, header)
		stack, _, _ = strings.Cut(stack, "\n\n")
		if strings.Contains(stack, "(*Store).await(") || strings.Contains(stack, "(*Store).passGate(") ||
			strings.Contains(stack, remoteLock) && allQueued(all) {
			break
		}
		if time.Since(start) > patience {
			t.Fatalf("never reached a queue:\n%s", stacks())
		}
	}
	return done
}

const remoteLock = "remote.(*conn).Lock("

// allQueued reports whether every remote request for a lock has reached the server's queue.
func allQueued(stacks string) bool {
	queued := 0
	for stack := range strings.SplitSeq(stacks, "\n\n") {
		if strings.Contains(stack, " [select") && strings.Contains(stack, "(*Store).await(") {
			queued++
		}
	}
	return queued == strings.Count(stacks, remoteLock)
}

func stacks() string {
	for size := 256 << 10; ; size *= 2 {
		buf := make([]byte, size)
		if n := runtime.Stack(buf, true); n < size {
			return string(buf[:n])
		}
	}
}
