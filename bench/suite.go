//go:build linux

package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"
)

// A suite is some rows that share a data set.
type suite struct {
	name, about string
	// stores, if set, are the only ones that the suite applies to.
	stores []string
	config config
	// prepare fills and warms a new store.
	prepare func(*env) error
	// fresh gives every measurement a new process and an empty directory.
	fresh bool
	// maxRounds, if set, caps the rounds of a slow suite.
	maxRounds int
	rows      []row
}

// A row is one workload.
type row struct {
	name string
	// writers, if set, has bbolt measured with Batch as well as with Update.
	writers int
	// only, if set, names the one store that the row applies to.
	only string
	run  func(*env) (result, error)
}

// A result is one measurement.
type result struct {
	// Rate is operations a second, if the row has one.
	Rate float64
	P99  time.Duration
	// Figures are whatever else the row reports.
	Figures map[string]float64
}

// A column is a store, in one of the ways that it can be used.
type column struct {
	store string
	batch bool
}

func (c column) String() string {
	if c.batch {
		return c.store + " Batch"
	}
	return c.store
}

func (s *suite) drive(filter *regexp.Regexp, stores []string) error {
	workers := map[string]*worker{}
	defer func() {
		for _, w := range workers {
			w.stop()
		}
	}()
	printed := false
	for i, r := range s.rows {
		columns := s.columns(&r, stores)
		if !filter.MatchString(s.name+"/"+r.name) || len(columns) == 0 {
			continue
		}
		if !printed {
			printHeader(os.Stdout, s)
			printed = true
		}
		results := map[column][]result{}
		for round := 0; round < *roundsFlag && (s.maxRounds == 0 || round < s.maxRounds); round++ {
			for turn := range columns {
				c := columns[(round+turn)%len(columns)]
				res, err := s.measure(workers, c, i)
				if err != nil {
					return fmt.Errorf("%s/%s, %v: %w", s.name, r.name, c, err)
				}
				results[c] = append(results[c], res)
			}
		}
		printRow(os.Stdout, r.name, results)
	}
	return nil
}

func (s *suite) columns(r *row, stores []string) (columns []column) {
	for _, store := range stores {
		if s.stores != nil && !slices.Contains(s.stores, store) || r.only != "" && r.only != store {
			continue
		}
		if columns = append(columns, column{store, false}); store == "bbolt" && r.writers > 1 {
			columns = append(columns, column{store, true})
		}
	}
	return columns
}

func (s *suite) measure(workers map[string]*worker, c column, row int) (res result, err error) {
	w := workers[c.store]
	if w == nil {
		if w, err = startWorker(s, c.store); err != nil {
			return res, err
		}
		if s.fresh {
			defer w.stop()
		} else {
			workers[c.store] = w
		}
	}
	return w.measure(request{Row: row, Batch: c.batch})
}
