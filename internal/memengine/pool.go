package memengine

import (
	"errors"
	"math/bits"
	"sync"
	"sync/atomic"
)

const (
	minBlock = 1 << 10
	// maxBlock keeps an offset within a block to 15 bits.
	maxBlock = 32 << 10
	// maxSlab spans several huge pages.
	maxSlab = 16 << 20
)

// A pool cuts blocks from slabs, which it maps as they are needed.
type pool struct {
	blockSize, capacity int
	// clock ticks each time a block starts a new life. It is what "long unused" is measured in.
	clock atomic.Uint64

	mu    sync.Mutex
	slabs [][]byte
	spare []byte // the rest of the last slab
	free  [][]byte
	taken int
	limit int
}

func newPool(budget int64) *pool {
	size := 1 << (bits.Len64(uint64(min(max(budget/shardCount/8, minBlock), maxBlock))) - 1)
	blocks := int(min(budget/int64(size), 1<<30))
	return &pool{blockSize: size, capacity: blocks, limit: blocks}
}

// take returns an empty block, or nil if there is none.
func (p *pool) take() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.taken >= p.limit {
		return nil
	}
	if n := len(p.free); n > 0 {
		block := p.free[n-1]
		p.free, p.taken = p.free[:n-1], p.taken+1
		return block
	}
	if len(p.spare) == 0 {
		// A small database stays in the first slab, and touches little of it.
		slab, err := mapSlab(min(p.limit-p.taken, maxSlab/p.blockSize)*p.blockSize, len(p.slabs) > 0)
		if err != nil {
			p.limit = p.taken // the system has no more to give
			return nil
		}
		p.slabs, p.spare = append(p.slabs, slab), slab
	}
	block := p.spare[:0:p.blockSize]
	p.spare, p.taken = p.spare[p.blockSize:], p.taken+1
	return block
}

func (p *pool) put(block []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free, p.taken = append(p.free, block[:0]), p.taken-1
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
	for _, slab := range p.slabs {
		err = errors.Join(err, unmapSlab(slab))
	}
	p.slabs, p.spare, p.free, p.taken = nil, nil, nil, 0
	return err
}
