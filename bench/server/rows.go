//go:build linux

package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/perkv/perkv/bench/internal/meter"
)

// A client does the work of the rows in its system's best idiom.
type client interface {
	put(keys [][]byte, value func() []byte) error
	// Reads are linearizable, and give visit each value that they find.
	get(key []byte, visit func(value []byte)) error
	getMany(keys [][]byte, visit func(value []byte)) error
	scan(q query, visit func(value []byte)) error
	// transfer reads two accounts and writes both, atomically, and retries conflicts.
	transfer(from, to []byte, how commitStyle) error
	close() error
}

// A query is for the keys in [start, end).
type query struct {
	start, end        []byte
	reverse, keysOnly bool
}

// A commitStyle is one of perkv's. etcd has only the one.
type commitStyle int

const (
	quickest commitStyle = iota
	twoPhase
	pessimistic
)

// A row is one workload.
type row struct {
	name    string
	clients int
	newOp   func(client) meter.Op
}

var rows = []row{
	{"transfer, 64 clients", 64, transfers(nearby, quickest)},
	{"get, 64 clients", 64, gets},
	{"transfer, one client", 1, transfers(nearby, quickest)},
	{"get, one client", 1, gets},
	{"transfer among 10 keys, 64 clients", 64, transfers(hot, quickest)},
	{"scan 100 rows, 64 clients", 64, scans(scanRows, query{})},
	{"transfer across regions, async commit, 64 clients", 64, transfers(apart, quickest)},
	{"transfer across regions, two phases, 64 clients", 64, transfers(apart, twoPhase)},
	{"shapes: get an absent key, 64 clients", 64, absentGets},
	{"shapes: get 100 keys at once, 8 clients", 8, batchGets},
	{"shapes: scan 100 rows in reverse, 8 clients", 8, scans(scanRows, query{reverse: true})},
	{"shapes: scan 100 keys without values, 8 clients", 8, scans(scanRows, query{keysOnly: true})},
	{"shapes: scan 10,000 rows, one client", 1, scans(10_000, query{})},
	{"shapes: pessimistic transfer, 64 clients", 64, transfers(nearby, pessimistic)},
	{"shapes: put 100 keys at once, 8 clients", 8, puts(100, 16, valueSize)},
	{"shapes: put and get a key of 2 KiB, 8 clients", 8, puts(1, 2<<10, valueSize)},
	{"shapes: put and get a value of 1 MiB, one client", 1, puts(1, 16, 1<<20)},
}

const (
	valueSize = 100
	scanRows  = 100
	hotKeys   = 10
)

func key(i int) []byte { return fmt.Appendf(make([]byte, 0, 16), "account/%08d", i) }

// half is the number of accounts in each of perkv's two regions.
func half() int { return *keysFlag / 2 }

// newAccount returns a balance of zero, and filling that does not compress.
func newAccount() []byte {
	value := noise(valueSize)
	clear(value[:8])
	return value
}

func noise(size int) []byte {
	value := make([]byte, 0, size+8)
	for len(value) < size {
		value = binary.LittleEndian.AppendUint64(value, rand.Uint64())
	}
	return value[:size]
}

func balance(value []byte) int64 { return int64(binary.LittleEndian.Uint64(value)) }

// move changes the values of two accounts in place.
func move(from, to []byte) error {
	if len(from) != valueSize || len(to) != valueSize {
		return fmt.Errorf("read values of %d and %d bytes", len(from), len(to))
	}
	binary.LittleEndian.PutUint64(from, uint64(balance(from)-1))
	binary.LittleEndian.PutUint64(to, uint64(balance(to)+1))
	return nil
}

func twoOf(n int) (a, b int) {
	a = rand.N(n)
	return a, (a + 1 + rand.N(n-1)) % n
}

func hot() (a, b int)   { return twoOf(hotKeys) }
func apart() (a, b int) { return rand.N(half()), half() + rand.N(half()) }

func nearby() (a, b int) {
	a, b = twoOf(half())
	first := rand.N(2) * half()
	return first + a, first + b
}

func transfers(pick func() (a, b int), how commitStyle) func(client) meter.Op {
	return func(c client) meter.Op {
		return func() error {
			a, b := pick()
			return c.transfer(key(a), key(b), how)
		}
	}
}

// expect makes a read, and checks that it finds n values of a size.
func expect(n, size int, read func(visit func([]byte)) error) error {
	found, whole := 0, 0
	err := read(func(value []byte) {
		if found++; len(value) == size {
			whole++
		}
	})
	if err == nil && (found != n || whole != n) {
		err = fmt.Errorf("found %d values and %d of %d bytes, not %d", found, whole, size, n)
	}
	return err
}

func expectGet(c client, key []byte, n, size int) error {
	return expect(n, size, func(visit func([]byte)) error { return c.get(key, visit) })
}

func anyAccount() int { return rand.N(2 * half()) }

func gets(c client) meter.Op {
	return func() error { return expectGet(c, key(anyAccount()), 1, valueSize) }
}

func absentGets(c client) meter.Op {
	return func() error { return expectGet(c, append(key(anyAccount()), '?'), 0, 0) }
}

func batchGets(c client) meter.Op {
	keys := make([][]byte, 100)
	return func() error {
		stride := 2 * half() / len(keys)
		for i := range keys {
			keys[i] = key(i*stride + rand.N(stride))
		}
		return expect(len(keys), valueSize, func(visit func([]byte)) error { return c.getMany(keys, visit) })
	}
}

func scans(rows int, style query) func(client) meter.Op {
	return func(c client) meter.Op {
		q, n, size := style, min(rows, 2*half()), valueSize
		if q.keysOnly {
			size = 0
		}
		return func() error {
			first := rand.N(2*half() - n + 1)
			q.start, q.end = key(first), key(first+n)
			return expect(n, size, func(visit func([]byte)) error { return c.scan(q, visit) })
		}
	}
}

// puts writes new keys. It reads back a single one.
func puts(n, keySize, size int) func(client) meter.Op {
	return func(c client) meter.Op {
		keys, value := make([][]byte, n), noise(size)
		return func() error {
			for i := range keys {
				keys[i] = fmt.Appendf(nil, "new/%0*x", keySize, rand.Uint64())
			}
			if err := c.put(keys, func() []byte { return value }); err != nil || n > 1 {
				return err
			}
			return expectGet(c, keys[0], 1, size)
		}
	}
}

// sumOf scans n accounts, and checks that they are all there.
func sumOf(c client, first, n int) (sum int64, _ error) {
	err := expect(n, valueSize, func(visit func([]byte)) error {
		return c.scan(query{start: key(first), end: key(first + n)}, func(value []byte) {
			if visit(value); len(value) == valueSize {
				sum += balance(value)
			}
		})
	})
	return sum, err
}
