package server

import (
	"math/bits"
	"sync"
)

// replyBuffers is a gRPC buffer pool by powers of two. gRPC's own jumps from
// 32 KiB to 1 MiB, and clears the whole of a buffer that is about to be overwritten.
type replyBuffers [maxPooledBits + 1]sync.Pool

const maxPooledBits = 22

var buffers replyBuffers

func (p *replyBuffers) Get(size int) *[]byte {
	class := bits.Len(uint(size - 1))
	if class > maxPooledBits {
		return new(make([]byte, size))
	}
	b, _ := p[class].Get().(*[]byte)
	if b == nil {
		b = new(make([]byte, 1<<class))
	}
	*b = (*b)[:size]
	return b
}

func (p *replyBuffers) Put(b *[]byte) {
	if class := bits.Len(uint(cap(*b) - 1)); class <= maxPooledBits {
		p[class].Put(b)
	}
}
