// Package workload makes up transactions, records what they see, and checks it.
//
// Work goes in rounds. Lists and registers have new keys in each, so a round can
// be checked and forgotten, and memory does not grow with the length of a run.
package workload

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv/campaign/internal/client"
	"github.com/perkv/perkv/campaign/internal/history"
)

// A Session is one goroutine's use of a client.
type Session struct {
	Rand *rand.Rand
	Kind client.Kind
	Run  func(*client.Plan) client.Result
}

var epoch = time.Now()

func (s *Session) timed(p *client.Plan) (history.Call, client.Result) {
	began := time.Since(epoch)
	r := s.Run(p)
	return history.Call{Began: began, Ended: time.Since(epoch), Outcome: r.Outcome}, r
}

func (s *Session) improvise(ops ...client.Op) *client.Plan {
	return client.Improvise(s.Rand, s.Kind, ops)
}

// A Workload is one round of one kind of work.
type Workload interface {
	// Step runs a transaction, and returns an anomaly if that alone shows one. It is safe for concurrent use.
	Step(*Session) error
	// Key returns a key that is in use.
	Key(*rand.Rand) string
	// Finish checks the round, once all steps have returned and all faults are mended.
	Finish(*Books) error
}

// A Kind is a workload by name.
type Kind struct {
	Name string
	// Weight is its share of the transactions.
	Weight int
	Begin  func(*Books) (Workload, error)
}

// Kinds has every workload.
var Kinds = []Kind{
	{"list-append", 13, beginLists},
	{"register", 2, beginRegisters},
	{"bank", 2, beginBank},
	{"write-skew", 1, func(b *Books) (Workload, error) { return beginRoster(b, "skew/", false) }},
	{"phantom", 1, func(b *Books) (Workload, error) { return beginRoster(b, "phantom/", true) }},
}

// A keyring has a few slots, each with one key in use. Keys are soon replaced,
// which keeps the history of each short.
type keyring struct {
	prefix   string
	lifetime int32
	uses     []atomic.Int32
}

func newKeyring(prefix string, slots int, lifetime int32) *keyring {
	return &keyring{prefix, lifetime, make([]atomic.Int32, slots)}
}

func (k *keyring) slots() int32 { return int32(len(k.uses)) }

// current returns the number of a slot's key, after wearing it by so many uses.
// The slot's next key is higher by the number of slots.
func (k *keyring) current(slot int, wear int32) int32 {
	return k.uses[slot].Add(wear)/k.lifetime*k.slots() + int32(slot)
}

// name keeps a slot's keys next to each other, in order.
func (k *keyring) name(key int32) string {
	const digits = "0123456789abcdef"
	suffix := []byte{byte('a' + key%k.slots()), '/', 0, 0, 0, 0, 0}
	for i, n := len(suffix)-1, key/k.slots(); i > 1; i, n = i-1, n/16 {
		suffix[i] = digits[n%16]
	}
	return k.prefix + string(suffix)
}

func (k *keyring) Key(rng *rand.Rand) string { return k.name(k.current(rng.IntN(len(k.uses)), 0)) }

func (k *keyring) used() (keys []int32) {
	for slot := range k.uses {
		for key := int32(slot); key <= k.current(slot, 0); key += k.slots() {
			keys = append(keys, key)
		}
	}
	return keys
}

// scanOf reads the keys under a prefix that ends with a slash.
func scanOf(prefix string, reverse bool) client.Op {
	return client.Op{Verb: client.Scan, Key: prefix, End: strings.TrimSuffix(prefix, "/") + "0", Reverse: reverse}
}

// ballast is more than a transaction's buffer holds, so the writes before it are flushed as locks.
func ballast(rng *rand.Rand) (ops []client.Op) {
	hold := rng.IntN(2)
	for i := range client.Memory/64/ballastSize + 1 {
		value := make([]byte, 0, ballastSize)
		for len(value) < ballastSize {
			value = binary.BigEndian.AppendUint64(value, rng.Uint64())
		}
		ops = append(ops, client.Op{Verb: client.Put, Key: fmt.Sprintf("ballast/%d/%d", hold, i), Value: value})
	}
	return ops
}

const ballastSize = 8 << 10
