// Package tablekey lays tables and their indexes out in keys, as TiDB does.
//
//	row               t <table> _r <row ID>
//	clustered row     t <table> _r <datums of the primary key>
//	unique index      t <table> _i <index> <datums>            the value has the row ID
//	non-unique index  t <table> _i <index> <datums> <row ID>
//
// Keys sort as their parts do, so a table's rows are one range in order of ID,
// and an index is one range in order of its columns. To perkv they are ordinary
// keys. What a row's value holds is the caller's choice.
package tablekey

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrMalformed says that bytes are not in this layout.
var ErrMalformed = errors.New("not a table key")

const (
	tableTag = "t"
	rowTag   = "_r"
	indexTag = "_i"
	// minClustered is what a primary key is padded to, so that it is never the
	// length of a row ID.
	minClustered = intSize + 1
)

func prefix(table int64, tag string) []byte {
	return append(appendInt(append(make([]byte, 0, 48), tableTag...), table), tag...)
}

// Row returns the key of a row.
func Row(table, id int64) []byte { return appendInt(prefix(table, rowTag), id) }

// ClusteredRow returns the key of a row that is stored under the columns of its
// primary key, none of which may be NULL.
func ClusteredRow(table int64, primaryKey ...Datum) []byte {
	handle := appendDatums(nil, primaryKey)
	return slices.Concat(prefix(table, rowTag), handle, make([]byte, max(minClustered-len(handle), 0)))
}

// RowPrefix returns what the keys of a table's rows start with. In a clustered
// table, the first columns of the primary key narrow it.
func RowPrefix(table int64, columns ...Datum) []byte {
	return appendDatums(prefix(table, rowTag), columns)
}

// IndexPrefix returns what an index's keys start with, if they have the given
// first columns. With all the columns of a unique index, it is the entry's key.
func IndexPrefix(table, index int64, columns ...Datum) []byte {
	return appendDatums(appendInt(prefix(table, indexTag), index), columns)
}

// Index returns a row's entry in a non-unique index.
func Index(table, index, rowID int64, columns ...Datum) (key, value []byte) {
	return Int(rowID).append(IndexPrefix(table, index, columns...)), []byte("0")
}

// UniqueIndex returns a row's entry in a unique index. Rows with equal columns
// get the same key, so an Insert enforces the constraint. As in SQL, NULL equals
// nothing: with one, the entry is that of a non-unique index.
func UniqueIndex(table, index, rowID int64, columns ...Datum) (key, value []byte) {
	if slices.Contains(columns, Null()) {
		return Index(table, index, rowID, columns...)
	}
	return IndexPrefix(table, index, columns...), binary.BigEndian.AppendUint64(nil, uint64(rowID))
}

// IndexedRow returns the row ID in an entry made by [Index] or [UniqueIndex].
func IndexedRow(key, value []byte) (int64, error) {
	k, err := Decode(key)
	if err != nil {
		return 0, err
	}
	switch {
	case k.Kind != KindIndex:
	case len(value) == intSize:
		return int64(binary.BigEndian.Uint64(value)), nil
	case len(value) < intSize && len(k.Columns) > 0:
		if id, ok := k.Columns[len(k.Columns)-1].Value().(int64); ok {
			return id, nil
		}
	}
	return 0, fmt.Errorf("%w: the entry at %v has no row ID", ErrMalformed, k)
}

// A Kind says what a key is the key of.
type Kind uint8

// The kinds of key.
const (
	KindRow Kind = iota
	KindClusteredRow
	KindIndex
)

// A Key is the parts of a key.
type Key struct {
	Kind  Kind
	Table int64
	// ID is that of the row or the index. A clustered row has none.
	ID int64
	// Columns ends with the row ID in a non-unique index. Only the table's
	// definition says whether an index is one.
	Columns []Datum
}

// Decode takes a key apart. Its error wraps [ErrMalformed].
func Decode(key []byte) (k Key, err error) {
	rest, ok := bytes.CutPrefix(key, []byte(tableTag))
	if !ok || len(rest) < intSize+len(rowTag)+intSize {
		return Key{}, ErrMalformed
	}
	k.Table, rest = readInt(rest), rest[intSize:]
	switch tag, rest := string(rest[:len(rowTag)]), rest[len(rowTag):]; {
	case tag == indexTag:
		k.Kind, k.ID = KindIndex, readInt(rest)
		k.Columns, err = splitDatums(rest[intSize:])
	case tag != rowTag:
		err = ErrMalformed
	case len(rest) == intSize:
		k.Kind, k.ID = KindRow, readInt(rest)
	default:
		k.Kind = KindClusteredRow
		k.Columns, err = splitDatums(rest)
		for len(rest) == minClustered && len(k.Columns) > 0 && k.Columns[len(k.Columns)-1] == Null() {
			k.Columns = k.Columns[:len(k.Columns)-1] // padding
		}
	}
	if err != nil {
		return Key{}, err
	}
	return k, nil
}

// String shows the key on one line without control characters, such as
// `table 7 row 42` or `table 7 index 2 ("ann", 42)`.
func (k Key) String() string {
	columns := make([]string, len(k.Columns))
	for i, d := range k.Columns {
		columns[i] = d.String()
	}
	switch list := strings.Join(columns, ", "); k.Kind {
	case KindIndex:
		return fmt.Sprintf("table %d index %d (%s)", k.Table, k.ID, list)
	case KindClusteredRow:
		return fmt.Sprintf("table %d row (%s)", k.Table, list)
	}
	return fmt.Sprintf("table %d row %d", k.Table, k.ID)
}
