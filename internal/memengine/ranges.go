package memengine

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
)

// ranges is the pages, which never overlap, and their upkeep. Scans find them in
// a published copy of the tree, and take no lock but the page's.
type ranges struct {
	engine    *Engine
	published atomic.Pointer[pageTree]
	heat      heat
	scratch   sync.Pool

	mu    sync.Mutex
	tree  *pageTree
	loads []*load
	// retired pages have left the tree, and are about to be freed.
	retired []*page
	// evictedAt is the pool's clock when a page was last evicted for room.
	evictedAt  uint64
	installing bool
	closed     bool
	cell       cell
}

type pageTree = btree.BTreeG[pageRef]

type pageRef struct {
	start []byte
	page  *page
}

const (
	// evictionSamples is how many pages are looked at to find a cold one.
	evictionSamples = 5
	// maxUnread is how many writes a page follows without being scanned.
	maxUnread = 4096
)

func (r *ranges) init(e *Engine) {
	r.engine = e
	r.tree = btree.NewBTreeGOptions(func(a, b pageRef) bool { return bytes.Compare(a.start, b.start) < 0 },
		btree.Options{NoLocks: true, Degree: 16})
	r.heat.init(e.memory.capacity / 2)
	r.publish()
}

// A page is packed to fillSize, which leaves room for writes. No cell exceeds
// maxCell, so that a page that overflows can always be split.
func (r *ranges) fillSize() int { return r.engine.memory.blockSize / 8 * 7 }
func (r *ranges) maxCell() int  { return r.engine.memory.blockSize / 3 }

// loadedSize is fillSize for a page that no write has touched, rounded to the
// nearest cell. Large cells would otherwise leave much of a block empty.
func (r *ranges) loadedSize(c cell) int { return min(r.fillSize()+len(c)/2, r.engine.memory.blockSize) }

// maxMissed bounds the bytes of writes that one load keeps.
func (r *ranges) maxMissed() int {
	return (32 + r.engine.memory.capacity/16) * r.engine.memory.blockSize
}

// holding returns the page that holds key, or nil.
func holding(tree *pageTree, key []byte) (p *page) {
	tree.Descend(pageRef{start: key}, func(ref pageRef) bool {
		p = ref.page
		return false
	})
	if p != nil && p.span.EndsAfter(key) {
		return p
	}
	return nil
}

// first returns the first page, in a scan's direction, that overlaps a span.
func first(tree *pageTree, in span.Span, reverse bool) (p *page) {
	visit := func(ref pageRef) bool {
		p = ref.page
		return reverse && !in.EndsAfter(ref.start)
	}
	switch {
	case tree.Len() == 0:
	case reverse && len(in.End) == 0:
		tree.Reverse(visit)
	case reverse:
		tree.Descend(pageRef{start: in.End}, visit)
	default:
		if p = holding(tree, in.Start); p == nil {
			tree.Ascend(pageRef{start: in.Start}, visit)
		}
	}
	if p != nil && p.span.Overlaps(in) {
		return p
	}
	return nil
}

// publish frees the retired pages, and shows scans the tree as it is now.
func (r *ranges) publish() {
	if !r.installing {
		r.published.Store(r.tree.Copy())
	}
	for _, p := range r.retired {
		p.mu.Lock()
		r.engine.memory.put(p.id)
		p.block, p.slots = nil, nil
		p.mu.Unlock()
	}
	clear(r.retired)
	r.retired = r.retired[:0]
}

func (r *ranges) retire(p *page) {
	r.tree.Delete(pageRef{start: p.span.Start})
	r.retired = append(r.retired, p)
}

func (r *ranges) evict(p *page) {
	r.retire(p)
	r.publish()
}

func (r *ranges) coldPage() (cold *page) {
	for range min(evictionSamples, r.tree.Len()) {
		ref, _ := r.tree.GetAt(rand.N(r.tree.Len()))
		if cold == nil || ref.page.used.Load() < cold.used.Load() {
			cold = ref.page
		}
	}
	return cold
}

// tryEvictBefore frees a page that has not been scanned since a time. Its caller
// holds a shard, which whoever holds r.mu may be waiting for.
func (r *ranges) tryEvictBefore(time uint64) bool {
	if r.published.Load().Len() == 0 || !r.mu.TryLock() {
		return false
	}
	defer r.mu.Unlock()
	cold := r.coldPage()
	if cold == nil || cold.used.Load() >= time {
		return false
	}
	r.evict(cold)
	return true
}

// takeBlock returns a free block, or the colder of a page and a segment.
func (r *ranges) takeBlock() (blockID, bool) {
	e := r.engine
	if id, ok := e.memory.take(); ok || r.closed {
		return id, ok
	}
	cold, lastUse := r.coldPage(), uint64(math.MaxUint64)
	if cold != nil {
		lastUse = cold.used.Load()
	}
	if !e.shards[rand.N(shardCount)].shrinkBefore(lastUse) && cold != nil {
		r.evictedAt = e.memory.clock.Load()
		r.evict(cold)
	}
	return e.memory.take()
}

// replace puts cells, which are in order and cover a span, in place of the old
// pages there. What finds no block is left to the disk.
func (r *ranges) replace(in span.Span, cells []cell, past history, old ...*page) {
	used, unread := uint64(0), 0
	for _, p := range old {
		// Out of the tree, so that takeBlock cannot pick it, but not yet free.
		r.tree.Delete(pageRef{start: p.span.Start})
		p.mu.Lock()
		used, unread = max(used, p.used.Load()), max(unread, p.unread)
		p.mu.Unlock()
	}
	if len(old) == 0 {
		used = r.engine.memory.clock.Add(1)
	}
	for rest := in; !rest.Empty(); {
		fill := r.fillSize()
		if len(old) == 0 && len(cells) > 0 {
			fill = r.loadedSize(cells[0])
		}
		n, part := nextPart(cells, fill), rest
		if rest = span.None; n < len(cells) {
			boundary := bytes.Clone(cells[n].key())
			part.End, rest = boundary, span.Span{Start: boundary, End: in.End}
		}
		if p := r.pack(part, cells[:n]); p != nil {
			p.history, p.unread = past, unread
			p.used.Store(used)
			r.tree.Set(pageRef{part.Start, p})
		}
		cells = cells[n:]
	}
	r.retired = append(r.retired, old...)
	r.publish()
}

func totalSize(cells []cell) (size int) {
	for _, c := range cells {
		size += len(c)
	}
	return size
}

// nextPart returns how many cells go in the next page: an even share, and never
// some but not all of one key's.
func nextPart(cells []cell, fill int) int {
	total := totalSize(cells)
	if total <= fill {
		return len(cells)
	}
	share := total / (total/fill + 1)
	n, size := 1, len(cells[0])
	for ; n < len(cells); n++ {
		if (size >= share || size+len(cells[n]) > fill) && !bytes.Equal(cells[n-1].key(), cells[n].key()) {
			break
		}
		size += len(cells[n])
	}
	return n
}

func (r *ranges) pack(in span.Span, cells []cell) *page {
	if totalSize(cells) > r.engine.memory.blockSize {
		return nil
	}
	id, ok := r.takeBlock()
	if !ok {
		return nil
	}
	p := &page{span: in, id: id, block: r.engine.memory.block(id)[:0], slots: make([]slot, 0, len(cells)+len(cells)/4)}
	for i, c := range cells {
		p.insert(i, c, i > 0 && bytes.Equal(cells[i-1].key(), c.key()))
	}
	return p
}

// repack replaces neighbouring pages, and drops all but their recent history.
func (r *ranges) repack(cells []cell, old ...*page) {
	cells, past := prune(cells, recentPast(cells, r.engine.memory.blockSize/16))
	for _, p := range old {
		past.add(p.history)
	}
	r.replace(span.Span{Start: old[0].span.Start, End: old[len(old)-1].span.End}, cells, past, old...)
}

func (r *ranges) apply(mods []codec.Mod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.loads {
		l.miss(mods, r.maxMissed())
	}
	if r.tree.Len() > 0 {
		r.follow(mods, span.Span{})
	}
}

// followed reports whether m sets a write record in a span. Removing one, as
// collection does, changes nothing that a read can see.
func followed(m *codec.Mod, in span.Span) bool {
	return m.Family == codec.FamilyWrite && !m.Delete && in.Contains(m.Key)
}

// follow applies the Puts and Deletes among mods to the pages in a span.
func (r *ranges) follow(mods []codec.Mod, in span.Span) {
	var v codec.Version
	for i := range mods {
		m := &mods[i]
		if !followed(m, in) {
			continue
		}
		p := holding(r.tree, m.Key)
		if p == nil {
			continue
		}
		v.CommitTS, v.Long = m.TS, codec.LongValue(mods, i)
		switch err := v.Decode(m.Value); {
		case err != nil:
			r.evict(p)
		case v.Kind.ChangesValue() && !v.HasFence: // a fence marks an old record written again
			r.cell = appendCell(r.cell[:0], m.Key, &v, r.maxCell())
			r.write(p, r.cell)
		}
	}
}

func (r *ranges) write(p *page, c cell) {
	p.mu.Lock()
	i, replaces, ok := p.place(c)
	fits := len(p.block)+len(c) <= cap(p.block)
	if ok && fits {
		p.write(i, replaces, c)
	}
	unread, scattered := p.unread, p.scattered()
	p.mu.Unlock()
	switch {
	case !ok && replaces && p.cell(p.slots[i]).commitTS() <= p.horizon:
		// The load saw it, or its successor, on disk already.
	case !ok || len(c) > r.maxCell() || unread > maxUnread:
		r.evict(p)
	case !fits:
		r.repack(slices.Insert(p.cells(nil), i, c), p)
	case c.deleted():
		r.tidy(p)
	case scattered:
		r.repack(p.cells(nil), p)
	}
}

// tidy keeps deletes from leaving dead cells, or a trail of empty pages, for
// scans to cross.
func (r *ranges) tidy(p *page) {
	if p.liveBytes < r.fillSize()/4 {
		for _, pair := range [][]*page{{r.neighbour(p, true), p}, {p, r.neighbour(p, false)}} {
			if a, b := pair[0], pair[1]; a != nil && b != nil && a.liveBytes+b.liveBytes < r.fillSize()/2 {
				r.repack(b.cells(a.cells(nil)), a, b)
				return
			}
		}
	}
	if len(p.slots) > 2*p.liveCells+8*keptWrites {
		r.repack(p.cells(nil), p)
	}
}

// neighbour returns the page that touches p on one side, or nil.
func (r *ranges) neighbour(p *page, before bool) *page {
	beyond := span.Span{}.Beyond(p.span, before)
	if n := first(r.tree, beyond, before); n != nil && leads(n.span, beyond, before) {
		return n
	}
	return nil
}

// leads reports whether s, which overlaps in, holds the key that a scan of in starts at.
func leads(s, in span.Span, reverse bool) bool {
	if reverse {
		return len(s.End) == 0 || len(in.End) > 0 && bytes.Compare(s.End, in.End) >= 0
	}
	return bytes.Compare(s.Start, in.Start) <= 0
}

func (r *ranges) invalidate(in span.Span) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.loads {
		l.cancelled = true
	}
	for p := first(r.tree, in, false); p != nil; p = first(r.tree, in, false) {
		r.retire(p)
	}
	r.publish()
}

func (r *ranges) close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.invalidate(span.Span{})
}
