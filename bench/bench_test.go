//go:build linux

package main

import (
	"flag"
	"testing"
	"time"
)

// Every row checks its own answers, so running each briefly tests the adapters
// and keeps the workloads from rotting.
func TestEveryRowRuns(t *testing.T) {
	for name, value := range map[string]string{"scale": "0.002", "time": (10 * time.Millisecond).String()} {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	for _, s := range suites {
		for i := range s.rows {
			r := &s.rows[i]
			if s == gcLoadSuite {
				continue // needs garbage that outlasts its warm-up
			}
			for _, c := range s.columns(r, []string{"perkv", "badger", "bbolt"}) {
				t.Run(s.name+"/"+r.name+"/"+c.String(), func(t *testing.T) { runOnce(t, s, r, c) })
			}
		}
	}
}

func runOnce(t *testing.T, s *suite, r *row, c column) {
	e, err := openEnv(c.store, t.TempDir(), s.config)
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := e.close(); err != nil {
			t.Error(err)
		}
	}()
	if s.prepare != nil {
		if err := s.prepare(e); err != nil {
			t.Fatal(err)
		}
	}
	if res, err := e.measure(r, c.batch); err != nil || res.Rate == 0 && len(res.Figures) == 0 {
		t.Fatalf("got %+v, %v", res, err)
	}
}
