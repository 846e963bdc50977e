package monitor

import (
	"context"
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/metrics"
	"github.com/perkv/perkv/internal/text"
)

func (m *Monitor) prometheus() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{m}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

type collector struct{ *Monitor }

// Describe promises nothing, since which series there are depends on the cluster.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, s := context.Background(), scrape(out)
	status, err := c.status(ctx)
	healthy := 0.0
	if err == nil && c.source.Node.Store.Err() == nil {
		healthy = 1
	}
	s.gauge("healthy", "1 until the node's disk fails or it closes.", healthy)
	s.commands(&status.Metrics.Store)
	s.locks(&status.Metrics.Store)
	s.reads(&status)
	s.collection(&status)
	s.disk(&status)
	s.cluster(c.source.Cluster(ctx))
}

// A scrape takes each series with its name, its help, and labels as name and value in turn.
type scrape chan<- prometheus.Metric

func describe(name, help string, labels []string) *prometheus.Desc {
	fixed := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		fixed[labels[i]] = labels[i+1]
	}
	return prometheus.NewDesc("perkv_"+name, help, nil, fixed)
}

func (s scrape) gauge(name, help string, v float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(describe(name, help, labels), prometheus.GaugeValue, v)
}

func (s scrape) counter(name, help string, v float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(describe(name, help, labels), prometheus.CounterValue, v)
}

func (s scrape) histogram(name, help string, l *metrics.Latency, labels ...string) {
	buckets, count := map[float64]uint64{}, uint64(0)
	for i, n := range l.Buckets[:metrics.Buckets-1] {
		count += uint64(n)
		buckets[metrics.Bound(i).Seconds()] = count
	}
	s <- prometheus.MustNewConstHistogram(describe(name, help, labels), uint64(l.Count), l.Sum.Seconds(), buckets)
}

func (s scrape) commands(m *metrics.Store) {
	for c := range metrics.Commands {
		s.histogram("command_duration_seconds", "Time in the store, with any wait for a lock or the disk.", &m.Latency[c], "command", c.String())
	}
	for mode := range metrics.Modes {
		s.counter("commits_total", "Transactions committed.", float64(m.Commits[mode]), "mode", mode.String())
	}
}

func (s scrape) locks(m *metrics.Store) {
	s.counter("conflicts_total", "Requests refused because another transaction wrote first.", float64(m.Conflicts))
	s.counter("blocked_total", "Requests turned away by another transaction's lock.", float64(m.Blocked))
	s.counter("deadlocks_total", "Waits refused because they would never end.", float64(m.Deadlocks))
	s.gauge("lock_waiters", "Requests that are waiting for a lock.", float64(m.Waiting))
	s.histogram("lock_wait_seconds", "Waits for locks that have ended.", &m.LockWaits)
	events := map[string]int64{} // two long keys can have one label
	for _, k := range m.Contended {
		events[text.Brief(k.Key)] += k.Conflicts + k.Waits
	}
	for key, n := range events {
		s.gauge("contended_key_events", "Conflicts and waits in the last 30 to 60 seconds, on the ten worst keys.", float64(n), "key", key)
	}
}

func (s scrape) reads(status *backend.Status) {
	m := &status.Metrics.Store
	s.counter("reads_total", "Gets, batch gets and pages of scans.", float64(m.Reads))
	s.counter("disk_reads_total", "Reads that the in-memory engine could not answer alone.", float64(m.DiskReads))
	s.counter("rows_read_total", "Keys looked up and rows scanned.", float64(m.RowsRead))
	s.counter("versions_skipped_total", "Old, deleted and too new records that reads stepped over.", float64(m.VersionsSkipped))
	for use, size := range map[string]int64{"keys": status.Memory.Points, "ranges": status.Memory.Pages} {
		s.gauge("memory_engine_bytes", "What the in-memory engine holds.", float64(size), "for", use)
	}
}

func (s scrape) collection(status *backend.Status) {
	m := &status.Metrics.GC
	s.gauge("gc_lag_seconds", "How long the oldest write has been due for collection.", m.Lag.Seconds())
	s.gauge("gc_held_seconds", "How much of the lag is the doing of an open transaction or a hold.", m.Held.Seconds())
	s.gauge("gc_retention_seconds", "How long history stays readable.", status.Retention.Seconds())
	s.gauge("gc_safe_point_timestamp_seconds", "The time before which history may be gone.", float64(status.SafePoint.Physical())/1000)
	s.counter("gc_versions_visited_total", "Versions that collection has looked at.", float64(status.GC.Visited))
	s.counter("gc_versions_removed_total", "Versions that collection has removed.", float64(status.GC.Removed))
}

func (s scrape) disk(status *backend.Status) {
	m := &status.Metrics.Disk
	s.gauge("disk_bytes", "About what the directory takes.", float64(status.DiskBytes))
	s.histogram("disk_write_seconds", "Synced writes, each of which carries a group of commits.", &m.Writes)
	s.gauge("disk_write_pending_seconds", "How long the synced write under way has taken so far.", m.Pending.Seconds())
	s.counter("write_stalls_total", "Times that writers had to wait for flushes or compactions.", float64(m.Stalls))
	s.counter("write_stall_seconds_total", "Time that writers have been stalled.", m.StallTime.Seconds())
	s.counter("writes_refused_total", "Writes turned away by a full disk or failing compactions.", float64(m.Refused))
}

func (s scrape) cluster(c Cluster) {
	lag, leaderless := map[uint64]uint64{}, 0
	for _, r := range c.Regions {
		for _, replica := range r.Replicas {
			lag[replica.Node] = max(lag[replica.Node], replica.Lag)
		}
		if r.Leader == 0 {
			leaderless++
		}
	}
	known := len(c.Regions) > 0
	if known {
		s.gauge("regions", "Regions in the cluster.", float64(len(c.Regions)))
		s.gauge("regions_without_leader", "Regions that cannot serve.", float64(leaderless))
	}
	for _, n := range c.Nodes {
		// A node that was replaced may share its address with its successor.
		node := []string{"node", strconv.FormatUint(n.ID, 10), "address", n.Address}
		s.gauge("node_state", "1, with the node's state as a label.", 1, append(node, "state", n.State)...)
		if !known {
			continue
		}
		s.gauge("node_regions", "Replicas on the node.", float64(n.Regions), node...)
		s.gauge("node_leaders", "Regions that the node leads.", float64(n.Leaders), node...)
		s.gauge("raft_lag_entries", "The most log entries that any replica on the node is behind by.", float64(lag[n.ID]), node...)
	}
}
