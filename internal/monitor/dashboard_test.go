package monitor_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/tablekey"
)

// markup would add an element to the page, if it were ever taken as HTML.
const markup = `<b id="injected">&amp;</b>`

func TestDashboardInChromium(t *testing.T) {
	f := newFixture(t, 2000)
	b := startBrowser(t)
	b.do("Page.navigate", object{"url": f.url})
	b.awaitText("header", "one:2379", "live")
	// They share the page, so they are not subtests that could run alone.
	checkExplorer(b, f)
	checkLongHistory(b, f)
	checkRegions(b)
	checkLockTrouble(b, f)
	b.await(`document.querySelector("#throughput .green").getAttribute("d").startsWith("M")`, "true")
	b.await(`document.getElementById("injected") === null`, "true")
	b.await(`performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin))`, "true")
	if len(b.faults) > 0 {
		t.Errorf("the page reported %q", b.faults)
	}
	b.await(`try { document.body.innerHTML = "<p>" } catch (refusal) { refusal.message }`, "TrustedHTML")
	checkOtherSitesAreKeptOut(b)
}

func decimal(ts tso.Timestamp) string { return strconv.FormatUint(uint64(ts), 10) }

func checkExplorer(b *browser, f *fixture) {
	first := f.write("k", markup)
	deleted := f.write("k", "")
	long := f.write("k", strings.Repeat("é", 300))
	lock := f.prewrite("k", "\x1b[2J\xff")

	b.enter("#key", "k")
	b.awaitText("#verdict", "meets the lock of transaction "+decimal(lock))
	b.awaitText("#records", markup, `"\x1b[2J\xff"`, decimal(first), decimal(deleted), "default")
	b.await(`[".held", ".put", ".delete", ".value"].map((kind) => document.querySelectorAll("#timeline " + kind).length).join()`, "1,2,1,1")

	// A double cannot tell these apart.
	b.enter("#at", decimal(first-1))
	b.awaitText("#verdict", decimal(first-1), "finds no value")
	b.enter("#at", decimal(first))
	b.awaitText("#verdict", "sees "+markup+", committed at "+decimal(first))

	b.click("#timeline", 0.06)
	b.awaitText("#verdict", "finds no value")
	b.enter("#at", decimal(long-1))
	b.awaitText("#verdict", "at "+decimal(long-1)+" finds no value")
	b.eval(`document.getElementById("timeline").focus()`)
	b.press("ArrowRight")
	b.awaitText("#verdict", "sees éé", "(600 B), committed at "+decimal(long))
	b.await(`document.querySelectorAll("#timeline .seen").length === 2`, "true")

	b.enter("#at", decimal(tso.Max))
	b.awaitText("#verdict", "in the future")
}

func checkLongHistory(b *browser, f *fixture) {
	key := string(tablekey.Row(7, 42))
	for i := range 25 {
		f.write(key, fmt.Sprint("v", i))
	}
	b.eval(`document.getElementById("at").value = ""`)
	b.enter("#key", strconv.Quote(key))
	b.awaitText("#verdict", "of table 7 row 42", "sees v24,")
	for _, want := range []string{"sees v14,", "sees v4,"} {
		b.activate("#older")
		b.awaitText("#verdict", want)
	}
	b.await(`document.getElementById("older").disabled`, "true")
	b.activate("#newest")
	b.awaitText("#verdict", "sees v24,")
}

func checkRegions(b *browser) {
	b.awaitText("#nodes", "three:2379 down", "2,000 regions")
	b.awaitText("#region-range", "1 to 8 of 2,000 regions")
	b.activate("#next")
	b.awaitText("#region-range", "9 to 16 of")
	b.activate("#map .bad")
	b.awaitText("#regions tbody tr", "r001500", "none", "4.2k")
	b.enter("#region-key", "r001999x")
	b.awaitText("#regions .found", "1999r001999r002000")
}

func checkLockTrouble(b *browser, f *fixture) {
	const key = markup + " #&=+%\x00"
	holder, waiter := f.prewrite(key, "held"), f.lock(key)
	b.awaitText("#queues", decimal(waiter), strconv.Quote(key), decimal(holder))
	b.awaitText("#cards .bad h2", "Locks")
	b.activate("#queues a")
	b.awaitText("#verdict", "meets the lock of transaction "+decimal(holder))
	f.lock(key) // the first wait may have been forgotten by now
	b.awaitText("#contended", strconv.Quote(key))
}

func checkOtherSitesAreKeptOut(b *browser) {
	base := "http://" + servertest.Start(b.t, server.Config{}).Addr
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<p>another site") }))
	defer other.Close()
	read := fmt.Sprintf(`fetch(%q).then((r) => "read " + r.status, () => "refused")`, base+"/dashboard/api/key?key=k")
	load := fmt.Sprintf(`new Promise((tell) => Object.assign(new Image(), {onload: () => tell("loaded"), onerror: () => tell("refused"), src: %q}))`,
		base+"/dashboard/icon.svg")

	b.do("Page.navigate", object{"url": base})
	b.awaitText("#region-range", "1 to 1 of 1 region")
	b.await(read, "read 200")
	b.await(load, "loaded")

	b.do("Page.navigate", object{"url": other.URL})
	b.awaitText("body", "another site")
	b.await(read, "refused")
	b.await(load, "refused")
}
