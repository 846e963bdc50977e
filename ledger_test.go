package perkv_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv"
)

// A clerk is one writer of a ledger. Each of its commits raises all its keys to
// the next number, and adds one to a total that all clerks share.
type clerk struct {
	mode
	keys    int
	managed bool // by Update
}

var clerks = [...]clerk{
	{modes[0], 3, true}, {modes[0], 3, false}, {modes[1], 3, true}, {modes[2], 3, false},
	{modes[3], 3, false}, {modes[4], 3, true}, {modes[0], 80, true}, {modes[2], 80, false},
}

func clerkKey(c, i int) []byte { return fmt.Appendf(nil, "clerk%d/%03d", c, i) }

// clerkValue grows with i, so that 3 keys have short and long values, and 80
// take two flushes.
func clerkValue(n, i int) string { return strconv.Itoa(n) + strings.Repeat(" ", min(i*300, 4000)) }

func readNumber(get getter, key []byte) (int, error) {
	value, err := readKey(get, string(key))
	if err != nil || value == absent {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(value))
}

// addOne returns the key's new number.
func addOne(tx *perkv.Txn, get getter, key string) (int, error) {
	n, err := readNumber(get, []byte(key))
	if err != nil {
		return 0, err
	}
	return n + 1, tx.Put([]byte(key), []byte(strconv.Itoa(n+1)))
}

// facts is what a database holds, or what it has told its callers.
type facts struct {
	created bool
	commits [len(clerks)]int
	total   int
	ts      perkv.Timestamp
}

// A ledger is a workload that remembers what it was told, which must stay true
// whatever happens to the disk.
type ledger struct {
	mu   sync.Mutex
	told facts
	// inDoubt marks the clerks whose last commit was undetermined.
	inDoubt [len(clerks)]bool
}

func (l *ledger) learn(f facts) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.told.created, l.told.total, l.told.ts = true, max(l.told.total, f.total), max(l.told.ts, f.ts)
	for c, n := range f.commits {
		l.told.commits[c] = max(l.told.commits[c], n)
	}
}

func (l *ledger) known() facts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.told
}

// run has each clerk commit n times, or until it gets an error, while others read.
func (l *ledger) run(t *testing.T, db *perkv.DB, n int) (failures []error) {
	t.Helper()
	l.learn(facts{})
	var working atomic.Int32
	working.Store(int32(len(clerks)))
	failures = make([]error, len(clerks)+len(auditors))
	together(t, len(failures), func(i int) error {
		err := &failures[i]
		if i >= len(clerks) {
			for ; working.Load() > 0 && *err == nil; time.Sleep(50 * time.Microsecond) {
				*err = l.audit(db, i-len(clerks))
			}
			return nil
		}
		defer working.Add(-1)
		for left := n / (1 + clerks[i].keys/40); left > 0 && *err == nil; left-- {
			*err = l.post(db, i)
		}
		l.inDoubt[i] = errors.Is(*err, perkv.ErrUndetermined)
		return nil
	})
	return failures
}

func (l *ledger) post(db *perkv.DB, c int) (err error) {
	var f facts
	var last *perkv.Txn
	write := func(tx *perkv.Txn) error {
		last = tx
		n, err := readNumber(tx.Get, clerkKey(c, 0))
		for i := 0; i < clerks[c].keys && err == nil; i++ {
			err = tx.Put(clerkKey(c, i), []byte(clerkValue(n+1, i)))
		}
		get := tx.GetForUpdate
		if c < 2 {
			get = tx.Get
		} else if err == nil {
			_, err = readNumber(tx.GetForShare, []byte("shared"))
		}
		if f.commits[c] = n + 1; err == nil {
			f.total, err = addOne(tx, get, "total")
		}
		return err
	}
	if clerks[c].managed {
		err = db.Update(context.Background(), write, clerks[c].options()...)
	} else {
		err = runOnce(db, write, clerks[c].options()...)
	}
	if err == nil {
		f.ts = last.CommitTS()
		l.learn(f)
	} else if !clerks[c].managed && isLoss(err) {
		return nil
	}
	return err
}

func isLoss(err error) bool {
	return errors.Is(err, perkv.ErrConflict) || errors.Is(err, perkv.ErrDeadlock)
}

// runOnce is Update by way of Begin.
func runOnce(db *perkv.DB, fn func(*perkv.Txn) error, opts ...perkv.TxnOption) error {
	tx, err := db.Begin(context.Background(), opts...)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // adds nothing to an earlier error
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// auditors are the ways to read without committing anything.
var auditors = [...]func(*perkv.DB, func(*perkv.Txn) error) error{
	func(db *perkv.DB, fn func(*perkv.Txn) error) error { return db.View(context.Background(), fn) },
	func(db *perkv.DB, fn func(*perkv.Txn) error) error { return db.Update(context.Background(), fn) },
	func(db *perkv.DB, fn func(*perkv.Txn) error) error { return runOnce(db, fn) },
}

func (l *ledger) audit(db *perkv.DB, auditor int) error {
	var f facts
	err := auditors[auditor](db, func(tx *perkv.Txn) (err error) {
		if f, err = readFacts(tx); err == nil {
			err = errOwn
		}
		return err
	})
	if !errors.Is(err, errOwn) {
		return err
	}
	l.learn(f)
	return nil
}

var errTorn = errors.New("torn transaction")

func readFacts(tx *perkv.Txn) (f facts, err error) {
	f.created, f.ts = true, tx.StartTS()
	sum := 0
	for c := range clerks {
		if f.commits[c], err = readNumber(tx.Get, clerkKey(c, 0)); err != nil {
			return f, err
		}
		sum += f.commits[c]
	}
	if f.total, err = readNumber(tx.Get, []byte("total")); err == nil && f.total != sum {
		err = fmt.Errorf("%w: the total is %d after commits %v", errTorn, f.total, f.commits)
	}
	return f, err
}

func checkWhole(tx *perkv.Txn, c, commits int) error {
	i := 0
	for p, err := range tx.Scan(prefix(fmt.Sprintf("clerk%d/", c))) {
		if err != nil {
			return err
		}
		if string(p.Value) != clerkValue(commits, i) {
			return fmt.Errorf("%w: %s is %.10q after %d commits", errTorn, p.Key, p.Value, commits)
		}
		i++
	}
	if i != clerks[c].keys*min(commits, 1) {
		return fmt.Errorf("%w: clerk %d has %d keys after %d commits", errTorn, c, i, commits)
	}
	return nil
}

// checkLedger opens what a disaster left, and returns what it holds. That must
// be whole, unlocked, and no less than what callers were told.
func checkLedger(t *testing.T, fs vfs.FS, readOnly bool, told facts) (found facts) {
	t.Helper()
	db, err := openFS(fs, readOnly, -24*time.Hour)
	noErr(t, err)
	defer func() { noErr(t, db.Close()) }()
	tx := beginTxn(t, db)
	found, err = readFacts(tx)
	noErr(t, err)
	if found.total < told.total || found.ts <= told.ts {
		t.Fatalf("found %+v, but callers were told %+v", found, told)
	}
	for c, n := range found.commits {
		if noErr(t, checkWhole(tx, c, n)); n < told.commits[c] {
			t.Fatalf("found %+v, but callers were told %+v", found, told)
		}
	}
	if readOnly {
		return found
	}
	for c := range clerks {
		for i := range clerks[c].keys {
			records, err := db.Inspect(t.Context(), clerkKey(c, i))
			noErr(t, err)
			wantEqual(t, len(records.Locks), 0)
		}
	}
	noErr(t, finish(tx, "total="+strconv.Itoa(found.total)))
	return found
}
