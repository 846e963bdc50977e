package txn

import (
	"bytes"
	"slices"

	"github.com/tidwall/btree"

	"github.com/perkv/perkv/internal/arena"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
)

// A buffer holds a transaction's mutations in key order. A mutation's Value is
// what the transaction now reads for the key, so a locking read leaves its
// answer there too; nil is absent.
//
// While keys come in order, or are few, they stay in a slice that is ready to
// be committed. Otherwise they move to a tree.
type buffer struct {
	sorted []mvcc.Mutation
	tree   *btree.BTreeG[mvcc.Mutation]
	// lent says that a scan is reading sorted, which may then only be appended to.
	lent  bool
	bytes arena.Arena
	// kept is how much of size was carried through the last flush.
	kept int
}

const (
	// maxShift is the most mutations that an insert moves aside in the slice.
	maxShift = 32
	// mutationOverhead is about what a mutation takes beyond its bytes, until it is committed.
	mutationOverhead = 192
)

func (b *buffer) len() int {
	if b.tree != nil {
		return b.tree.Len()
	}
	return len(b.sorted)
}

// size counts overwritten values too, since the arena still holds them.
func (b *buffer) size() int { return b.bytes.Used() + b.len()*mutationOverhead }

func (b *buffer) search(key []byte) (int, bool) {
	if n := len(b.sorted); n == 0 || bytes.Compare(b.sorted[n-1].Key, key) < 0 {
		return n, false
	}
	return slices.BinarySearchFunc(b.sorted, key, func(m mvcc.Mutation, key []byte) int { return bytes.Compare(m.Key, key) })
}

func (b *buffer) get(key []byte) (mvcc.Mutation, bool) {
	if b.tree != nil {
		return b.tree.Get(mvcc.Mutation{Key: key})
	}
	if i, found := b.search(key); found {
		return b.sorted[i], true
	}
	return mvcc.Mutation{}, false
}

// set copies key and value in.
func (b *buffer) set(op mvcc.Op, key, value []byte) {
	m := mvcc.Mutation{Op: op, Key: b.bytes.Clone(key)}
	if value != nil {
		m.Value = b.bytes.Clone(value)
	}
	if b.tree == nil {
		switch i, found := b.search(key); {
		case i == len(b.sorted):
			if i == cap(b.sorted) {
				b.sorted = slices.Grow(b.sorted, max(i, 2))
			}
			b.sorted = append(b.sorted, m)
			return
		case b.lent:
		case found:
			b.sorted[i] = m
			return
		case len(b.sorted)-i <= maxShift:
			b.sorted = slices.Insert(b.sorted, i, m)
			return
		}
		b.plant()
	}
	b.tree.Set(m)
}

func (b *buffer) plant() {
	b.tree = btree.NewBTreeGOptions(func(a, b mvcc.Mutation) bool { return bytes.Compare(a.Key, b.Key) < 0 },
		btree.Options{NoLocks: true, Degree: 16})
	for _, m := range b.sorted {
		b.tree.Load(m)
	}
	b.sorted = nil
}

// mutations returns the buffer's contents, which must not be changed.
func (b *buffer) mutations() []mvcc.Mutation {
	if b.tree != nil {
		return b.tree.Items()
	}
	return b.sorted
}

// frozen returns the buffer as it is now, for a scan to read.
func (b *buffer) frozen() *buffer {
	if b.tree != nil {
		return &buffer{tree: b.tree.Copy()}
	}
	b.lent = true
	return &buffer{sorted: b.sorted}
}

// page returns copies of the first mutations in a span.
func (b *buffer) page(in span.Span, reverse, keysOnly bool, limit int) (page mvcc.Page) {
	var copies arena.Arena
	visit := func(m mvcc.Mutation) bool {
		if !in.Contains(m.Key) {
			return reverse && bytes.Equal(m.Key, in.End)
		}
		row := mvcc.Row{Key: copies.Clone(m.Key)}
		if m.Value != nil && keysOnly {
			row.Data = []byte{}
		} else if m.Value != nil {
			row.Data = copies.Clone(m.Value)
		}
		page.Rows = append(page.Rows, row)
		page.More = len(page.Rows) == limit || copies.Used() >= maxPageBytes
		return !page.More
	}
	switch {
	case b.tree == nil && !reverse:
		for i, _ := b.search(in.Start); i < len(b.sorted) && visit(b.sorted[i]); {
			i++
		}
	case b.tree == nil:
		end := len(b.sorted)
		if len(in.End) > 0 {
			end, _ = b.search(in.End)
		}
		for end > 0 && visit(b.sorted[end-1]) {
			end--
		}
	case !reverse:
		b.tree.Ascend(mvcc.Mutation{Key: in.Start}, visit)
	case len(in.End) == 0:
		b.tree.Reverse(visit)
	default:
		b.tree.Descend(mvcc.Mutation{Key: in.End}, visit)
	}
	return page
}
