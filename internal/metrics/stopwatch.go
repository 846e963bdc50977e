package metrics

import (
	"sync"
	"time"
)

// A Stopwatch measures a state that may never end, which a [Histogram] would
// never hear of. It runs while any Start lacks its Stop. It is safe for
// concurrent use, and its zero value is ready.
type Stopwatch struct {
	mu    sync.Mutex
	depth int
	runs  int64
	began time.Time
	spent time.Duration
}

// Start enters the state.
func (s *Stopwatch) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.depth++; s.depth == 1 {
		s.runs++
		s.began = time.Now()
	}
}

// Stop leaves it.
func (s *Stopwatch) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.depth--; s.depth == 0 {
		s.spent += time.Since(s.began)
	}
}

// Read returns the number of runs and their total length, which include the
// current one.
func (s *Stopwatch) Read() (runs int64, total, current time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.depth > 0 {
		current = time.Since(s.began)
	}
	return s.runs, s.spent + current, current
}
