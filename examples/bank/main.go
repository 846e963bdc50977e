// Command bank moves money between accounts from many goroutines, while an
// auditor checks that the total never changes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/perkv/perkv"
)

const (
	prefix         = "bank/"
	accounts       = 100
	openingBalance = 1000
	tellers        = 16
)

func main() {
	dir := flag.String("dir", "", "keep the accounts in this directory (default: a temporary one)")
	duration := flag.Duration("duration", time.Second, "how long to run")
	flag.Parse()
	if err := run(context.Background(), *dir, *duration, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, duration time.Duration, out io.Writer) (err error) {
	if dir == "" {
		if dir, err = os.MkdirTemp("", "perkv-bank-"); err != nil {
			return err
		}
		defer os.RemoveAll(dir)
	}
	db, err := perkv.Open(dir, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if err := db.Update(ctx, openAccounts); err != nil {
		return err
	}

	var transfers, audits atomic.Int64
	var group errgroup.Group
	start := time.Now()
	repeat := func(count *atomic.Int64, step func() error) {
		group.Go(func() error {
			for more := true; more; more = time.Since(start) < duration {
				if err := step(); err != nil {
					return err
				}
				count.Add(1)
			}
			return nil
		})
	}
	for range tellers {
		repeat(&transfers, func() error {
			// Chosen outside the closure, which Update runs again after a conflict.
			from, to, amount := rand.N(accounts), rand.N(accounts), 1+rand.N(100)
			return db.Update(ctx, func(tx *perkv.Txn) error { return transfer(tx, from, to, amount) })
		})
	}
	repeat(&audits, func() error { return db.View(ctx, audit) })
	if err := group.Wait(); err != nil {
		return err
	}
	elapsed := time.Since(start)
	if err := db.View(ctx, audit); err != nil {
		return err
	}
	fmt.Fprintf(out, "%d durable transfers by %d tellers in %.1fs: %.0f a second\n",
		transfers.Load(), tellers, elapsed.Seconds(), float64(transfers.Load())/elapsed.Seconds())
	fmt.Fprintf(out, "%d audits meanwhile, and one after: the total was always %d\n", audits.Load(), accounts*openingBalance)
	return nil
}

func key(account int) []byte { return fmt.Appendf(nil, "%s%03d", prefix, account) }

// openAccounts keeps the balances of an earlier run.
func openAccounts(tx *perkv.Txn) error {
	for account := range accounts {
		_, err := tx.Get(key(account))
		if errors.Is(err, perkv.ErrNotFound) {
			err = tx.Put(key(account), []byte(strconv.Itoa(openingBalance)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// transfer needs no locks of its own: both changes commit, or neither does.
func transfer(tx *perkv.Txn, from, to, amount int) error {
	if err := add(tx, from, -amount); err != nil {
		return err
	}
	return add(tx, to, amount)
}

func add(tx *perkv.Txn, account, amount int) error {
	value, err := tx.Get(key(account))
	if err != nil {
		return err
	}
	balance, err := strconv.Atoi(string(value))
	if err != nil {
		return err
	}
	return tx.Put(key(account), []byte(strconv.Itoa(balance+amount)))
}

// audit reads one snapshot, so it never sees half a transfer, and holds none up.
func audit(tx *perkv.Txn) error {
	total := 0
	for pair, err := range tx.Scan(perkv.Prefix([]byte(prefix))) {
		if err != nil {
			return err
		}
		balance, err := strconv.Atoi(string(pair.Value))
		if err != nil {
			return err
		}
		total += balance
	}
	if want := accounts * openingBalance; total != want {
		return fmt.Errorf("the accounts hold %d, not %d", total, want)
	}
	return nil
}
