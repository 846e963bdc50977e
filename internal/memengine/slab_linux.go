package memengine

import "syscall"

// mapSlab takes memory outside the Go heap, where the collector would let as
// much garbage again pile up beside it. Huge pages spare a lookup its TLB miss.
func mapSlab(size int, hugePages bool) ([]byte, error) {
	slab, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err == nil && hugePages {
		_ = syscall.Madvise(slab, syscall.MADV_HUGEPAGE) // only advice
	}
	return slab, err
}

func unmapSlab(slab []byte) error { return syscall.Munmap(slab) }
