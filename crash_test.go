package perkv_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/perkv/perkv"
)

// A cut is what a power cut would have left, and what callers knew by then.
type cut struct {
	name string
	disk *vfs.MemFS
	told facts
}

// A cutter watches a disk, and keeps an even sample of the cuts that could come
// before its operations. The run goes on, so one run yields many.
type cutter struct {
	disk   *vfs.MemFS
	ledger *ledger

	mu     sync.Mutex
	rng    *rand.Rand
	ops    int
	sample []cut
}

const cutsPerPhase = 6

func (c *cutter) before(op errorfs.Op) error {
	if op.Kind.ReadOrWrite() == errorfs.OpIsRead {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ops++
	name := fmt.Sprintf("before operation %d, on %s", c.ops, op.Path)
	if len(c.sample) < cutsPerPhase {
		c.sample = append(c.sample, c.cutLocked(name))
	} else if i := c.rng.IntN(c.ops); i < cutsPerPhase {
		c.sample[i] = c.cutLocked(name)
	}
	return nil
}

func (c *cutter) cutLocked(name string) cut {
	time.Sleep(time.Millisecond) // lets readers find what is written and not yet synced
	told, kept := c.ledger.known(), c.rng.IntN(2)*c.rng.IntN(101)
	disk := c.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: kept, RNG: c.rng})
	return cut{fmt.Sprintf("%s, keeping %d%% of unsynced data", name, kept), disk, told}
}

// endPhase returns the sample, and a cut at this moment.
func (c *cutter) endPhase() []cut {
	c.mu.Lock()
	defer c.mu.Unlock()
	cuts := append(c.sample, c.cutLocked("at the end"))
	c.sample, c.ops = nil, 0
	return cuts
}

// Each life opens what a cut left of the last one, so the cuts fall in creation,
// recovery, commits and Close.
func TestPowerCuts(t *testing.T) {
	rng := rand.New(rand.NewPCG(*seed, 0))
	var from cut
	for life := range rounds(8) {
		if life%3 == 0 {
			from = cut{disk: vfs.NewCrashableMem()}
		}
		l := &ledger{told: from.told}
		c := &cutter{disk: from.disk, ledger: l, rng: rand.New(rand.NewPCG(rng.Uint64(), 0))}
		db, err := openFS(intercept(from.disk, c.before), false, -time.Duration(life%3)*time.Hour)
		noErr(t, err)
		opening := c.endPhase()
		failures := l.run(t, db, 12)
		working := c.endPhase()
		noErr(t, errors.Join(append(failures, db.Close())...))
		closing := c.endPhase()

		from = working[rng.IntN(len(working))]
		from.disk = from.disk.CrashClone(vfs.CrashCloneCfg{})
		for phase, cuts := range map[string][]cut{"opening": opening, "working": working, "closing": closing} {
			for _, cut := range cuts {
				if !t.Run(fmt.Sprintf("life %d %s %s", life, phase, cut.name), cut.check) {
					return
				}
			}
		}
	}
}

// check also requires that a reader, which repairs nothing, agrees with recovery.
func (c cut) check(t *testing.T) {
	if !c.told.created {
		if db, err := openFS(c.disk, true, 0); err != nil {
			wantErr(t, err, fs.ErrNotExist)
		} else {
			noErr(t, db.Close())
		}
		checkLedger(t, c.disk, false, c.told)
		return
	}
	read := checkLedger(t, c.disk, true, c.told)
	wantEqual(t, checkLedger(t, c.disk, false, c.told).commits, read.commits)
}

// Once its log is gone, a table is the only copy of its data.
func TestPowerCutAfterTablesAreWritten(t *testing.T) {
	disk := vfs.NewCrashableMem()
	db, err := openFS(disk, false, 0)
	noErr(t, err)
	defer db.Close()
	const n = 40
	for i := range n {
		commitPairs(t, db, fmt.Sprintf("k%02d=%065536d", i, i))
	}
	left := disk.CrashClone(vfs.CrashCloneCfg{})
	if len(filesOfKind(t, left, "parent/db", ".sst")) == 0 {
		t.Fatal("no table was written")
	}
	reopened, err := openFS(left, false, 0)
	noErr(t, err)
	defer reopened.Close()
	tx := beginTxn(t, reopened, perkv.WithIsolation(perkv.SnapshotIsolation))
	for i := range n {
		wantValue(t, tx.Get, fmt.Sprintf("k%02d", i), fmt.Sprintf("%065536d", i))
	}
}
