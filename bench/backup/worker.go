//go:build linux

package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"

	"github.com/dgraph-io/badger/v4"

	"github.com/perkv/perkv"
)

func work(job string, paths []string) error {
	if job == "fill-perkv" {
		return fillPerkv(paths[0])
	}
	// A restore needs to be durable only when it ends, as perkv's is, so it does
	// without SyncWrites. Close flushes and syncs.
	db, err := badger.Open(badger.DefaultOptions(paths[0]).WithLogger(nil))
	if err != nil {
		return err
	}
	switch job {
	case "fill-badger":
		err = fillBadger(db)
	case "backup-badger":
		err = backUpBadger(db, paths[1])
	case "restore-badger":
		err = restoreBadger(db, paths[1])
	case "count-badger":
		err = countBadger(db)
	default:
		err = fmt.Errorf("unknown job %s", job)
	}
	return errors.Join(err, db.Close())
}

const batch = 1000

// makers return a value of a given size.
var makers = map[string]func(r *rand.Rand, size int) []byte{
	"noise": func(r *rand.Rand, size int) []byte {
		value := make([]byte, 0, size+8)
		for len(value) < size {
			value = binary.LittleEndian.AppendUint64(value, r.Uint64())
		}
		return value[:size]
	},
	"text": func(r *rand.Rand, size int) (value []byte) {
		fields := [...]string{"id", "owner", "created", "balance", "quantity", "warehouse", "discount", "updated"}
		for i := 0; len(value) < size; i++ {
			value = fmt.Appendf(value, `"%s":%d,`, fields[i%len(fields)], r.Int64N(1<<(4+r.IntN(32))))
		}
		return value[:size]
	},
}

// eachPair gives put a batch of the data: keys of 13 to 40 bytes, in order, with
// values of 16 to 400.
func eachPair(from int, put func(key, value []byte) error) (err error) {
	const tails = "/profile/settings/notifications/email"
	r := rand.New(rand.NewPCG(uint64(from), 0))
	for i := from; i < min(from+batch, *keysFlag) && err == nil; i++ {
		err = put(fmt.Appendf(nil, "user/%08x%s", i, tails[:r.IntN(28)]), makers[*valuesFlag](r, 16+r.IntN(385)))
	}
	return err
}

func fillPerkv(dir string) error {
	ctx := context.Background()
	db, err := perkv.Open(dir, nil)
	if err != nil {
		return err
	}
	for from := 0; from < *keysFlag && err == nil; from += batch {
		err = db.Update(ctx, func(tx *perkv.Txn) error { return eachPair(from, tx.Put) })
	}
	return errors.Join(err, db.Close())
}

func fillBadger(db *badger.DB) (err error) {
	for from := 0; from < *keysFlag && err == nil; from += batch {
		err = db.Update(func(tx *badger.Txn) error { return eachPair(from, tx.Set) })
	}
	return err
}

func backUpBadger(db *badger.DB, path string) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(f, 1<<20)
	_, err = db.Backup(w, 0)
	return errors.Join(err, w.Flush(), f.Sync(), f.Close())
}

func restoreBadger(db *badger.DB, path string) error {
	const pendingWrites = 256 // as in Badger's own restore command
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(db.Load(f, pendingWrites), db.Sync(), f.Close())
}

func countBadger(db *badger.DB) error {
	return db.View(func(tx *badger.Txn) error {
		keys, it := 0, tx.NewIterator(badger.IteratorOptions{})
		defer it.Close()
		for it.Rewind(); it.Valid(); it.Next() {
			keys++
		}
		fmt.Println("Found", keys, "keys.")
		return nil
	})
}
