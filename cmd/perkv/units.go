package main

import (
	"fmt"
	"time"
)

// count shows a number of things, given the word for one.
func count[N int | int64](n N, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

func size(bytes int64) string {
	n, unit := float64(bytes)/1024, 0
	units := [...]string{"KiB", "MiB", "GiB", "TiB"}
	for ; n >= 1024 && unit < len(units)-1; unit++ {
		n /= 1024
	}
	return fmt.Sprintf("%.1f %s", n, units[unit])
}

// roughly keeps three digits.
func roughly(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
