package main

import (
	"context"
	"errors"

	"github.com/perkv/perkv"
)

// A database is where the commands find their data. It is the value of --dir.
type database struct{ dir string }

func (d *database) String() string { return d.dir }
func (d *database) Type() string   { return "DIR" }

func (d *database) Set(dir string) error {
	if d.dir = dir; dir == "" {
		return errors.New("want a directory")
	}
	return nil
}

func (d *database) open(opts *perkv.Options) (*perkv.DB, error) {
	db, err := perkv.Open(d.dir, opts)
	if err != nil {
		return nil, openError{err}
	}
	return db, nil
}

// read runs fn on a database that must exist, and that it cannot change.
func (d *database) read(fn func(*perkv.DB) error) error {
	db, err := d.open(&perkv.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	return errors.Join(fn(db), db.Close())
}

func (d *database) view(ctx context.Context, asOf perkv.TxnOption, fn func(*perkv.Txn) error) error {
	return d.read(func(db *perkv.DB) error { return db.View(ctx, fn, asOf) })
}

func (d *database) update(ctx context.Context, fn func(*perkv.Txn) error) error {
	db, err := d.open(nil)
	if err != nil {
		return err
	}
	return errors.Join(db.Update(ctx, fn), db.Close())
}

func (d *database) checkExists() error { return d.read(func(*perkv.DB) error { return nil }) }
