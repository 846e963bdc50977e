package store_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
)

// fields prints pairs of a name and a value, leaving out zero values.
func fields(pairs ...any) string {
	var words []string
	for i := 0; i < len(pairs); i += 2 {
		if reflect.ValueOf(pairs[i+1]).IsZero() {
			continue
		}
		word := pairs[i].(string)
		switch v := pairs[i+1].(type) {
		case bool:
		case tso.Timestamp:
			word += "=" + formatTS(v)
		case []byte:
			word += "=" + formatValue(v)
		case [][]byte:
			word += fmt.Sprintf("=%s", v)
		case codec.LastChange:
			if word += "="; v.TS == 0 {
				word += "none"
			} else {
				word += fmt.Sprintf("%d/%d", v.TS, v.Distance)
			}
		default:
			word += fmt.Sprintf("=%v", v)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func formatTS(ts tso.Timestamp) string {
	if ts.Physical() == 0 {
		return fmt.Sprint(ts)
	}
	whole := tso.At(time.UnixMilli(int64(ts.Physical())))
	return strings.TrimSuffix(fmt.Sprintf("%dms+%d", ts.Physical(), ts-whole), "+0")
}

func formatValue(value []byte) string {
	switch {
	case value == nil:
		return "not found"
	case len(value) == 0:
		return `""`
	case len(value) > 20 && bytes.Count(value, value[:1]) == len(value):
		return fmt.Sprintf("%c*%d", value[0], len(value))
	}
	return string(value)
}

func formatLock(l *codec.Lock) string {
	return l.Kind.String() + " " + fields(
		"start", l.StartTS, "primary", l.Primary, "value", l.Short, "ttl", l.TTL, "for-update", l.ForUpdateTS,
		"size", l.TxnSize, "min-commit", l.MinCommitTS, "async", l.Async, "secondaries", l.Secondaries,
		"rollbacks", l.RollbackTS, "last-change", l.LastChange, "source", l.Source,
		"with-conflict", l.WithConflict, "generation", l.Generation)
}

func formatEntry(e *codec.LockEntry) string {
	if !e.Shared {
		return formatLock(e.Exclusive())
	}
	text := fields("shared", true, "shrink-only", e.ShrinkOnly)
	for i := range e.Holders {
		text += " {" + formatLock(&e.Holders[i]) + "}"
	}
	return text
}

func formatLocks(locks []mvcc.KeyLock) (text string) {
	for _, l := range locks {
		text += fmt.Sprintf("\n  %s: %s", l.Key, formatEntry(l.Entry))
	}
	return text
}

func formatWrite(w *codec.Write) string {
	if w.Kind == codec.KindRollback {
		return fields("rollback", true, "protected", w.Protected())
	}
	fence := ""
	if w.HasFence {
		fence = formatTS(w.Fence)
	}
	return w.Kind.String() + " " + fields("start", w.StartTS, "value", w.Short, "overlapped", w.Overlapped,
		"fence", fence, "last-change", w.LastChange, "source", w.Source)
}

func formatRecords(key string, r *store.Records) (lines []string) {
	if r.Lock != nil {
		lines = append(lines, fmt.Sprintf("lock %s: %s", key, formatEntry(r.Lock)))
	}
	for _, v := range r.Writes {
		lines = append(lines, fmt.Sprintf("write %s@%s: %s", key, formatTS(v.CommitTS), formatWrite(&v.Write)))
	}
	for _, v := range r.Values {
		lines = append(lines, fmt.Sprintf("default %s@%s: %s", key, formatTS(v.StartTS), formatValue(v.Data)))
	}
	return lines
}

func formatRows(rows []mvcc.Row, withCommitTS bool) string {
	lines := make([]string, len(rows))
	for i, row := range rows {
		text := formatValue(row.Data)
		if row.Blocker != nil {
			text = "locked by " + formatTS(row.Blocker.Holders[0].StartTS)
		} else if withCommitTS && row.Data != nil {
			text += " committed=" + formatTS(row.CommitTS)
		}
		lines[i] = fmt.Sprintf("%s: %s", row.Key, text)
	}
	return cmp.Or(strings.Join(lines, "\n"), "no rows")
}

func formatPage(page mvcc.Page, withCommitTS bool) string {
	if page.More {
		return formatRows(page.Rows, withCommitTS) + "\n(more)"
	}
	return formatRows(page.Rows, withCommitTS)
}

func formatStatus(s *mvcc.Status) string {
	switch {
	case s.Lock != nil:
		return cmp.Or(string(s.Action), "alive") + ": " + formatLock(s.Lock)
	case s.Action != mvcc.NoAction:
		return string(s.Action)
	}
	return cmp.Or(fields("committed", s.CommitTS), "rolled back")
}

func formatLockResults(req *store.LockRequest, results []mvcc.LockResult) string {
	var answers []string
	for i, r := range results {
		text := formatValue(r.Data)
		switch {
		case r.ForcedOver != 0:
			text += " " + fields("forced-over", r.ForcedOver)
		case r.Data == nil && !req.ReturnValues && !req.CheckExistence:
			continue
		case r.Data != nil && len(r.Data) == 0 && !req.ReturnValues:
			text = "exists"
		}
		answers = append(answers, fmt.Sprintf("%s: %s", req.Keys[i].Key, text))
	}
	return strings.Join(answers, "\n")
}

func formatAnswer(answer string, err error) string {
	if timeout, ok := errors.AsType[*store.WaitTimeoutError](err); ok {
		return "error: " + fields("timed out", true, "since-handover", timeout.SinceHandover) + formatLocks(timeout.Locks)
	}
	if locked, ok := errors.AsType[*mvcc.LockedError](err); ok {
		return "error: locked" + formatLocks(locked.Locks)
	}
	if err != nil {
		return "error: " + err.Error()
	}
	return cmp.Or(answer, "ok")
}
