package server_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/pingcap/kvproto/pkg/pdpb"
	"github.com/tikv/client-go/v2/config"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
	"github.com/perkv/perkv/internal/wire"
)

func request(method, url, body string) *http.Request {
	req := must(http.NewRequest(method, url, strings.NewReader(body)))
	req.Close = true
	return req
}

// fetch returns a zero code and the error's text if there is no answer.
func fetch(t testing.TB, through http.RoundTripper, req *http.Request) (code int, body string) {
	resp, err := through.RoundTrip(req.WithContext(t.Context()))
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	return resp.StatusCode, string(must(io.ReadAll(resp.Body)))
}

func TestWebPagesCanNeitherReadNorChange(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, server.Config{})
	_, port, _ := net.SplitHostPort(s.Addr)
	const change = `{"pessimistic-txn.in-memory": false}`
	// Every request goes to the test's server. Only its headers name another.
	send := func(method, path, host string, headers ...string) (int, string) {
		req := request(method, "http://"+s.Addr+path, change)
		req.Host = host
		for i := 0; i < len(headers); i += 2 {
			req.Header.Set(headers[i], headers[i+1])
		}
		return fetch(t, http.DefaultTransport, req)
	}
	rebound := "page.example:" + port
	for _, page := range [][]string{
		{s.Addr, "Origin", "http://page.example"},
		{s.Addr, "Origin", "null"},
		{s.Addr, "Origin", "http://127.0.0.1:1"},
		{s.Addr, "Sec-Fetch-Site", "cross-site"},
		{s.Addr, "Sec-Fetch-Site", "same-site"},
		{rebound},
		{rebound, "Origin", "http://" + rebound, "Sec-Fetch-Site", "same-origin"},
	} {
		for _, call := range [][2]string{{"GET", "/config"}, {"POST", "/config"}, {"OPTIONS", "/config"}, {"POST", wire.AdminPath + "status"}} {
			if code, body := send(call[0], call[1], page[0], page[1:]...); code != http.StatusForbidden {
				t.Errorf("%v from %v: got %d %s", call, page, code, body)
			}
		}
	}
	_, body := send("GET", "/config", "localhost:"+port, "Sec-Fetch-Site", "none")
	wantText(t, body, `"in-memory":true`)
	send("POST", "/config", s.Addr)
	_, body = send("GET", "/config", s.Addr)
	wantText(t, body, `"in-memory":false`)
}

// All of these are refused before anything listens.
func TestUnsafeAddressesAreRefused(t *testing.T) {
	t.Parallel()
	start := func(cfg server.Config) error {
		cfg.Node = node.Config{Dir: t.TempDir()}
		s, err := server.Start(t.Context(), cfg)
		if err == nil {
			noErr(t, s.Close())
		}
		return err
	}
	for _, listen := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		if err := start(server.Config{Listen: listen}); !errors.Is(err, server.ErrUnsafe) {
			t.Errorf("listen on %s: got %v", listen, err)
		}
		wantText(t, start(server.Config{Listen: listen, Insecure: true}), "advertised")
	}
}

// Not parallel: client-go takes its certificates from a global.
func TestMutualTLS(t *testing.T) {
	certs, other := servertest.NewCerts(t), servertest.NewCerts(t)
	s := servertest.Start(t, server.Config{TLS: certs.Server})
	t.Cleanup(config.UpdateGlobal(func(c *config.Config) {
		c.Security = config.NewSecurity(certs.CAFile, certs.CertFile, certs.KeyFile, nil)
	}))
	c := newClient(t, s.Addr)
	twoPhase.set(t, c, "v", "k")
	wantEqual(t, contents(t, c, latest), "k=v")
	wantText(t, must(c.GetSafePointKV().GetWithPrefix("none")), "[]")

	// As a browser would, this offers HTTP/2 as well.
	healthz := func(scheme string, cfg *tls.Config) int {
		code, _ := fetch(t, &http.Transport{TLSClientConfig: cfg.Clone(), ForceAttemptHTTP2: true}, request("GET", scheme+"://"+s.Addr+"/healthz", ""))
		return code
	}
	members := func(creds credentials.TransportCredentials) error {
		conn := must(grpc.NewClient(s.Addr, grpc.WithTransportCredentials(creds)))
		defer conn.Close()
		return errOf(pdpb.NewPDClient(conn).GetMembers(t.Context(), &pdpb.GetMembersRequest{}))
	}
	wantEqual(t, healthz("https", certs.Client), http.StatusOK)
	noErr(t, members(credentials.NewTLS(certs.Client)))
	wantEqual(t, healthz("http", nil), 0)
	wantCode(t, members(insecure.NewCredentials()), codes.Unavailable)
	for _, presented := range [][]tls.Certificate{nil, other.Client.Certificates} {
		stranger := &tls.Config{RootCAs: certs.Client.RootCAs, Certificates: presented}
		wantEqual(t, healthz("https", stranger), 0)
		wantCode(t, members(credentials.NewTLS(stranger)), codes.Unavailable)
	}
}
