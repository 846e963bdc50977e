package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/wire"
)

const maxHTTPBody = 64 << 10

func (s *service) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", s.healthz)
	mux.HandleFunc("GET /config", s.getConfig)
	mux.HandleFunc("POST /config", s.setConfig)
	mux.HandleFunc("GET /pd/api/v1/min-resolved-ts", s.minResolvedTS)
	mux.HandleFunc("POST "+wire.AdminPath+"{call}", s.admin)
	s.monitor.Mount(mux)
	return s.keepBrowsersOut(http.MaxBytesHandler(mux, maxHTTPBody))
}

// keepBrowsersOut refuses what a web page can make its user's browser send: a
// request from another origin, or to a name that the page's author has pointed here.
func (s *service) keepBrowsersOut(next http.Handler) http.Handler {
	own := (&url.URL{Host: s.address}).Hostname()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		site, origin := r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Origin")
		switch {
		case s.scheme == "http" && net.ParseIP(host) == nil && host != "localhost" && !strings.EqualFold(host, own):
			http.Error(w, "this server is not known by that name", http.StatusForbidden)
		case site != "" && site != "none" && site != "same-origin", origin != "" && origin != s.scheme+"://"+r.Host:
			http.Error(w, "requests from other sites are refused", http.StatusForbidden)
		default:
			w.Header().Set("X-Content-Type-Options", "nosniff")
			next.ServeHTTP(w, r)
		}
	})
}

func (s *service) healthz(w http.ResponseWriter, _ *http.Request) {
	err := s.node.Store.Err()
	if _, leader := s.cluster.Members(); err == nil && leader == 0 {
		err = errNoPlacement
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}

func writeJSON(w http.ResponseWriter, v any) error {
	w.Header().Set("Content-Type", "application/json")
	return errors.Join(http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)), json.NewEncoder(w).Encode(v))
}

type object = map[string]any

func (s *service) getConfig(w http.ResponseWriter, _ *http.Request) {
	_ = writeJSON(w, object{"storage": object{"api-version": 1}, "pessimistic-txn": object{"in-memory": s.node.Store.LocksInMemory()}})
}

// setConfig changes the one setting of TiKV's that perkv has, until a restart.
func (s *service) setConfig(w http.ResponseWriter, r *http.Request) {
	const inMemory = "pessimistic-txn.in-memory"
	var settings object
	err := json.NewDecoder(r.Body).Decode(&settings)
	value := fmt.Sprint(settings[inMemory])
	if err != nil || len(settings) != 1 || value != "true" && value != "false" {
		http.Error(w, "only "+inMemory+" can be set, to true or false", http.StatusBadRequest)
		return
	}
	s.node.Store.SetLocksInMemory(value == "true")
}

func (s *service) minResolvedTS(w http.ResponseWriter, r *http.Request) {
	ts, stores := s.safeTS(r.Context()), map[region.NodeID]uint64{}
	for _, n := range s.members() {
		stores[n.ID] = ts
	}
	_ = writeJSON(w, object{"min_resolved_ts": ts, "is_real_time": true, "stores_min_resolved_ts": stores})
}
