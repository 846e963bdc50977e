//go:build linux

package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
)

var allColumns = []column{{"perkv", false}, {"badger", false}, {"bbolt", false}, {"bbolt", true}}

func printHeader(w io.Writer, s *suite) {
	fmt.Fprintf(w, "\n%s: %s\n\n| per second (p99) | perkv | Badger | bbolt | bbolt Batch | vs better peer |\n|---|--:|--:|--:|--:|--:|\n",
		s.name, s.about)
}

func median(results []result, of func(result) float64) float64 {
	values := make([]float64, len(results))
	for i, r := range results {
		values[i] = of(r)
	}
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

func printRow(w io.Writer, name string, results map[column][]result) {
	var ours, best float64
	figures := map[string]bool{}
	cells := eachColumn(results, func(c column, rs []result) string {
		for figure := range rs[0].Figures {
			figures[figure] = true
		}
		rate, p99 := median(rs, func(r result) float64 { return r.Rate }), median(rs, func(r result) float64 { return float64(r.P99) })
		if c.store == "perkv" {
			ours = rate
		} else {
			best = max(best, rate)
		}
		switch {
		case rate == 0:
			return ""
		case p99 == 0:
			return number(rate)
		}
		return fmt.Sprintf("%s (%s)", number(rate), duration(time.Duration(p99)))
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
			return number(median(rs, func(r result) float64 { return r.Figures[figure] }))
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

func number(v float64) string {
	switch {
	case v >= 999_500:
		return fmt.Sprintf("%.3gM", v/1e6)
	case v >= 999.5:
		return fmt.Sprintf("%.3gk", v/1e3)
	}
	return fmt.Sprintf("%.3g", v)
}

func duration(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 100 {
		unit *= 10
	}
	return d.Round(unit)
}
