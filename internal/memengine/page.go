package memengine

import (
	"bytes"
	"cmp"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// A page is a key range in one block: the newest version of each key that has a
// value, and the last few writes besides, for scans that began just before them.
//
// Cells are laid down in key order, so a scan copies them in long runs. A write
// is appended after them, and takes its place only in slots. When the block is
// full, or mostly dead, the page is replaced by one or two that are packed anew.
type page struct {
	span span.Span
	id   blockID
	// used is the pool's clock at the last read.
	used atomic.Uint64

	// mu guards what follows against scans. Writers hold ranges.mu as well.
	mu    sync.Mutex
	block []byte // nil once the page has been evicted or replaced
	slots []slot // by key, and within a key newest first
	history
	newest tso.Timestamp
	// liveBytes and liveCells count what a scan of the latest versions returns.
	liveBytes, liveCells int
	// unread counts writes since the last scan.
	unread int
	// writes and scans count since the page was packed.
	writes, scans int
	touched       byte // keeps the compiler from dropping seek's reading ahead
}

// history says how much of the past a page has forgotten.
type history struct {
	// horizon is the lowest timestamp that the page can be read at.
	horizon tso.Timestamp
	// lastDelete is the newest Delete that it has dropped.
	lastDelete tso.Timestamp
}

func (h *history) add(o history) {
	h.horizon, h.lastDelete = max(h.horizon, o.horizon), max(h.lastDelete, o.lastDelete)
}

// A slot locates a cell, and says enough of it that a scan of the latest
// versions reads only the cells that it returns.
type slot struct {
	offset, size uint16
	// superseded says that the slot before is a newer version of the same key.
	superseded, deleted bool
}

func (s slot) live() bool { return !s.superseded && !s.deleted }

func (p *page) cell(s slot) cell { return p.block[s.offset : int(s.offset)+int(s.size)] }

// markUsed writes only when it must, so that cores can share a hot page's cache line.
func (p *page) markUsed(memory *pool) {
	if now := memory.clock.Load(); p.used.Load() != now {
		p.used.Store(now)
	}
}

// seek returns the first slot whose key is not below key. A plain binary search
// would wait for one cache miss after another, so it goes in two rounds, and
// reads ahead to all the cells that each may compare.
func (p *page) seek(key []byte) int {
	stride := len(p.slots)/seekFanOut + 1
	from := p.seekEvery(stride, 0, len(p.slots), key)
	return p.seekEvery(1, from, min(from+stride-1, len(p.slots)), key)
}

const seekFanOut = 12

// seekEvery passes over whole strides of the slots in [from, to) whose keys are below key.
func (p *page) seekEvery(stride, from, to int, key []byte) int {
	strides := (to - from) / stride
	last := func(n int) slot { return p.slots[from+(n+1)*stride-1] }
	if strides <= 2*seekFanOut {
		for n := range strides {
			p.touched += p.block[int(last(n).offset)+cellForm]
		}
	}
	return from + stride*sort.Search(strides, func(n int) bool { return bytes.Compare(p.cell(last(n)).key(), key) >= 0 })
}

func (p *page) keyAt(i int, key []byte) bool {
	return i < len(p.slots) && bytes.Equal(p.cell(p.slots[i]).key(), key)
}

func (p *page) count(s slot, sign int) {
	if s.live() {
		p.liveBytes += sign * int(s.size)
		p.liveCells += sign
	}
}

// insert puts c, which must fit, at slot i.
func (p *page) insert(i int, c cell, superseded bool) {
	s := slot{uint16(len(p.block)), uint16(len(c)), superseded, c.deleted()}
	p.block, p.slots = append(p.block, c...), slices.Insert(p.slots, i, s)
	p.count(s, +1)
	p.newest = max(p.newest, c.commitTS())
}

// place returns where a new cell goes. It reports false if the cell is older
// than what the page holds, or may have dropped, of its key.
func (p *page) place(c cell) (i int, replaces, ok bool) {
	i = p.seek(c.key())
	if p.keyAt(i, c.key()) {
		return i, true, c.commitTS() > p.cell(p.slots[i]).commitTS()
	}
	return i, false, c.commitTS() >= p.lastDelete
}

// write adds a key's newest cell, which must fit, where place said.
func (p *page) write(i int, replaces bool, c cell) {
	if replaces {
		p.count(p.slots[i], -1)
		p.slots[i].superseded = true
	}
	p.insert(i, c, false)
	p.unread++
	p.writes++
}

// scattered reports whether writes have broken up the page's runs so much, and
// it is scanned so often, that packing it again pays.
func (p *page) scattered() bool { return p.writes > keptWrites && p.scans > p.writes }

// cells appends the page's cells, in order.
func (p *page) cells(dst []cell) []cell {
	for _, s := range p.slots {
		dst = append(dst, p.cell(s))
	}
	return dst
}

// read copies out the cells that a query sees in a span of the page, up to its
// limit, and appends them in its direction. more reports that it stopped early.
func (p *page) read(q *codec.Query, in span.Span, limit int, scratch *readScratch) (more bool) {
	from, to := 0, len(p.slots)
	if bytes.Compare(in.Start, p.span.Start) > 0 {
		from = p.seek(in.Start)
	}
	if len(in.End) > 0 && p.span.EndsAfter(in.End) {
		to = p.seek(in.End)
	}
	i, step := from, 1
	if q.Reverse {
		i, step = to-1, -1
	}
	chosen, latest := scratch.slots[:0], q.TS >= p.newest
	for ; from <= i && i < to && len(chosen) < limit; i += step {
		s := p.slots[i]
		if latest && !s.superseded || !latest && p.decides(i, q.TS) {
			if !s.deleted || p.cell(s).commitTS() > q.DeletesAbove {
				chosen = append(chosen, s)
			}
		}
	}
	scratch.slots = chosen
	p.copyOut(q, scratch)
	return from <= i && i < to
}

// decides reports whether slot i is its key's newest at or below ts.
func (p *page) decides(i int, ts tso.Timestamp) bool {
	s := p.slots[i]
	return p.cell(s).commitTS() <= ts && (!s.superseded || p.cell(p.slots[i-1]).commitTS() > ts)
}

// readScratch is the working space of one scan.
type readScratch struct {
	slots []slot
	runs  [][]byte
	// data holds the cells of slots, in key order.
	data []byte
}

// copyOut fills scratch.data in one allocation, joining neighbours into one
// copy, and points the chosen slots into it.
func (p *page) copyOut(q *codec.Query, scratch *readScratch) {
	runs, size, end := scratch.runs[:0], 0, -1
	for n := range scratch.slots {
		s := &scratch.slots[n]
		if q.Reverse {
			s = &scratch.slots[len(scratch.slots)-1-n]
		}
		if q.KeysOnly {
			s.size = uint16(p.cell(*s).keyEnd())
		}
		if last := len(runs) - 1; int(s.offset) == end {
			runs[last] = runs[last][:len(runs[last])+int(s.size)]
		} else {
			runs = append(runs, p.cell(*s))
		}
		end = int(s.offset) + int(s.size)
		s.offset = uint16(size)
		size += int(s.size)
	}
	scratch.data = bytes.Join(runs, nil)
	clear(runs)
	scratch.runs = runs
}

// prune drops from cells, which are in order, what no read at or above ts can
// see, and returns what that costs in history.
func prune(cells []cell, ts tso.Timestamp) (kept []cell, lost history) {
	kept = cells[:0]
	var decided cell // the last key's newest cell at or below ts
	for _, c := range cells {
		switch {
		case c.commitTS() > ts:
			kept = append(kept, c)
		case decided != nil && bytes.Equal(decided.key(), c.key()):
			lost.add(history{horizon: decided.commitTS()})
		case c.deleted():
			decided = c
			lost.add(history{c.commitTS(), c.commitTS()})
		default:
			decided, kept = c, append(kept, c)
		}
	}
	return kept, lost
}

// keptWrites is how many of a page's latest overwrites and deletes survive a repack.
const keptWrites = 8

// recentPast returns the timestamp below which a repack forgets: late enough
// to leave at most keptWrites dead cells, of at most maxBytes.
func recentPast(cells []cell, maxBytes int) tso.Timestamp {
	type death struct {
		at   tso.Timestamp
		size int
	}
	var deaths []death
	for i, c := range cells {
		if i > 0 && bytes.Equal(cells[i-1].key(), c.key()) {
			deaths = append(deaths, death{cells[i-1].commitTS(), len(c)})
		} else if c.deleted() {
			deaths = append(deaths, death{c.commitTS(), len(c)})
		}
	}
	slices.SortFunc(deaths, func(a, b death) int { return cmp.Compare(b.at, a.at) })
	for i, d := range deaths {
		if maxBytes -= d.size; i == keptWrites || maxBytes < 0 {
			return d.at
		}
	}
	return 0
}
