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
	// touch reads keys, only so that they have been read before.
	touch(keys [][]byte) error
	// get and scan are linearizable. scan gives visit each value in [start, end).
	get(key []byte) ([]byte, error)
	scan(start, end []byte, visit func(value []byte)) error
	// transfer reads two accounts and writes both, atomically, and retries conflicts.
	transfer(from, to []byte, twoPhase bool) error
	close() error
}

// A row is one workload.
type row struct {
	name    string
	clients int
	newOp   func(client) meter.Op
}

var rows = []row{
	{"transfer, 64 clients", 64, transfers(nearby, false)},
	{"get, 64 clients", 64, gets},
	{"transfer, one client", 1, transfers(nearby, false)},
	{"get, one client", 1, gets},
	{"transfer among 10 keys, 64 clients", 64, transfers(hot, false)},
	{"scan 100 rows, 64 clients", 64, scans},
	{"transfer across regions, async commit, 64 clients", 64, transfers(apart, false)},
	{"transfer across regions, two phases, 64 clients", 64, transfers(apart, true)},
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

func transfers(pick func() (a, b int), twoPhase bool) func(client) meter.Op {
	return func(c client) meter.Op {
		return func() error {
			a, b := pick()
			return c.transfer(key(a), key(b), twoPhase)
		}
	}
}

func gets(c client) meter.Op {
	return func() error {
		value, err := c.get(key(rand.N(2 * half())))
		if err == nil && len(value) != valueSize {
			err = fmt.Errorf("read a value of %d bytes", len(value))
		}
		return err
	}
}

func scans(c client) meter.Op {
	return func() error {
		_, err := sumOf(c, rand.N(2*half()-scanRows+1), scanRows)
		return err
	}
}

// sumOf scans n accounts, and checks that they are all there.
func sumOf(c client, first, n int) (sum int64, err error) {
	whole := 0
	err = c.scan(key(first), key(first+n), func(value []byte) {
		if len(value) == valueSize {
			whole, sum = whole+1, sum+balance(value)
		}
	})
	if err == nil && whole != n {
		err = fmt.Errorf("a scan of %d accounts found %d", n, whole)
	}
	return sum, err
}
