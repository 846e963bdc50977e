package text

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/perkv/perkv"
)

// Time shows a timestamp's time in UTC, to the second.
func Time(ts perkv.Timestamp) string { return ts.Time().UTC().Format(time.RFC3339) }

// Records shows a key's records as a table. Beside each start timestamp is the
// transaction's name if names has it, and otherwise the time.
func Records(r perkv.Records, names map[perkv.Timestamp]string) string {
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	row := func(family, kind string, start perkv.Timestamp, commit any, detail string) {
		label := cmp.Or(names[start], Time(start))
		fmt.Fprintf(w, "%s\t%s\t%d (%s)\t%v\t%s\n", family, kind, start, label, commit, detail)
	}
	noteEmpty := func(family string, records int) {
		if records == 0 {
			fmt.Fprintf(w, "%s\t-\t-\t-\t-\n", family)
		}
	}
	fmt.Fprintln(w, "FAMILY\tKIND\tSTART\tCOMMIT\tDETAIL")
	noteEmpty("lock", len(r.Locks))
	for _, l := range r.Locks {
		row("lock", l.Kind, l.StartTS, "-", lockDetail(l))
	}
	noteEmpty("write", len(r.Writes))
	for _, write := range r.Writes {
		row("write", write.Kind, write.StartTS, write.CommitTS, inlineValue(write.Kind, write.Value))
	}
	noteEmpty("default", len(r.Values))
	for _, v := range r.Values {
		row("default", "value", v.StartTS, "-", Brief(v.Value))
	}
	_ = w.Flush() // a Builder takes everything
	if r.More {
		table.WriteString("(there are more: these take 32 MiB)\n")
	}
	return table.String()
}

func lockDetail(l perkv.LockRecord) string {
	detail := "primary " + Brief(l.Primary)
	if l.Shared {
		detail += ", shared"
	}
	if l.InMemory {
		detail += ", in memory"
	}
	if l.Kind == "put" {
		detail += ", " + inlineValue(l.Kind, l.Value)
	}
	return detail
}

func inlineValue(kind string, value []byte) string {
	switch {
	case kind != "put":
		return "-"
	case value == nil:
		return "value in default"
	default:
		return Brief(value)
	}
}
