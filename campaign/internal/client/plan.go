// Package client runs transactions, given as data, through perkv's coordinator
// or TiKV's Go client, in this process or in one that can be killed.
package client

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/perkv/perkv/campaign/internal/history"
)

// A Client is safe for concurrent use.
type Client interface {
	Run(*Plan) Result
	Close() error
}

// A Kind is whose coordinator a client has.
type Kind uint8

// The kinds of client.
const (
	Perkv Kind = iota
	ClientGo
)

func (k Kind) String() string { return [...]string{"perkv", "client-go"}[k] }

// A Plan is one transaction.
type Plan struct {
	Style
	Ops     []Op
	Timeout time.Duration
}

// A Style is how a transaction is run.
type Style struct {
	Kind                  Kind
	Snapshot, Pessimistic bool
	// Managed, for perkv, uses Update or View. Shared makes the locks of its Gets shared.
	Managed, Shared bool
	// OnePhase and Async are client-go's options. Perkv chooses for itself.
	OnePhase, Async bool
	// Dawdle has client-go hold back the prewrite of a private key until its other locks have expired.
	Dawdle bool
}

func (s Style) String() string {
	type fields Style
	return fmt.Sprintf("%+v", fields(s))
}

// A Verb is what an operation does.
type Verb uint8

const (
	// Get reads Key.
	Get Verb = iota
	// BatchGet reads Keys.
	BatchGet
	// Scan reads from Key up to End.
	Scan
	// StopAt ends the transaction early if the operation before it found N rows.
	StopAt
	// Put writes Value without reading.
	Put
	// Delete removes Key without reading.
	Delete
	// Swap reads Key, and writes Value.
	Swap
	// Append reads Key, and adds Value to its end.
	Append
	// Add reads Key as a number, and adds N.
	Add
)

// An Op is a step of a plan.
type Op struct {
	Verb     Verb
	Key, End string
	Keys     []string
	Value    []byte
	N        int64
	// Lock is for an operation on one key.
	Lock, Reverse bool
	// Private says that no other transaction writes Key, so no newer commit can stop a late prewrite.
	Private bool
}

// A Row is a key that was found.
type Row struct {
	Key   string
	Value []byte
}

// A Result has, if its transaction committed, the rows of each operation that ran.
type Result struct {
	Outcome history.Outcome
	Rows    [][]Row
	Err     string
}

// Value returns what an operation on one key found, or nil.
func (r *Result) Value(op int) []byte {
	if len(r.Rows[op]) == 0 {
		return nil
	}
	return r.Rows[op][0].Value
}

// Number decodes a value of [Add], and anything else as zero.
func Number(value []byte) int64 {
	n, _ := binary.Varint(value)
	return n
}

// Encode is the inverse of [Number].
func Encode(n int64) []byte { return binary.AppendVarint(nil, n) }

func (op Op) writes() bool   { return op.Verb >= Put }
func (p *Plan) writes() bool { return slices.ContainsFunc(p.Ops, Op.writes) }

// Improvise picks one of the ways in which a client can run operations.
func Improvise(rng *rand.Rand, kind Kind, ops []Op) *Plan {
	oneIn := func(n int) bool { return rng.IntN(n) == 0 }
	p := &Plan{Style: Style{Kind: kind}, Ops: ops, Timeout: time.Second}
	if oneIn(4) {
		p.Timeout = 8 * time.Second // long enough to outlast a lock whose owner is gone
	}
	if kind == ClientGo {
		p.Snapshot, p.OnePhase, p.Async = true, oneIn(2), oneIn(2)
	} else {
		p.Snapshot, p.Managed, p.Shared = oneIn(4), oneIn(2), oneIn(2)
	}
	if p.Pessimistic = p.writes() && oneIn(4); p.Pessimistic {
		for i := range ops {
			op := &ops[i]
			op.Lock = op.writes() && (kind == ClientGo || oneIn(2)) || op.Verb == Get && oneIn(2)
		}
	}
	return p
}

// A transaction is what plans need of either coordinator.
type transaction interface {
	// get returns no row for an absent key.
	get(*Op) ([]Row, error)
	batchGet(keys [][]byte) (map[string][]byte, error)
	scan(*Op) ([]Row, error)
	// put deletes, given nil.
	put(op *Op, value []byte) error
}

func (p *Plan) context() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), p.Timeout)
}

func (p *Plan) execute(tx transaction) ([][]Row, error) {
	all := make([][]Row, 0, len(p.Ops))
	for i := range p.Ops {
		op := &p.Ops[i]
		if op.Verb == StopAt && len(all[i-1]) == int(op.N) {
			break
		}
		rows, err := op.execute(tx)
		if err != nil {
			return nil, err
		}
		all = append(all, rows)
	}
	return all, nil
}

func (op *Op) execute(tx transaction) ([]Row, error) {
	switch op.Verb {
	case StopAt:
		return nil, nil
	case BatchGet:
		return op.batchGet(tx)
	case Scan:
		return tx.scan(op)
	case Put, Delete:
		return nil, tx.put(op, op.Value)
	}
	rows, err := tx.get(op)
	if err != nil || op.Verb == Get {
		return rows, err
	}
	var old []byte
	if len(rows) > 0 {
		old = rows[0].Value
	}
	value := op.Value
	switch op.Verb {
	case Append:
		value = append(append(make([]byte, 0, len(old)+len(value)), old...), value...)
	case Add:
		value = Encode(Number(old) + op.N)
	}
	return rows, tx.put(op, value)
}

func (op *Op) batchGet(tx transaction) (rows []Row, _ error) {
	keys := make([][]byte, len(op.Keys))
	for i, key := range op.Keys {
		keys[i] = []byte(key)
	}
	found, err := tx.batchGet(keys)
	for key, value := range found {
		rows = append(rows, Row{key, value})
	}
	return rows, err
}

func resultOf(rows [][]Row, err error, unknown bool) Result {
	switch {
	case err == nil:
		return Result{Outcome: history.Committed, Rows: rows}
	case unknown:
		return Result{Outcome: history.Unknown, Err: err.Error()}
	}
	return Result{Outcome: history.Failed, Err: err.Error()}
}
