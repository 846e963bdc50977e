package backup

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/perkv/perkv/internal/codec"
)

// A block keeps its keys apart from its values, so that each compresses with its
// like, and values that do not compress are passed over quickly.
type blockBuilder struct {
	index, values []byte
	last          []byte
}

func (b *blockBuilder) size() int { return len(b.index) + len(b.values) }

func (b *blockBuilder) add(p *Pair) {
	shared := 0
	for n := min(len(p.Key), len(b.last)); shared < n && p.Key[shared] == b.last[shared]; {
		shared++
	}
	size := uint64(0)
	if p.Value != nil {
		size = uint64(len(p.Value)) + 1
	}
	b.index = binary.AppendUvarint(b.index, uint64(shared))
	b.index = binary.AppendUvarint(b.index, uint64(len(p.Key)-shared))
	b.index = binary.AppendUvarint(b.index, size)
	b.index = append(b.index, p.Key[shared:]...)
	b.values = append(b.values, p.Value...)
	b.last = append(b.last[:shared], p.Key[shared:]...)
}

// take appends the block to dst, and starts the next.
func (b *blockBuilder) take(dst []byte) []byte {
	dst = append(append(binary.AppendUvarint(dst, uint64(len(b.index))), b.index...), b.values...)
	b.index, b.values, b.last = b.index[:0], b.values[:0], b.last[:0]
	return dst
}

// A blockParser gives the entries of one block after another.
type blockParser struct {
	index, values []byte
	pair          Pair
	// shareable is how much of the last key the next may begin with.
	shareable int
}

func (p *blockParser) empty() bool { return len(p.index) == 0 }

// load reports whether the block is well formed so far, as does next.
func (p *blockParser) load(block []byte) bool {
	size, n := binary.Uvarint(block)
	if n <= 0 || size == 0 || size > uint64(len(block)-n) {
		return false
	}
	p.index, p.values, p.shareable = block[n:n+int(size)], block[n+int(size):], 0
	return true
}

// next sets pair to the next entry.
func (p *blockParser) next() bool {
	var numbers [3]uint64
	for i := range numbers {
		var n int
		if numbers[i], n = binary.Uvarint(p.index); n <= 0 || numbers[i] > codec.MaxValueSize+1 {
			return false
		}
		p.index = p.index[n:]
	}
	shared, own, size := int(numbers[0]), int(numbers[1]), int(numbers[2])
	if shared > p.shareable || own > len(p.index) || shared+own > codec.MaxKeySize || size > len(p.values)+1 {
		return false
	}
	key := p.pair.Key
	if bytes.Compare(p.index[:own], key[shared:]) <= 0 {
		return false
	}
	p.pair = Pair{Key: append(key[:shared], p.index[:own]...)}
	if size > 0 {
		p.pair.Value, p.values = slices.Clip(p.values[:size-1]), p.values[size-1:]
	}
	p.index, p.shareable = p.index[own:], shared+own
	return !p.empty() || len(p.values) == 0
}
