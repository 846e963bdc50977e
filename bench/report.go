//go:build linux

package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/perkv/perkv/bench/internal/meter"
)

var allColumns = []column{{"perkv", false}, {"badger", false}, {"bbolt", false}, {"bbolt", true}}

func printHeader(w io.Writer, s *suite) {
	fmt.Fprintf(w, "\n%s: %s\n\n| per second (p99) | perkv | Badger | bbolt | bbolt Batch | vs better peer |\n|---|--:|--:|--:|--:|--:|\n",
		s.name, s.about)
}

func printRow(w io.Writer, name string, results map[column][]result) {
	var ours, best float64
	figures := map[string]bool{}
	cells := eachColumn(results, func(c column, rs []result) string {
		for figure := range rs[0].Figures {
			figures[figure] = true
		}
		rate, p99 := meter.Median(rs, func(r result) float64 { return r.Rate }), meter.Median(rs, func(r result) float64 { return float64(r.P99) })
		if c.store == "perkv" {
			ours = rate
		} else {
			best = max(best, rate)
		}
		if rate == 0 {
			return ""
		}
		return meter.Cell(rate, time.Duration(p99))
	})
	ratio := ""
	if ours > 0 && best > 0 {
		ratio = fmt.Sprintf("%.2fx", ours/best)
	}
	fmt.Fprintf(w, "| %s | %s | %s |\n", name, cells, ratio)
	for _, figure := range slices.Sorted(maps.Keys(figures)) {
		fmt.Fprintf(w, "| … %s | %s | |\n", figure, eachColumn(results, func(_ column, rs []result) string {
			if _, has := rs[0].Figures[figure]; !has {
				return ""
			}
			return meter.Number(meter.Median(rs, func(r result) float64 { return r.Figures[figure] }))
		}))
	}
}

func eachColumn(results map[column][]result, cell func(column, []result) string) string {
	cells := make([]string, len(allColumns))
	for i, c := range allColumns {
		if rs := results[c]; len(rs) > 0 {
			cells[i] = cell(c, rs)
		}
	}
	return strings.Join(cells, " | ")
}
