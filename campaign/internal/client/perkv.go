package client

import (
	"context"
	"errors"

	"github.com/perkv/perkv"
)

// A DB is a client with perkv's coordinator, embedded or remote.
type DB struct{ *perkv.DB }

// Run takes the API at its word: every error but one means that nothing was written.
func (db DB) Run(p *Plan) Result {
	ctx, cancel := p.context()
	defer cancel()
	var rows [][]Row
	err := db.transact(ctx, p, func(tx *perkv.Txn) (err error) {
		rows, err = p.execute(perkvTxn{tx, p.Shared})
		return err
	})
	return resultOf(rows, err, errors.Is(err, perkv.ErrUndetermined))
}

func (db DB) transact(ctx context.Context, p *Plan, fn func(*perkv.Txn) error) error {
	var opts []perkv.TxnOption
	if p.Snapshot {
		opts = append(opts, perkv.WithIsolation(perkv.SnapshotIsolation))
	}
	if p.Pessimistic {
		opts = append(opts, perkv.Pessimistic())
	}
	switch {
	case p.Managed && p.writes():
		return db.Update(ctx, fn, opts...)
	case p.Managed:
		return db.View(ctx, fn, opts...)
	}
	tx, err := db.Begin(ctx, opts...)
	if err != nil {
		return err
	}
	if err := fn(tx); err != nil {
		_ = tx.Rollback() // it was never asked to commit
		return err
	}
	return tx.Commit()
}

type perkvTxn struct {
	*perkv.Txn
	shared bool
}

func (tx perkvTxn) get(op *Op) ([]Row, error) {
	get := tx.Get
	if op.Lock && tx.shared && op.Verb == Get {
		get = tx.GetForShare
	} else if op.Lock {
		get = tx.GetForUpdate
	}
	value, err := get([]byte(op.Key))
	if errors.Is(err, perkv.ErrNotFound) {
		return nil, nil
	}
	return []Row{{op.Key, value}}, err
}

func (tx perkvTxn) batchGet(keys [][]byte) (map[string][]byte, error) { return tx.BatchGet(keys) }

func (tx perkvTxn) scan(op *Op) (rows []Row, _ error) {
	for pair, err := range tx.Scan(perkv.Range{Start: []byte(op.Key), End: []byte(op.End), Reverse: op.Reverse}) {
		if err != nil {
			return nil, err
		}
		rows = append(rows, Row{string(pair.Key), pair.Value})
	}
	return rows, nil
}

func (tx perkvTxn) put(op *Op, value []byte) error {
	if value == nil {
		return tx.Delete([]byte(op.Key))
	}
	return tx.Put([]byte(op.Key), value)
}
