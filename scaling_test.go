package perkv_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"testing"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
)

// A job does work in proportion to its keys, each of which starts with a value.
type job struct {
	name string
	// maxKeys, if set, leaves out the sizes that would take long.
	maxKeys int
	run     func(ctx context.Context, db *perkv.DB, keys [][]byte) error
}

// BenchmarkScaling shows, for each feature, whether the cost of a key grows with their number.
func BenchmarkScaling(b *testing.B) {
	for _, j := range jobs {
		for _, way := range []string{"library", "remote"} {
			for n := 1000; n <= 100_000 && (j.maxKeys == 0 || n <= j.maxKeys || way == "library"); n *= 10 {
				b.Run(fmt.Sprintf("%s/%s/%d", j.name, way, n), func(b *testing.B) { j.measure(b, way, n) })
			}
		}
	}
}

func (j job) measure(b *testing.B, way string, n int) {
	keys := make([][]byte, n)
	for i := range keys {
		keys[i] = fmt.Appendf(nil, "tenant/0042/table/orders/row/%08d", i*7919%n)
	}
	var db *perkv.DB
	if way == "remote" {
		db = servertest.Start(b, server.Config{}).Dial(nil)
	} else {
		db = openDir(b, b.TempDir(), nil)
	}
	b.ResetTimer()
	for range b.N {
		b.StopTimer()
		noErr(b, db.Update(b.Context(), func(tx *perkv.Txn) error { return forEach(tx, keys, putRow) }))
		b.StartTimer()
		noErr(b, j.run(b.Context(), db, keys))
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/key")
}

var rowValue = bytes.Repeat([]byte("v"), 100)

type keyStep func(tx *perkv.Txn, key []byte) error

func putRow(tx *perkv.Txn, key []byte) error { return tx.Put(key, rowValue) }
func getRow(tx *perkv.Txn, key []byte) error { return errOf(tx.Get(key)) }

func forEach(tx *perkv.Txn, keys [][]byte, steps ...keyStep) error {
	for _, key := range keys {
		for _, step := range steps {
			if err := step(tx, key); err != nil {
				return err
			}
		}
	}
	return nil
}

// inUpdate ends with a write, so that what fn has read must be validated.
func inUpdate(fn func(*perkv.Txn, [][]byte) error, opts ...perkv.TxnOption) func(context.Context, *perkv.DB, [][]byte) error {
	return func(ctx context.Context, db *perkv.DB, keys [][]byte) error {
		return db.Update(ctx, func(tx *perkv.Txn) error { return errors.Join(fn(tx, keys), putRow(tx, []byte("done"))) }, opts...)
	}
}

func stepping(steps ...keyStep) func(*perkv.Txn, [][]byte) error {
	return func(tx *perkv.Txn, keys [][]byte) error { return forEach(tx, keys, steps...) }
}

func wantCount[T any](seq iter.Seq2[T, error], want int) error {
	got := 0
	for _, err := range seq {
		if got++; err != nil {
			return err
		}
	}
	if got != want {
		return fmt.Errorf("got %d, want %d", got, want)
	}
	return nil
}

var allRows = perkv.Prefix([]byte("tenant/"))

func scanAll(reverse, keysOnly bool) func(*perkv.Txn, [][]byte) error {
	r := allRows
	r.Reverse, r.KeysOnly = reverse, keysOnly
	return func(tx *perkv.Txn, keys [][]byte) error { return wantCount(tx.Scan(r), len(keys)) }
}

func seekRow(tx *perkv.Txn, key []byte) error {
	for _, err := range tx.Scan(perkv.Range{Start: key}) {
		return err
	}
	return perkv.ErrNotFound
}

var jobs = []job{
	{name: "put", run: inUpdate(stepping(putRow))},
	{name: "put-pessimistic", maxKeys: 10_000, run: inUpdate(stepping(putRow), perkv.Pessimistic())},
	{name: "insert", maxKeys: 10_000, run: func(ctx context.Context, db *perkv.DB, keys [][]byte) error {
		return db.Update(ctx, func(tx *perkv.Txn) error {
			return forEach(tx, keys, func(tx *perkv.Txn, key []byte) error {
				return tx.Insert(fmt.Appendf(nil, "new/%d/%s", tx.StartTS(), key), rowValue)
			})
		})
	}},
	{name: "get", maxKeys: 10_000, run: inUpdate(stepping(getRow))},
	{name: "get-absent", maxKeys: 10_000, run: inUpdate(stepping(func(tx *perkv.Txn, key []byte) error {
		if err := getRow(tx, fmt.Appendf(nil, "%s/none", key)); !errors.Is(err, perkv.ErrNotFound) {
			return fmt.Errorf("an absent key gave %w", err)
		}
		return nil
	}))},
	{name: "get-for-update", maxKeys: 10_000, run: inUpdate(stepping(func(tx *perkv.Txn, key []byte) error { return errOf(tx.GetForUpdate(key)) }))},
	{name: "get-for-share", maxKeys: 10_000, run: inUpdate(stepping(func(tx *perkv.Txn, key []byte) error { return errOf(tx.GetForShare(key)) }))},
	{name: "get-and-put", maxKeys: 10_000, run: inUpdate(stepping(getRow, putRow))},
	{name: "batch-get", run: inUpdate(func(tx *perkv.Txn, keys [][]byte) error { return errOf(tx.BatchGet(keys)) })},
	{name: "scan", run: inUpdate(scanAll(false, false))},
	{name: "scan-reverse", run: inUpdate(scanAll(true, false))},
	{name: "scan-keys", run: inUpdate(scanAll(false, true))},
	{name: "seek", maxKeys: 10_000, run: inUpdate(stepping(seekRow))},
	{name: "put-and-seek", maxKeys: 10_000, run: inUpdate(stepping(putRow, seekRow))},
	{name: "scan-and-put", run: inUpdate(func(tx *perkv.Txn, _ [][]byte) error {
		for pair, err := range tx.Scan(allRows) {
			if err = errors.Join(err, putRow(tx, pair.Key)); err != nil {
				return err
			}
		}
		return nil
	})},
	{name: "delete-first", maxKeys: 10_000, run: inUpdate(stepping(func(tx *perkv.Txn, _ []byte) error {
		for pair, err := range tx.Scan(allRows) {
			return errors.Join(err, tx.Delete(pair.Key))
		}
		return perkv.ErrNotFound
	}))},
	{name: "delete-range", run: inUpdate(func(tx *perkv.Txn, _ [][]byte) error { return tx.DeleteRange(allRows) })},
	{name: "overwrite-and-scan-old", run: func(ctx context.Context, db *perkv.DB, keys [][]byte) error {
		return db.View(ctx, func(old *perkv.Txn) error {
			return errors.Join(getRow(old, keys[0]), inUpdate(stepping(putRow))(ctx, db, keys), scanAll(false, false)(old, keys))
		})
	}},
	{name: "backup", run: func(ctx context.Context, db *perkv.DB, _ [][]byte) error {
		return errOf(db.Backup(ctx, io.Discard, nil))
	}},
}
