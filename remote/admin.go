package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/check"
	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
	"github.com/perkv/perkv/internal/tso"
	"github.com/perkv/perkv/internal/wire"
)

// admin makes the calls that are perkv's own.
type admin struct {
	// members returns the URLs to try, in order.
	members   func() []string
	transport *http.Transport
	closed    atomic.Bool
}

func (a *admin) init(opts *Options) (err error) {
	a.transport = &http.Transport{DialContext: (&net.Dialer{Timeout: requestTimeout}).DialContext}
	if opts.CAFile != "" || opts.CertFile != "" || opts.KeyFile != "" {
		a.transport.TLSClientConfig, err = wire.LoadTLS(opts.CAFile, opts.CertFile, opts.KeyFile)
	}
	return err
}

func (a *admin) disconnect() {
	a.closed.Store(true)
	a.transport.CloseIdleConnections()
}

// post goes to the first member that answers. Every call can be made twice.
func (a *admin) post(ctx context.Context, name string, body []byte) (_ *http.Response, failures error) {
	for _, url := range a.members() {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, url+wire.AdminPath+name, bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		resp, err := a.transport.RoundTrip(req)
		if err == nil {
			return resp, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, failures
}

// call gives each reply to take, until it returns false.
func (a *admin) call(ctx context.Context, name string, args wire.AdminRequest, take func(*wire.AdminReply) bool) error {
	if a.closed.Load() {
		return errs.ErrClosed
	}
	body, err := json.Marshal(args)
	if err != nil {
		return err
	}
	resp, err := a.post(ctx, name, body)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	defer resp.Body.Close()
	return wire.ReadAdminReplies(ctx, name, resp, take)
}

func (a *admin) Collect(ctx context.Context) error {
	return a.call(ctx, wire.AdminCollect, wire.AdminRequest{}, nil)
}

func (a *admin) Hold(ctx context.Context, name string, ts tso.Timestamp, ttl time.Duration) error {
	return a.call(ctx, wire.AdminHold, wire.AdminRequest{Name: name, TS: ts, TTL: ttl}, nil)
}

func (a *admin) ReleaseHold(ctx context.Context, name string) error {
	return a.call(ctx, wire.AdminReleaseHold, wire.AdminRequest{Name: name}, nil)
}

func (a *admin) Status(ctx context.Context) (status backend.Status, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err = a.call(ctx, wire.AdminStatus, wire.AdminRequest{}, func(r *wire.AdminReply) bool {
		status = *cmp.Or(r.Status, &status)
		return true
	})
	return status, err
}

func (a *admin) Inspect(ctx context.Context, key []byte) (records store.Records, err error) {
	err = a.call(ctx, wire.AdminInspect, wire.AdminRequest{Key: key}, func(r *wire.AdminReply) bool {
		records = *cmp.Or(r.Records, &records)
		return true
	})
	return records, err
}

func (a *admin) History(ctx context.Context, key []byte, yield func(backend.Version) bool) error {
	return a.call(ctx, wire.AdminHistory, wire.AdminRequest{Key: key}, func(r *wire.AdminReply) bool {
		return r.Version == nil || yield(*r.Version)
	})
}

func (a *admin) Check(ctx context.Context, spans []span.Span, yield func(check.Report) bool) error {
	return a.call(ctx, wire.AdminCheck, wire.AdminRequest{Spans: spans}, func(r *wire.AdminReply) bool {
		return r.Check == nil || yield(*r.Check)
	})
}

func (a *admin) Locks(ctx context.Context, spans []span.Span, limit int) (locks backend.Locks, err error) {
	err = a.call(ctx, wire.AdminLocks, wire.AdminRequest{Spans: spans, Limit: limit}, func(r *wire.AdminReply) bool {
		locks = *cmp.Or(r.Locks, &locks)
		return true
	})
	return locks, err
}

func (a *admin) RemoveNode(ctx context.Context, id uint64) error {
	return a.call(ctx, wire.AdminRemoveNode, wire.AdminRequest{Node: id}, nil)
}
