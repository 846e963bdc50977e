// Package arena copies many small byte strings into few allocations.
package arena

// An Arena hands out copies that never move. Keeping one keeps its neighbours,
// up to 32 KiB of them. The zero value is ready for use.
type Arena struct {
	free []byte
	used int
}

// Clone returns a copy of b, which is never nil and has no spare capacity.
func (a *Arena) Clone(b []byte) []byte {
	if cap(a.free) <= len(b) {
		a.free = make([]byte, 0, max(len(b), min(max(2*a.used, 128), 32<<10)))
	}
	a.used += len(b)
	owned := append(a.free, b...)
	a.free = owned[len(b):]
	return owned[:len(b):len(b)]
}

// Used returns the bytes copied so far.
func (a *Arena) Used() int { return a.used }
