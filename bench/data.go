//go:build linux

package main

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"math/rand/v2"
	"sort"
	"sync"
)

// A dataset is numbered keys, which sort by number, and their values.
type dataset struct {
	prefix             string
	keys               int // before scaling
	minValue, maxValue int
	// fixed exempts the number of keys from -scale.
	fixed bool
}

func (d *dataset) count() int {
	if d.fixed {
		return d.keys
	}
	return scaled(d.keys)
}

func mix(i int) uint64 {
	h := uint64(i+1) * 0x9E3779B97F4A7C15
	return (h ^ h>>29) * 0xBF58476D1CE4E5B9 >> 16
}

// noise is where values come from. It does not compress.
var noise = func() []byte {
	b := make([]byte, 2*mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}()

const keyTails = "/profile/settings/notifications/email"

// key appends key i: the prefix, eight digits, and a tail of 0 to 27 bytes.
func (d *dataset) key(dst []byte, i int) []byte {
	var number [4]byte
	binary.BigEndian.PutUint32(number[:], uint32(i))
	return append(hex.AppendEncode(append(dst, d.prefix...), number[:]), keyTails[:mix(i)%28]...)
}

func (d *dataset) valueSize(i int) int { return d.minValue + int(mix(i)>>8)%(d.maxValue-d.minValue+1) }

// value returns a value for key i, which must not be changed. Its size does not
// depend on the version.
func (d *dataset) value(i, version int) []byte {
	size := d.valueSize(i)
	from := int(mix(i+version<<32)>>12) % (len(noise) - size)
	return noise[from : from+size : from+size]
}

// loadBatch is 1,000 keys, or as many as Badger takes in one transaction.
func (d *dataset) loadBatch() int { return min(1000, 8*mib/d.maxValue) }

// load writes, in transactions of loadBatch, the keys that order gives for 0, 1, 2
// and so on, until all are in or stop says so. It returns how many it wrote.
func (d *dataset) load(s store, version int, order func(int) int, stop func() bool) (n int, err error) {
	for n < d.count() && err == nil && !stop() {
		from, to := n, min(n+d.loadBatch(), d.count())
		err = s.update(func(t tx) error {
			keys := make([]byte, 0, (to-from)*(len(d.prefix)+43))
			for i := from; i < to; i++ {
				start := len(keys)
				keys = d.key(keys, order(i))
				if err := t.put(keys[start:], d.value(order(i), version)); err != nil {
					return err
				}
			}
			return nil
		})
		n = to
	}
	return n, err
}

func inOrder(i int) int { return i }
func never() bool       { return false }

// scattered is a permutation of the keys that puts neighbours far apart.
func (d *dataset) scattered(i int) int {
	const prime = 2654435761
	return i * prime % d.count()
}

func (d *dataset) fill(e *env) error {
	_, err := d.load(e, 0, inOrder, never)
	return err
}

// fillAndWarm also reads every key once.
func (d *dataset) fillAndWarm(e *env) error {
	err := d.fill(e)
	var key []byte
	for i := 0; i < d.count() && err == nil; i++ {
		key, err = d.get(e, key, d.scattered(i))
	}
	return err
}

// get reads key i, and checks that it has a value of the right size.
func (d *dataset) get(s store, buf []byte, i int) (key []byte, err error) {
	key = d.key(buf[:0], i)
	var seen sample
	if err = s.read(key, seen.take); err == nil && seen.size != d.valueSize(i) {
		err = fmt.Errorf("key %q has %d bytes, not %d", key, seen.size, d.valueSize(i))
	}
	return key, err
}

// A sample is what a reader takes from a value: enough to have touched it.
type sample struct {
	size int
	ends byte
}

func (s *sample) take(value []byte) { s.size, s.ends = len(value), value[0]^value[len(value)-1] }

// A distribution is a long list of key numbers, drawn ahead of time so that
// drawing is not measured.
type distribution struct {
	name  string
	picks func() []uint32
}

const pickCount = 1 << 22

func (d *dataset) distribution(name string, draw func() func(*rand.Rand) int) distribution {
	return distribution{name, sync.OnceValue(func() []uint32 {
		r, next := rand.New(rand.NewPCG(1, 2)), draw()
		picks := make([]uint32, pickCount)
		for i := range picks {
			picks[i] = uint32(next(r))
		}
		return picks
	})}
}

func (d *dataset) uniform() distribution {
	return d.distribution("uniform", func() func(*rand.Rand) int {
		return func(r *rand.Rand) int { return r.IntN(d.count()) }
	})
}

// zipfian has YCSB's exponent, 0.99, which math/rand cannot do. The hot keys are scattered.
func (d *dataset) zipfian() distribution {
	return d.distribution("zipfian", func() func(*rand.Rand) int {
		cumulative, sum := make([]float64, d.count()), 0.0
		for i := range cumulative {
			sum += math.Pow(float64(i+1), -0.99)
			cumulative[i] = sum
		}
		return func(r *rand.Rand) int { return d.scattered(sort.SearchFloat64s(cumulative, r.Float64()*sum)) }
	})
}

// A picker walks a distribution from a random place.
type picker struct {
	picks []uint32
	at    int
}

func (d distribution) picker() *picker { return &picker{d.picks(), rand.N(pickCount)} }

func (p *picker) next() int {
	p.at++
	return int(p.picks[p.at%pickCount])
}
