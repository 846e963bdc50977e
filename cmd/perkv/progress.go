package main

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const clearLine = "\r\x1b[K"

// A progress keeps one line of a terminal up to date.
type progress struct {
	terminal io.Writer
	mu       sync.Mutex
	shown    bool
}

// withProgress runs work and, if stderr is a terminal, shows line there meanwhile.
func withProgress(stderr io.Writer, line func() string, work func(*progress) error) error {
	p := &progress{terminal: stderr}
	if !isTerminal(stderr) {
		return work(p)
	}
	return p.follow(line, work)
}

func (p *progress) follow(line func() string, work func(*progress) error) error {
	done := make(chan error, 1)
	go func() { done <- work(p) }()
	for tick := time.Tick(100 * time.Millisecond); ; {
		select {
		case err := <-done:
			return p.aside(func() error { return err })
		case <-tick:
			text := line()
			p.mu.Lock()
			fmt.Fprint(p.terminal, clearLine, text)
			p.shown = true
			p.mu.Unlock()
		}
	}
}

// aside takes the line away while fn prints, perhaps to the same terminal.
func (p *progress) aside(fn func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shown {
		fmt.Fprint(p.terminal, clearLine)
		p.shown = false
	}
	return fn()
}

func bar(share float64) string {
	const width = 24
	share = min(max(share, 0), 1)
	return fmt.Sprintf("[%-*s] %3.0f%%", width, strings.Repeat("=", int(share*width)), 100*share)
}

// A meter counts the bytes that pass through some streams.
type meter struct {
	verb  string
	began time.Time
	bytes atomic.Int64
	// total is how many will, or negative if that is not known.
	total int64
}

func newMeter(verb string, total int64) *meter {
	return &meter{verb: verb, began: time.Now(), total: total}
}

func (m *meter) Write(p []byte) (int, error) {
	m.bytes.Add(int64(len(p)))
	return len(p), nil
}

func (m *meter) line() string {
	n := m.bytes.Load()
	rate := size(int64(float64(n) / time.Since(m.began).Seconds()))
	switch {
	case m.total < 0:
		return fmt.Sprintf("%s: %s, %s/s", m.verb, size(n), rate)
	case n >= m.total:
		return fmt.Sprintf("%s %s finishing", m.verb, bar(1))
	}
	return fmt.Sprintf("%s %s of %s, %s/s", m.verb, bar(float64(n)/float64(m.total)), size(m.total), rate)
}
