package metrics

import (
	"bytes"
	"cmp"
	"slices"
	"sync"
	"time"
)

// A ContendedKey is a key that transactions have got in each other's way on.
type ContendedKey struct {
	Key              []byte
	Conflicts, Waits int64
}

const (
	// trackedKeys bounds a window's memory.
	trackedKeys  = 128
	reportedKeys = 10
	window       = 30 * time.Second
)

// Contention finds the most contended keys of the current window of time and the
// one before, by Misra and Gries's count. A key with more than one in
// trackedKeys of a window's events is sure to be found, and no count is too
// high. It is safe for concurrent use, and its zero value is ready.
type Contention struct {
	mu                sync.Mutex
	began             time.Time
	current, previous map[string]*tally
}

type tally struct{ conflicts, waits, credit int64 }

// Conflict counts a request that was refused because of key.
func (c *Contention) Conflict(key []byte) { c.add(key, tally{conflicts: 1, credit: 1}) }

// Wait counts a request that queued for key.
func (c *Contention) Wait(key []byte) { c.add(key, tally{waits: 1, credit: 1}) }

func (c *Contention) add(key []byte, event tally) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rotateLocked()
	switch t := c.current[string(key)]; {
	case t != nil:
		*t = tally{t.conflicts + event.conflicts, t.waits + event.waits, t.credit + 1}
	case len(c.current) < trackedKeys:
		c.current[string(key)] = new(event)
	default:
		// Each step spends a credit that an earlier event paid for.
		for key, t := range c.current {
			if t.credit--; t.credit == 0 {
				delete(c.current, key)
			}
		}
	}
}

func (c *Contention) rotateLocked() {
	switch age := time.Since(c.began); {
	case age >= 2*window:
		c.began, c.previous, c.current = time.Now(), nil, map[string]*tally{}
	case age >= window:
		c.began, c.previous, c.current = c.began.Add(window), c.current, map[string]*tally{}
	}
}

// Read returns the most contended keys, worst first.
func (c *Contention) Read() []ContendedKey {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rotateLocked()
	var keys []ContendedKey
	for _, counted := range []map[string]*tally{c.previous, c.current} {
		for key, t := range counted {
			keys = append(keys, ContendedKey{[]byte(key), t.conflicts, t.waits})
		}
	}
	return worst(keys)
}

// worst adds up the entries of each key, and returns those to report.
func worst(entries []ContendedKey) (keys []ContendedKey) {
	slices.SortFunc(entries, func(a, b ContendedKey) int { return bytes.Compare(a.Key, b.Key) })
	for _, e := range entries {
		if last := len(keys) - 1; last >= 0 && bytes.Equal(keys[last].Key, e.Key) {
			keys[last].Conflicts += e.Conflicts
			keys[last].Waits += e.Waits
		} else {
			keys = append(keys, e)
		}
	}
	slices.SortStableFunc(keys, func(a, b ContendedKey) int { return cmp.Compare(b.Conflicts+b.Waits, a.Conflicts+a.Waits) })
	return keys[:min(len(keys), reportedKeys)]
}
