package memengine

import (
	"errors"
	"math/bits"
	"sync"
)

const (
	minSegment = 1 << 10
	maxSegment = 256 << 10
	// segmentsPerSlab makes a slab of the largest segments span several huge pages.
	segmentsPerSlab = 64
)

// A pool cuts segments from slabs, which it maps as they are needed.
type pool struct {
	segmentSize int

	mu    sync.Mutex
	slabs [][]byte
	spare []byte
}

// newPool returns a pool whose segments are a power of two near size.
func newPool(size int64) *pool {
	return &pool{segmentSize: 1 << (bits.Len64(uint64(min(max(size, minSegment), maxSegment))) - 1)}
}

// take returns an empty segment, or nil if the system refuses the memory.
func (p *pool) take() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.spare) == 0 {
		// A small database stays in the first slab, and touches little of it.
		slab, err := mapSlab(segmentsPerSlab*p.segmentSize, len(p.slabs) > 0)
		if err != nil {
			return nil
		}
		p.slabs, p.spare = append(p.slabs, slab), slab
	}
	segment := p.spare[:0:p.segmentSize]
	p.spare = p.spare[p.segmentSize:]
	return segment
}

func (p *pool) close() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, slab := range p.slabs {
		err = errors.Join(err, unmapSlab(slab))
	}
	p.slabs, p.spare = nil, nil
	return err
}
