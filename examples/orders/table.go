package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/tablekey"
)

const (
	ordersTable = 1
	byInvoice   = 1 // unique
	byCustomer  = 2 // by customer, and then by amount
)

type order struct {
	ID       int64 `json:"-"` // it is in the key
	Invoice  string
	Customer string
	Cents    int64
}

func (o order) entries() []perkv.Pair {
	entries := make([]perkv.Pair, 2)
	entries[0].Key, entries[0].Value = tablekey.UniqueIndex(ordersTable, byInvoice, o.ID, tablekey.String(o.Invoice))
	entries[1].Key, entries[1].Value = tablekey.Index(ordersTable, byCustomer, o.ID, tablekey.String(o.Customer), tablekey.Int(o.Cents))
	return entries
}

func load(tx *perkv.Txn, id int64) (order, error) {
	value, err := tx.Get(tablekey.Row(ordersTable, id))
	if err != nil {
		return order{}, fmt.Errorf("order %d: %w", id, err)
	}
	o := order{ID: id}
	err = json.Unmarshal(value, &o)
	return o, err
}

// save adds or replaces an order. If another has its invoice, the transaction
// fails with perkv.ErrKeyExists.
func save(tx *perkv.Txn, o order) error {
	if err := remove(tx, o.ID); err != nil && !errors.Is(err, perkv.ErrNotFound) {
		return err
	}
	for _, entry := range o.entries() {
		if err := tx.Insert(entry.Key, entry.Value); err != nil {
			return err
		}
	}
	value, err := json.Marshal(o)
	if err != nil {
		return err
	}
	return tx.Put(tablekey.Row(ordersTable, o.ID), value)
}

func remove(tx *perkv.Txn, id int64) error {
	o, err := load(tx, id)
	if err != nil {
		return err
	}
	for _, entry := range o.entries() {
		if err := tx.Delete(entry.Key); err != nil {
			return err
		}
	}
	return tx.Delete(tablekey.Row(ordersTable, id))
}

// find returns the orders whose index entries start with columns, in the index's order.
func find(tx *perkv.Txn, index int64, columns ...tablekey.Datum) (orders []order, err error) {
	for entry, err := range tx.Scan(perkv.Prefix(tablekey.IndexPrefix(ordersTable, index, columns...))) {
		if err != nil {
			return nil, err
		}
		id, err := tablekey.IndexedRow(entry.Key, entry.Value)
		if err != nil {
			return nil, err
		}
		o, err := load(tx, id)
		if err != nil {
			return nil, err
		}
		orders = append(orders, o)
	}
	return orders, nil
}

// audit checks that each index has an entry for each row, and no others.
func audit(tx *perkv.Txn) error {
	rows := 0
	for row, err := range tx.Scan(perkv.Prefix(tablekey.RowPrefix(ordersTable))) {
		if err == nil {
			err = auditRow(tx, row)
		}
		if err != nil {
			return err
		}
		rows++
	}
	for _, index := range []int64{byInvoice, byCustomer} {
		orders, err := find(tx, index)
		if err != nil {
			return fmt.Errorf("index %d: %w", index, err)
		}
		if len(orders) != rows {
			return fmt.Errorf("index %d has %d entries for %d rows", index, len(orders), rows)
		}
	}
	return nil
}

func auditRow(tx *perkv.Txn, row perkv.Pair) error {
	key, err := tablekey.Decode(row.Key)
	if err != nil {
		return err
	}
	o, err := load(tx, key.ID)
	if err != nil {
		return err
	}
	for _, entry := range o.entries() {
		value, err := tx.Get(entry.Key)
		if err != nil && !errors.Is(err, perkv.ErrNotFound) {
			return err
		}
		if !bytes.Equal(value, entry.Value) {
			return fmt.Errorf("order %d is missing from an index", o.ID)
		}
	}
	return nil
}
