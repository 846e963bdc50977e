package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/net/netutil"
)

// ErrUnsafe refuses to serve where anyone could connect.
var ErrUnsafe = errors.New("an address beyond loopback needs mutual TLS, or an explicit choice to go without")

// A listener shares one port between gRPC and HTTP. It ends TLS itself, so that
// gRPC's connections can go to gRPC's own transport, which is the faster.
type listener struct {
	net.Listener
	tls        *tls.Config
	grpc, http chan net.Conn
	closed     context.Context
	close      context.CancelFunc
}

// listen also returns the address to advertise.
func listen(cfg *Config) (*listener, string, error) {
	addr, err := net.ResolveTCPAddr("tcp", cfg.Listen)
	switch {
	case err != nil:
		return nil, "", err
	case !addr.IP.IsLoopback() && cfg.TLS == nil && !cfg.Insecure:
		return nil, "", fmt.Errorf("listen on %s: %w", cfg.Listen, ErrUnsafe)
	case (addr.IP == nil || addr.IP.IsUnspecified()) && cfg.Advertise == "":
		return nil, "", fmt.Errorf("listen on %s: clients must be told one address, so one must be advertised", cfg.Listen)
	}
	if _, _, err := net.SplitHostPort(cfg.Advertise); err != nil && cfg.Advertise != "" {
		return nil, "", fmt.Errorf("advertise: %w", err)
	}
	inner, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return nil, "", err
	}
	l := &listener{Listener: netutil.LimitListener(inner, maxConnections)}
	l.closed, l.close = context.WithCancel(context.Background())
	l.grpc, l.http = make(chan net.Conn), make(chan net.Conn)
	if cfg.TLS != nil {
		// HTTP/1.1 first, so that a browser, which offers both, does not land in gRPC.
		l.tls = cfg.TLS.Clone()
		l.tls.NextProtos = []string{"http/1.1", "h2"}
	}
	// The host as it was given, since certificates name it, and the port as it turned out.
	host, _, _ := net.SplitHostPort(cfg.Listen)
	_, port, _ := net.SplitHostPort(inner.Addr().String())
	return l, cmp.Or(cfg.Advertise, net.JoinHostPort(host, port)), nil
}

func (l *listener) Close() error {
	l.close()
	return l.Listener.Close()
}

func (l *listener) run(log *slog.Logger) {
	var sorting sync.WaitGroup
	defer sorting.Wait()
	for l.closed.Err() == nil {
		conn, err := l.Accept()
		if err != nil {
			if l.closed.Err() == nil {
				log.Error("cannot accept a connection", "error", err)
				time.Sleep(100 * time.Millisecond) // such as for want of file descriptors
			}
			continue
		}
		sorting.Go(func() {
			if err := l.sort(conn); err != nil {
				log.Debug("connection dropped", "from", conn.RemoteAddr(), "error", errors.Join(err, conn.Close()))
			}
		})
	}
}

// sort hands a connection to the branch that its first bytes are for.
func (l *listener) sort(raw net.Conn) error {
	defer context.AfterFunc(l.closed, func() { _ = raw.Close() })()
	conn := raw
	if l.tls != nil {
		conn = tls.Server(raw, l.tls)
	}
	const http2Start = "PRI "
	start := make([]byte, len(http2Start))
	if err := conn.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, start); err != nil {
		return err
	}
	if err := conn.SetDeadline(time.Time{}); err != nil {
		return err
	}
	to := l.http
	if string(start) == http2Start {
		to = l.grpc
	}
	select {
	case to <- &replayConn{conn, io.MultiReader(bytes.NewReader(start), conn)}:
		return nil
	case <-l.closed.Done():
		return net.ErrClosed
	}
}

type replayConn struct {
	net.Conn
	reader io.Reader
}

func (c *replayConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// RemoteAddr also carries the other end's certificate, which gRPC would not know of.
func (c *replayConn) RemoteAddr() net.Addr {
	if secure, ok := c.Conn.(*tls.Conn); ok {
		return certifiedAddr{secure.RemoteAddr(), secure.ConnectionState().PeerCertificates[0]}
	}
	return c.Conn.RemoteAddr()
}

// A certifiedAddr is a [cluster.Certified].
type certifiedAddr struct {
	net.Addr
	certificate *x509.Certificate
}

func (a certifiedAddr) Certificate() *x509.Certificate { return a.certificate }

// A branch is the listener that one protocol's server sees.
type branch struct {
	addr  net.Addr
	conns chan net.Conn
	open  context.Context
}

func (b *branch) Accept() (net.Conn, error) {
	select {
	case conn := <-b.conns:
		return conn, nil
	case <-b.open.Done():
		return nil, net.ErrClosed
	}
}

func (b *branch) Addr() net.Addr { return b.addr }
func (*branch) Close() error     { return nil }
