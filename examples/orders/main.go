// Command orders keeps a table, a unique index and a non-unique index in TiDB's
// key layout. Each change to a row is one transaction with the changes to its
// index entries, so the three always agree.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/tablekey"
)

func main() {
	dir := flag.String("dir", "", "keep the orders in this directory (default: in memory)")
	flag.Parse()
	if err := run(context.Background(), *dir, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, out io.Writer) (err error) {
	db, err := perkv.Open(dir, &perkv.Options{InMemory: dir == ""})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	for _, o := range []order{
		{1, "A-100", "ann", 12000},
		{2, "A-101", "bob", 4500},
		{3, "A-102", "ann", -800},
		{2, "A-101", "ann", 4500}, // moves to another customer
		{4, "A-100", "bob", 999},  // repeats an invoice
	} {
		err := db.Update(ctx, func(tx *perkv.Txn) error { return save(tx, o) })
		if errors.Is(err, perkv.ErrKeyExists) {
			fmt.Fprintf(out, "order %d is refused: invoice %s is taken\n", o.ID, o.Invoice)
		} else if err != nil {
			return err
		}
	}
	return db.View(ctx, func(tx *perkv.Txn) error { return errors.Join(report(tx, out), audit(tx)) })
}

func report(tx *perkv.Txn, out io.Writer) error {
	orders, err := find(tx, byCustomer, tablekey.String("ann"))
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "ann's orders, by amount:")
	for _, o := range orders {
		fmt.Fprintf(out, "  %s %6d\n", o.Invoice, o.Cents)
	}
	fmt.Fprintln(out, "the keys, in order:")
	for pair, err := range tx.Scan(perkv.Range{KeysOnly: true}) {
		if err != nil {
			return err
		}
		if key, err := tablekey.Decode(pair.Key); err == nil {
			fmt.Fprintf(out, "  %v\n", key)
		}
	}
	return nil
}
