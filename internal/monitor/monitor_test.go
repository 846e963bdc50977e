package monitor_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
	"github.com/perkv/perkv/remote"
)

func (f *fixture) awaitPage(path string, want ...string) {
	f.t.Helper()
	awaitText(f.t, func() string { _, body := fetch(f.t, f.url+path); return body }, want...)
}

func TestStatsAndPrometheusAgree(t *testing.T) {
	addr := servertest.Start(t, server.Config{}).Addr
	db, err := remote.Dial(t.Context(), []string{addr}, nil)
	must(t, err)
	defer db.Close()
	key := []byte("hot\n\xff")
	put := func(tx *perkv.Txn) error { return tx.Put(key, []byte("v")) }
	late, err := db.Begin(t.Context())
	must(t, err)
	must(t, db.Update(t.Context(), put))
	if must(t, put(late)); late.Commit() == nil {
		t.Fatal("the second writer did not conflict")
	}
	must(t, db.View(t.Context(), func(tx *perkv.Txn) error { _, err := tx.Get(key); return err }))

	s := db.Stats()
	gets := s.Commands["get"]
	// A client that gets no answer in time asks again.
	if s.OnePhaseCommits+s.AsyncCommits+s.TwoPhaseCommits != 1 || s.Conflicts == 0 || gets.Calls == 0 || gets.Latency.Count != gets.Calls || string(s.Contended[0].Key) != string(key) {
		t.Fatalf("got %+v", s)
	}
	f := fixture{t: t, url: "http://" + addr}
	f.awaitPage("/metrics",
		fmt.Sprintln(`perkv_commits_total{mode="one_phase"}`, s.OnePhaseCommits),
		fmt.Sprintln("perkv_conflicts_total", s.Conflicts),
		fmt.Sprintln(`perkv_command_duration_seconds_count{command="get"}`, gets.Calls),
		fmt.Sprintln(`perkv_command_duration_seconds_sum{command="get"}`, gets.Latency.Sum.Seconds()),
		fmt.Sprintln("perkv_rows_read_total", s.RowsRead),
		`perkv_contended_key_events{key="\"hot\\n\\xff\""}`,
		fmt.Sprintf("perkv_raft_lag_entries{address=%q,node=\"1\"} 0\n", addr),
		"perkv_healthy 1\n", "go_goroutines")
}

func TestPrometheusShowsTheCluster(t *testing.T) {
	newFixture(t, 2000).awaitPage("/metrics", "perkv_regions 2000\n", "perkv_regions_without_leader 1\n",
		`perkv_raft_lag_entries{address="three:2379",node="3"} 4200`, `perkv_raft_lag_entries{address="two:2379",node="2"} 0`,
		`perkv_node_state{address="three:2379",node="3",state="down"} 1`, `perkv_node_leaders{address="two:2379",node="2"} 999`)
}

func TestUnknownRegionsAreNotShownAsNone(t *testing.T) {
	f := newFixture(t, 0)
	if _, page := fetch(t, f.url+"/metrics"); !strings.Contains(page, "perkv_node_state") || strings.Contains(page, "regions") || strings.Contains(page, "raft") {
		t.Errorf("got\n%s", page)
	}
	f.awaitPage("/dashboard/api/cluster?key=k", `"Total":0`)
}

func TestEveryNodeOfAClusterShowsAllOfIt(t *testing.T) {
	nodes := []*servertest.Server{servertest.Start(t, server.Config{})}
	for range 2 {
		nodes = append(nodes, servertest.Start(t, server.Config{Join: []string{nodes[0].Addr}}))
	}
	db, err := remote.Dial(t.Context(), []string{nodes[0].Addr, nodes[1].Addr}, nil)
	must(t, err)
	defer db.Close()
	put := func(value string) error {
		return db.Update(t.Context(), func(tx *perkv.Txn) error { return tx.Put([]byte("k"), []byte(value)) })
	}
	awaitText(t, func() string {
		status, _ := db.Status(t.Context())
		return fmt.Sprint(status.MinReplicas, put("v"))
	}, "3 <nil>")
	for _, n := range nodes {
		f := fixture{t: t, url: "http://" + n.Addr}
		f.awaitPage("/dashboard/api/key?key=k", `"Value":{"Text":"v"`)
		f.awaitPage("/metrics", "perkv_regions_without_leader 0\n", `node="3",state="up"} 1`)
	}

	nodes[2].Stop()
	f := fixture{t: t, url: "http://" + nodes[1].Addr}
	lagging := regexp.MustCompile(`perkv_raft_lag_entries\{.*node="3"\} [1-9]`)
	awaitText(t, func() string {
		err := put("w")
		_, page := fetch(t, f.url+"/metrics")
		return fmt.Sprintf("lagging: %v %v\n%s", lagging.MatchString(page), err, page)
	}, "lagging: true <nil>", `node="3",state="down"} 1`)
	f.awaitPage("/dashboard/api/cluster", `"Troubled":true`)
	f.awaitPage("/dashboard/api/key?key=k", `"Value":{"Text":"w"`)
}

func TestEveryMetricIsDocumented(t *testing.T) {
	f := newFixture(t, 1)
	for _, end := range []string{"a", "b"} { // their labels are the same
		key := strings.Repeat("k", 100) + end
		f.prewrite(key, "v")
		f.lock(key)
	}
	f.awaitPage("/metrics", "perkv_lock_waiters 2\n", `(101 bytes)"} 2`)
	_, page := fetch(t, f.url+"/metrics")
	doc, err := os.ReadFile("../../docs/monitoring.md")
	must(t, err)
	served := regexp.MustCompile(`# TYPE (perkv_\w+)`).FindAllStringSubmatch(page, -1)
	for _, name := range served {
		if !strings.Contains(string(doc), "\n| `"+name[1]+"`") {
			t.Errorf("%s is not documented", name[1])
		}
	}
	if documented := strings.Count(string(doc), "\n| `perkv_"); documented != len(served) {
		t.Errorf("%d metrics are documented, and %d served", documented, len(served))
	}
}

func TestAnswersStaySmall(t *testing.T) {
	f := newFixture(t, 100_000)
	oldest := f.write("many", "first")
	for i := range 300 {
		f.write("many", fmt.Sprint(i))
	}
	for range 3 {
		f.write("large", strings.Repeat("€", perkv.MaxValueSize/3))
	}
	for i := range 30 {
		f.prewrite(fmt.Sprint(i), "v")
		for range 1 + i/29*100 {
			f.lock(fmt.Sprint(i))
		}
	}
	for path, want := range map[string][]string{
		"key?key=many":                       {`"Older":true`, `"Newer":false`, `"Text":"299"`},
		"key?key=many&at=" + decimal(oldest): {`"Older":false`, `"Newer":true`, `"Kind":"put"`, `"Text":"first"`},
		"key?key=large":                      {`"Text":"€€`, `€","Size":8388606,"Cut":true`},
		"cluster?first=99999999":             {`"Total":100000`, `"First":99992`},
		"overview":                           {`"AllQueues":30`, `"AllWaiters":101`},
	} {
		f.awaitPage("/dashboard/api/"+path, want...)
		if _, body := fetch(t, f.url+"/dashboard/api/"+path); len(body) > 50<<10 {
			t.Errorf("%s has %d bytes", path, len(body))
		}
	}
}

func TestExplorerChangesNoFigure(t *testing.T) {
	f := newFixture(t, 1)
	old := f.write("k", "old")
	f.Store.RaiseSafePoint(old + 1)
	lock := f.prewrite("k", "new")
	reserved := f.lock("free")
	f.awaitPage("/dashboard/api/key?key=free", `"Kind":"pessimistic","StartTS":"`+decimal(reserved), `"LockInMemory":true`)
	f.awaitPage("/dashboard/api/key?key=k", `"BlockedBy":"`+decimal(lock))
	f.awaitPage("/dashboard/api/key?key=k&at="+decimal(old), `"TooOld":true`)
	if m := f.Store.Metrics(); m.Reads+m.Blocked != 0 {
		t.Errorf("%d reads and %d blocked", m.Reads, m.Blocked)
	}
}

func TestEveryKeyCanBeTypedAsItIsShown(t *testing.T) {
	base := "http://" + servertest.Start(t, server.Config{}).Addr + "/dashboard/api/key?key="
	for _, key := range []string{"plain", `"quoted"`, " ", `a\x00`, "\u202e", strings.Repeat("\xff", perkv.MaxKeySize)} {
		var page, again struct{ Key struct{ Text string } }
		_, body := fetch(t, base+url.QueryEscape(strconv.Quote(key)))
		must(t, json.Unmarshal([]byte(body), &page))
		_, body = fetch(t, base+url.QueryEscape(page.Key.Text))
		if must(t, json.Unmarshal([]byte(body), &again)); again != page || page.Key.Text != key && page.Key.Text != strconv.Quote(key) {
			t.Errorf("%q is shown as %s, and then as %s", key, page.Key.Text, again.Key.Text)
		}
	}
}

func TestBadInput(t *testing.T) {
	f := newFixture(t, 1)
	for path, want := range map[string]string{
		"key":                                  "a key has 1 to",
		"key?key=%22open":                      "not a Go string",
		"key?key=" + strings.Repeat("k", 8000): "the limit is 7279",
		"key?key=k&at=soon":                    "want a timestamp",
		"key?key=k&from=2999-01-01T00:00:00Z":  "in the future",
		"cluster?first=x":                      "invalid syntax",
	} {
		if status, body := fetch(t, f.url+"/dashboard/api/"+path); status != http.StatusBadRequest || !strings.Contains(body, want) {
			t.Errorf("%.40s: got %d %q, want %q", path, status, body, want)
		}
	}
}

func TestOnlyTheDashboardItselfMayAskAndOnlyToRead(t *testing.T) {
	base := "http://" + servertest.Start(t, server.Config{}).Addr
	for _, path := range []string{"/", "/metrics", "/dashboard/app.js", "/dashboard/api/overview", "/dashboard/api/cluster", "/dashboard/api/key?key=k"} {
		for _, c := range []struct {
			method, site string
			want         int
		}{
			{http.MethodGet, "same-origin", http.StatusOK},
			{http.MethodGet, "same-site", http.StatusForbidden},
			{http.MethodGet, "cross-site", http.StatusForbidden},
			{http.MethodPost, "same-origin", http.StatusMethodNotAllowed},
		} {
			req, err := http.NewRequest(c.method, base+path, nil)
			must(t, err)
			req.Header.Set("Sec-Fetch-Site", c.site)
			resp, err := http.DefaultClient.Do(req)
			must(t, err)
			resp.Body.Close()
			policy := resp.Header.Get("Content-Security-Policy")
			if resp.StatusCode != c.want || c.want == http.StatusOK && !strings.Contains(policy, "frame-ancestors 'none'") {
				t.Errorf("%s %s from %s: got %s, with the policy %q", c.method, path, c.site, resp.Status, policy)
			}
		}
	}
}
