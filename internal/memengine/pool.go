package memengine

import (
	"errors"
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"
)

const (
	minBlock = 1 << 10
	// maxBlock keeps an offset within a block to 15 bits.
	maxBlock = 32 << 10
	// slabBlocks makes a slab of the largest blocks span several huge pages.
	slabBlocks = 512
	maxBlocks  = 1 << 25
)

// A blockID numbers a block. A table of these, unlike one of slices, is small
// enough to stay in the processor's cache.
type blockID uint32

// A pool cuts blocks from slabs, which it maps as they are needed.
type pool struct {
	blockSize, capacity int
	blockShift          uint8
	// slabs has its full length from the start, so it is read without the lock. The last is for words.
	slabs [][]byte
	// clock ticks each time a block starts a new life. It is what "long unused" is measured in.
	clock atomic.Uint64

	mu    sync.Mutex
	cut   int // blocks cut so far
	free  []blockID
	taken int
	limit int
}

func newPool(budget int64) *pool {
	shift := bits.Len64(uint64(min(max(budget/shardCount/8, minBlock), maxBlock))) - 1
	blocks := int(min(budget>>shift, maxBlocks))
	return &pool{blockSize: 1 << shift, blockShift: uint8(shift), capacity: blocks, limit: blocks, slabs: make([][]byte, blocks/slabBlocks+2)}
}

// block returns all the bytes of a block that has been taken.
func (p *pool) block(id blockID) []byte {
	from := int(id%slabBlocks) << p.blockShift
	return p.slabs[id/slabBlocks][from : from+p.blockSize : from+p.blockSize]
}

// take returns an unused block, if there is one.
func (p *pool) take() (id blockID, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.taken >= p.limit {
		return 0, false
	}
	if n := len(p.free); n > 0 {
		id, p.free, p.taken = p.free[n-1], p.free[:n-1], p.taken+1
		return id, true
	}
	if p.cut%slabBlocks == 0 {
		// A small database stays in the first slab, and touches little of it.
		slab, err := mapSlab(min(p.limit-p.cut, slabBlocks)*p.blockSize, p.cut > 0)
		if err != nil {
			p.limit = p.taken // the system has no more to give
			return 0, false
		}
		p.slabs[p.cut/slabBlocks] = slab
	}
	p.cut, p.taken = p.cut+1, p.taken+1
	return blockID(p.cut - 1), true
}

// words maps memory for the indexes, which goes when the blocks do. It is nil if
// the system refuses.
func (p *pool) words(n int) []uint64 {
	slab, err := mapSlab(8*n, true)
	if err != nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.slabs[len(p.slabs)-1] = slab
	return unsafe.Slice((*uint64)(unsafe.Pointer(unsafe.SliceData(slab))), n)
}

func (p *pool) put(id blockID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free, p.taken = append(p.free, id), p.taken-1
}

func (p *pool) inUse() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return int64(p.taken) * int64(p.blockSize)
}

// stop makes take fail from now on.
func (p *pool) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit = 0
}

func (p *pool) unmap() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, slab := range p.slabs {
		if slab != nil {
			err, p.slabs[i] = errors.Join(err, unmapSlab(slab)), nil
		}
	}
	p.free, p.taken = nil, 0
	return err
}
