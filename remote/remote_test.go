package remote_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
	"github.com/perkv/perkv/remote"
)

// patience turns a hang into a failure. No passing test waits for it.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	// These tests mostly wait, for timers in TiKV's client.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	// One that was reconnecting sleeps on for some seconds before it sees that it is closed.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/tikv/client-go/v2/internal/client.(*batchCommandsClient).recreateStreamingClient"))
}

func noErr(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

func wantErr(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
}

func begin(t *testing.T, db *perkv.DB, opts ...perkv.TxnOption) *perkv.Txn {
	t.Helper()
	tx, err := db.Begin(context.Background(), opts...)
	noErr(t, err)
	return tx
}

func put(t *testing.T, db *perkv.DB, key, value string) perkv.Timestamp {
	t.Helper()
	tx := begin(t, db)
	noErr(t, errors.Join(tx.Put([]byte(key), []byte(value)), tx.Commit()))
	return tx.CommitTS()
}

func wantScan(t *testing.T, tx *perkv.Txn, want string) {
	t.Helper()
	var pairs []string
	for p, err := range tx.Scan(perkv.Range{}) {
		noErr(t, err)
		pairs = append(pairs, fmt.Sprintf("%s=%s", p.Key, p.Value))
	}
	if got := strings.Join(pairs, " "); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func wantContents(t *testing.T, db *perkv.DB, want string, opts ...perkv.TxnOption) {
	t.Helper()
	tx := begin(t, db, opts...)
	wantScan(t, tx, want)
	noErr(t, tx.Rollback())
}

func TestOpenTransactionHoldsHistory(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, server.Config{Node: node.Config{Retention: time.Millisecond}})
	ctx, db := t.Context(), s.Dial(nil)
	first := put(t, db, "k", "1")
	old := begin(t, db)
	past := begin(t, db, perkv.AsOf(first))
	put(t, db, "k", "2")
	last := put(t, db, "k", "3")
	// GC first moves the DB's hold up to its oldest transaction.
	collectUpTo := func(ts perkv.Timestamp) {
		t.Helper()
		for start := time.Now(); db.Stats().SafePoint < ts; {
			if noErr(t, db.GC(ctx)); time.Since(start) > patience {
				t.Fatalf("the safe point stays below %d", ts)
			}
		}
	}
	collectUpTo(first)
	wantScan(t, past, "k=1")
	noErr(t, past.Rollback())

	s.Restart()
	collectUpTo(old.StartTS())
	if noErr(t, db.GC(ctx)); db.Stats().SafePoint != old.StartTS() {
		t.Fatalf("the safe point is %d, not the open transaction's %d", db.Stats().SafePoint, old.StartTS())
	}
	wantScan(t, old, "k=1")
	_, err := db.Begin(ctx, perkv.AsOf(first))
	wantErr(t, err, perkv.ErrSnapshotTooOld)

	// A DB that has been closed holds nothing.
	noErr(t, db.Close())
	db = s.Dial(nil)
	collectUpTo(last)
	records, err := db.Inspect(ctx, []byte("k"))
	if noErr(t, err); len(records.Writes) != 1 {
		t.Errorf("left %+v", records.Writes)
	}
}

func TestRestartUnderAnOpenDB(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, server.Config{})
	db := s.Dial(nil)
	put(t, db, "k", "1")
	reader, writer, locker := begin(t, db), begin(t, db), begin(t, db, perkv.Pessimistic())
	noErr(t, errors.Join(count(writer, "w"), count(locker, "k")))

	s.Stop()
	meanwhile := make(chan error)
	go func() { meanwhile <- db.Update(t.Context(), func(tx *perkv.Txn) error { return count(tx, "k") }) }()
	s.Restart()
	noErr(t, errors.Join(<-meanwhile, writer.Commit()))
	wantErr(t, locker.Commit(), perkv.ErrConflict) // its lock was in memory
	wantScan(t, reader, "k=1")
	wantContents(t, db, "k=2 w=1")
}

func TestCommitThatWasNeverSentIsNotInDoubt(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, server.Config{})
	db := s.Dial(nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tx, err := db.Begin(ctx)
	noErr(t, err)
	noErr(t, count(tx, "k"))
	s.Stop()
	time.AfterFunc(100*time.Millisecond, cancel)
	wantErr(t, tx.Commit(), context.Canceled)
	s.Restart()
	wantContents(t, db, "")
}

func TestCloseGivesBackLocks(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, server.Config{})
	db, other := s.Dial(&remote.Options{MemoryLimit: node.MinMemoryLimit}), s.Dial(nil)
	tx := begin(t, db)
	_, err := tx.GetForUpdate([]byte("locked"))
	wantErr(t, err, perkv.ErrNotFound)
	noErr(t, tx.Put([]byte("flushed"), make([]byte, 1<<20)))
	_, err = tx.GetForUpdate([]byte("flushed")) // waits for the flush
	noErr(t, errors.Join(err, db.Close()))
	for _, key := range []string{"locked", "flushed"} {
		if records, err := other.Inspect(t.Context(), []byte(key)); err != nil || len(records.Locks) > 0 {
			t.Errorf("%s has %+v, %v", key, records.Locks, err)
		}
	}
	wantErr(t, tx.Commit(), perkv.ErrClosed)
}

// Each reader would push the commit timestamp, and so void the validation.
func TestReadersDoNotStarveALargeTransaction(t *testing.T) {
	t.Parallel()
	db := servertest.Start(t, server.Config{}).Dial(&remote.Options{MemoryLimit: node.MinMemoryLimit})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	var readers sync.WaitGroup
	defer readers.Wait()
	defer cancel()
	for range 4 {
		readers.Go(func() {
			for ctx.Err() == nil {
				_ = db.View(ctx, func(tx *perkv.Txn) error { return count(tx, "large") }) // it is not found, or cannot be written
			}
		})
	}
	noErr(t, db.Update(ctx, func(tx *perkv.Txn) error {
		err := tx.Put([]byte("large"), make([]byte, 256<<10))
		for i := range 50 {
			for _, failure := range tx.Scan(perkv.Prefix(fmt.Appendf(nil, "range %d/", i))) {
				err = errors.Join(err, failure)
			}
		}
		return err
	}))
}

func TestReadsLargerThanOneReply(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("it moves hundreds of megabytes")
	}
	db := servertest.Start(t, server.Config{}).Dial(nil)
	value := strings.Repeat("v", perkv.MaxValueSize)
	keys := bytes.Fields([]byte("a b c d e f g h i"))
	for _, key := range keys {
		put(t, db, string(key), value)
	}
	tx := begin(t, db)
	values, err := tx.BatchGet(keys)
	noErr(t, err)
	for p, err := range tx.Scan(perkv.Range{}) {
		if noErr(t, err); !bytes.Equal(p.Key, keys[0]) || string(p.Value) != value || string(values[string(p.Key)]) != value {
			t.Fatalf("%s did not come back whole, or not in the place of %s", p.Key, keys[0])
		}
		keys = keys[1:]
	}
	if len(keys) > 0 {
		t.Errorf("the scan left out %s", keys)
	}
}

func TestReadOnly(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, server.Config{})
	put(t, s.Dial(nil), "k", "1")
	db := s.Dial(&remote.Options{ReadOnly: true})
	wantErr(t, begin(t, db).Delete([]byte("k")), perkv.ErrReadOnly)
	wantErr(t, db.GC(t.Context()), perkv.ErrReadOnly)
	wantContents(t, db, "k=1")
}

func TestDial(t *testing.T) {
	t.Parallel()
	// This address accepts connections, and hangs up.
	l, err := net.Listen("tcp", "127.0.0.1:0")
	noErr(t, err)
	defer l.Close()
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			conn.Close()
		}
	}()
	s, mute := servertest.Start(t, server.Config{}), l.Addr().String()
	for says, c := range map[string]struct {
		addrs []string
		opts  remote.Options
	}{
		"no address":        {},
		"missing port":      {addrs: []string{"127.0.0.1"}},
		"below the minimum": {[]string{s.Addr}, remote.Options{MemoryLimit: 1}},
		"needs a CA":        {[]string{s.Addr}, remote.Options{CertFile: "cert.pem"}},
		mute:                {addrs: []string{mute}},
	} {
		if _, err := remote.Dial(t.Context(), c.addrs, &c.opts); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}

	ctx, cancel := context.WithCancel(t.Context())
	db, err := remote.Dial(ctx, []string{mute, s.Addr}, nil)
	noErr(t, err)
	cancel()
	put(t, db, "k", "the context bounded only the connecting")
	noErr(t, db.Close())
	_, err = remote.Dial(ctx, []string{s.Addr}, nil)
	wantErr(t, err, context.Canceled)
}

// inOwnProcess runs a test in a new process, and requires that it prints nothing.
// TiKV's client keeps its logger and some TLS settings per process.
func inOwnProcess(t *testing.T, test func()) {
	const mark = "PERKV_TEST_CHILD"
	if os.Getenv(mark) != "" {
		test()
		return
	}
	t.Parallel()
	self, err := os.Executable()
	noErr(t, err)
	child := exec.Command(self, "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), mark+"=1")
	out, err := child.CombinedOutput()
	if verdict, _, _ := strings.Cut(string(out), "coverage:"); err != nil || verdict != "PASS\n" {
		t.Fatalf("the process ended with %v, and printed:\n%s", err, out)
	}
}

// The restart makes the client probe the store's health, and gives it much to log.
func TestTLSThroughARestartPrintsNothing(t *testing.T) {
	inOwnProcess(t, func() {
		certs, strangers := servertest.NewCerts(t), servertest.NewCerts(t)
		s := servertest.Start(t, server.Config{TLS: certs.Server})
		db := s.Dial(&remote.Options{CAFile: certs.CAFile, CertFile: certs.CertFile, KeyFile: certs.KeyFile})
		put(t, db, "k", "1")
		for name, opts := range map[string]*remote.Options{
			"no TLS":              nil,
			"unknown server":      {CAFile: strangers.CAFile, CertFile: certs.CertFile, KeyFile: certs.KeyFile},
			"unknown certificate": {CAFile: certs.CAFile, CertFile: strangers.CertFile, KeyFile: strangers.KeyFile},
		} {
			if _, err := remote.Dial(t.Context(), []string{s.Addr}, opts); err == nil || !strings.Contains(err.Error(), "TLS") {
				t.Errorf("%s: got %v", name, err)
			}
		}
		tx := begin(t, db)
		s.Stop()
		read := make(chan error)
		go func() { read <- count(tx, "k") }()
		time.Sleep(300 * time.Millisecond)
		s.Restart()
		noErr(t, <-read)
		noErr(t, tx.Commit())
		wantContents(t, db, "k=2")
		_, err := db.Status(t.Context())
		noErr(t, err)
	})
}
