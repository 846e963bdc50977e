package store_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/tso"
)

// scanKeys is more than the mirror walks in one step.
const scanKeys = 150

// scanKey gives keys of uneven length, some a prefix of the next.
func scanKey(i int) string { return fmt.Sprintf("%02d%s", i/3, strings.Repeat("k", i%3*6)) }

// A scan reads versions and locks in two passes and merges them. Whatever its
// limits, it must agree with reading each key by itself.
func TestScanAgreesWithGet(t *testing.T) {
	seeds := 6
	if testing.Short() {
		seeds = 1
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			withHeldLog(t, func(_ *testing.T, f *fixture, _ *heldLog) {
				rng := rand.New(rand.NewPCG(uint64(seed), 0))
				locked, end := f.randomHistory(rng)
				for range 100 {
					req := randomScan(rng, locked, end)
					want := f.scanByGets(req)
					f.checkFirstPage(req, want)
					if req.SampleStep <= 1 {
						f.checkPaging(*req, want)
					}
				}
			})
		})
	}
}

// randomHistory returns the transactions that it leaves undecided, and a
// timestamp above all that it used.
func (f *fixture) randomHistory(rng *rand.Rand) (locked []tso.Timestamp, ts tso.Timestamp) {
	mutations := func(pick func(i int) bool) (text string) {
		for i := range scanKeys {
			if pick(i) {
				ops := []string{"put %s=v%d", "put %s=x*3%02d", "put %[1]s", "delete %[1]s", "lock %[1]s"}
				op := ops[rng.IntN(len(ops))]
				if i%7 == 0 && ts > 20 { // long runs of Lock records
					op = ops[4]
				}
				text += "; " + fmt.Sprintf(op, scanKey(i), rng.IntN(100))
			}
		}
		return text
	}
	for ts = 10; ts < 90; ts += 2 {
		f.do(fmt.Sprintf("write start=%d commit=%d", ts, ts+1) + mutations(func(i int) bool { return i%7 == 0 || i%5 != 0 && rng.IntN(8) == 0 }))
	}
	owners := make([]int, scanKeys)
	for i := range owners {
		owners[i] = rng.IntN(7)
	}
	for owner := range 5 {
		ts++
		locked = append(locked, ts)
		flush := []string{"", " generation=1"}[rng.IntN(4)/3]
		f.do(fmt.Sprintf("prewrite start=%d%s", ts, flush) + mutations(func(i int) bool { return owners[i] == owner }))
	}
	return locked, ts + 1
}

func randomScan(rng *rand.Rand, locked []tso.Timestamp, end tso.Timestamp) *mvcc.ScanRequest {
	bound := func() []byte {
		if rng.IntN(3) == 0 {
			return nil
		}
		return []byte(scanKey(rng.IntN(scanKeys)))
	}
	verdicts := new(mvcc.Verdicts)
	for _, startTS := range locked {
		switch rng.IntN(4) {
		case 0:
			verdicts.Invisible = append(verdicts.Invisible, startTS)
		case 1, 2:
			verdicts.Visible = append(verdicts.Visible, startTS)
		}
	}
	return &mvcc.ScanRequest{
		Read: mvcc.Read{
			TS:    []tso.Timestamp{tso.Timestamp(rng.Uint64N(uint64(end))), end - 3, end, tso.Max}[rng.IntN(4)],
			Judge: verdicts, Isolation: mvcc.Isolation(rng.IntN(6) / 5), NeedCommitTS: rng.IntN(6) == 0,
		},
		Span: span.Span{Start: bound(), End: bound()}, Reverse: rng.IntN(2) == 0, KeysOnly: rng.IntN(4) == 0,
		Limit: 1 + rng.IntN(1<<rng.IntN(9)), MaxBytes: rng.IntN(2) * rng.IntN(2000), SampleStep: rng.IntN(2) * rng.IntN(5),
	}
}

// scanByGets returns what the scan would without its limits.
func (f *fixture) scanByGets(req *mvcc.ScanRequest) (rows []mvcc.Row) {
	visible := 0
	for i := range scanKeys {
		if req.Reverse {
			i = scanKeys - 1 - i
		}
		key := []byte(scanKey(i))
		if !req.Span.Contains(key) {
			continue
		}
		value, err := f.Get(f.t.Context(), req.Read, key)
		if blocked, ok := errors.AsType[*mvcc.LockedError](err); ok {
			rows = append(rows, mvcc.Row{Key: key, Blocker: blocked.Locks[0].Entry})
			continue
		}
		if must(f.t, err); value.Data == nil {
			continue
		}
		if req.KeysOnly {
			value.Data = []byte{}
		}
		if visible++; (visible-1)%max(req.SampleStep, 1) == 0 {
			rows = append(rows, mvcc.Row{Key: key, Value: value})
		}
	}
	return rows
}

func (f *fixture) checkFirstPage(req *mvcc.ScanRequest, all []mvcc.Row) {
	n := 0
	for size := 0; n < min(len(all), req.Limit) && (req.MaxBytes == 0 || size < req.MaxBytes); n++ {
		size += all[n].Size()
	}
	page, err := f.Scan(f.t.Context(), req)
	must(f.t, err)
	f.checkRows(req, page.Rows, all[:n])
	if n < len(all) && !page.More {
		f.t.Fatalf("%+v: the page claims to be the last, with %d rows left", req, len(all)-n)
	}
}

func (f *fixture) checkPaging(req mvcc.ScanRequest, want []mvcc.Row) {
	var rows []mvcc.Row
	for {
		page, err := f.Scan(f.t.Context(), &req)
		must(f.t, err)
		if rows = slices.Concat(rows, page.Rows); !page.More {
			f.checkRows(&req, rows, want)
			return
		}
		_, req.Span = req.Span.Cut(rows[len(rows)-1].Key, req.Reverse)
	}
}

func (f *fixture) checkRows(req *mvcc.ScanRequest, got, want []mvcc.Row) {
	if got, want := formatRows(got, true), formatRows(want, true); got != want {
		f.t.Fatalf("%+v:\ngot:\n%s\nwant:\n%s", req, got, want)
	}
}

// A client that meets a lock asks about it and sends the same request again.
func TestScanAsksItsJudgeAfresh(t *testing.T) {
	withHeldLog(t, func(t *testing.T, f *fixture, _ *heldLog) {
		f.do("prewrite start=10; put k=1")
		verdicts := new(mvcc.Verdicts)
		req := &mvcc.ScanRequest{Read: mvcc.Read{TS: 20, Judge: verdicts}, Limit: 10}
		for _, want := range []string{"k: locked by 10", "k: 1"} {
			page, err := f.Scan(t.Context(), req)
			if got := formatAnswer(formatPage(page, false), err); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			verdicts.Visible = []tso.Timestamp{10}
		}
	})
}
