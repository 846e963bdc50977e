// Package monitor shows a server's insides over HTTP: as metrics for Prometheus,
// and as a dashboard for people. Nothing in it changes data.
//
// The dashboard's script gets users' bytes already made printable, and
// timestamps as strings, since its numbers have only 53 bits.
package monitor

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/store"
)

// A Source is what a monitor looks at. Its measurements and lock waits are those
// of the one node.
type Source struct {
	Node    *node.Node
	Address string
	// Cluster is called for every scrape, and every few seconds for each dashboard.
	Cluster func(context.Context) Cluster
	Explore func(context.Context, store.ExploreRequest) (store.Exploration, error)
}

// A Monitor is safe for concurrent use.
type Monitor struct {
	source  Source
	history history
}

// New returns a monitor, whose charts are empty until it is Run.
func New(source Source) *Monitor {
	source.Node.Store.TimeEveryRead()
	return &Monitor{source: source}
}

//go:embed web
var web embed.FS

// Mount adds the monitor's paths to mux, which must keep other sites' requests out.
func (m *Monitor) Mount(mux *http.ServeMux) {
	assets, _ := fs.Sub(web, "web") // the name is valid
	files := http.FileServerFS(assets)
	for path, handler := range map[string]http.Handler{
		"/{$}":                    files,
		"/dashboard/{file}":       http.StripPrefix("/dashboard", files),
		"/dashboard/api/overview": answer(m.overview),
		"/dashboard/api/cluster":  answer(m.cluster),
		"/dashboard/api/key":      answer(m.key),
		"/metrics":                m.prometheus(),
	} {
		mux.Handle("GET "+path, confine(handler))
	}
}

// contentPolicy lets the page load only its own files. Under Trusted Types it
// cannot turn a string into markup, even by mistake.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

func confine(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// A badInput is the fault of what the user typed.
type badInput struct{ error }

func answer[T any](build func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v, err := build(r)
		if _, bad := errors.AsType[badInput](err); bad {
			http.Error(w, err.Error(), http.StatusBadRequest)
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(v) // fails only if the browser has gone
		}
	}
}

func (m *Monitor) status(ctx context.Context) (backend.Status, error) {
	return backend.Local{Node: m.source.Node}.Status(ctx)
}
