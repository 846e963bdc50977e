package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/perkv/perkv/campaign/internal/target"
)

// A footprint is what all the servers take together.
type footprint struct{ memory, goroutines, disk float64 }

const mebibyte = 1 << 20

func (f footprint) String() string {
	return fmt.Sprintf("%.1f MiB resident, %.0f goroutines, %.1f MiB on disk", f.memory/mebibyte, f.goroutines, f.disk/mebibyte)
}

func measure(ctx context.Context, t *target.Target) (f footprint, _ error) {
	gauges := map[string]*float64{"process_resident_memory_bytes": &f.memory, "go_goroutines": &f.goroutines, "perkv_disk_bytes": &f.disk}
	for _, address := range t.Backends() {
		if err := addGauges(ctx, address, gauges); err != nil {
			return f, err
		}
	}
	return f, nil
}

func addGauges(ctx context.Context, address string, sums map[string]*float64) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/metrics", nil)
	if err != nil {
		return err
	}
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	found := 0
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		name, text, _ := strings.Cut(lines.Text(), " ")
		if value, err := strconv.ParseFloat(text, 64); err == nil && sums[name] != nil {
			*sums[name] += value
			found++
		}
	}
	if found != len(sums) {
		return fmt.Errorf("%s has only %d of the %d metrics that are needed", address, found, len(sums))
	}
	return nil
}

// A soak is the footprints of each round. It takes one after every fault, because
// a single one says mostly how long ago the last compaction was.
type soak struct {
	out     io.Writer
	rounds  [][]footprint
	current []footprint
}

func (s *soak) sample(ctx context.Context, t *target.Target) error {
	f, err := measure(ctx, t)
	if err == nil {
		s.current = append(s.current, f)
	}
	return err
}

func (s *soak) endRound(ctx context.Context, t *target.Target) error {
	if err := s.sample(ctx, t); err != nil {
		return err
	}
	fmt.Fprintf(s.out, "round %d: %v\n", len(s.rounds)+1, medians(s.current))
	s.rounds, s.current = append(s.rounds, s.current), nil
	return nil
}

// allowedGrowth is less than the 2.33 times that steady growth from nothing
// would give, and more than flushes and compactions make a median swing.
const allowedGrowth = 1.25

// judge compares the last quarter of the rounds with the second. In the first, caches fill.
func (s *soak) judge() error {
	quarter := len(s.rounds) / 4
	if quarter < 3 {
		return errors.New("a soak needs at least 12 rounds")
	}
	early, late := medians(s.rounds[quarter:2*quarter]...), medians(s.rounds[len(s.rounds)-quarter:]...)
	fmt.Fprintf(s.out, "second quarter: %v\nlast quarter:   %v\n", early, late)
	if max(late.memory/early.memory, late.goroutines/early.goroutines, late.disk/early.disk) > allowedGrowth {
		return errors.New("the servers keep growing")
	}
	return nil
}

func medians(rounds ...[]footprint) footprint {
	var memory, goroutines, disk []float64
	for _, f := range slices.Concat(rounds...) {
		memory, goroutines, disk = append(memory, f.memory), append(goroutines, f.goroutines), append(disk, f.disk)
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	return footprint{median(memory), median(goroutines), median(disk)}
}
