package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var terminal strings.Builder
		m, failure := newMeter("Reading", 4<<20), errors.New("failed")
		err := (&progress{terminal: &terminal}).follow(m.line, func(p *progress) error {
			m.bytes.Add(1 << 20)
			time.Sleep(150 * time.Millisecond)
			m.bytes.Add(3 << 20)
			_ = p.aside(func() error { _, err := fmt.Fprintln(&terminal, "note"); return err })
			time.Sleep(100 * time.Millisecond)
			return failure
		})
		const want = "^Reading [======                  ]  25% of 4.0 MiB, 10.0 MiB/s^note\n^Reading [========================] 100% finishing^"
		if got := strings.ReplaceAll(terminal.String(), clearLine, "^"); got != want || !errors.Is(err, failure) {
			t.Errorf("got %q and %v", got, err)
		}
	})
}

func TestSize(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0.0 KiB", 1536: "1.5 KiB", 1 << 20: "1.0 MiB", 1 << 50: "1024.0 TiB"} {
		if got := size(bytes); got != want {
			t.Errorf("size(%d) = %s, want %s", bytes, got, want)
		}
	}
}
