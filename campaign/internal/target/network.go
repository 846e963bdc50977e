package target

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// A network has a TCP proxy in front of each node. Nodes advertise their proxies,
// so every connection passes through one, whichever process it is from.
//
// A route that is cut holds its bytes back, as TCP would, and delivers them late.
// Nodes send each other Raft's messages on connections of their own, so cutting
// those of one node to another is a one-way partition.
type network struct {
	mu      sync.Mutex
	changed sync.Cond
	cut     map[route]bool
	pipes   map[*pipe]struct{}
	running sync.WaitGroup
}

// A route is from one advertised address, or from the clients, to another.
type route struct{ from, to string }

const clients = "clients"

// A pipe is one connection. Its route, closed and stranded are guarded by the network's mu.
type pipe struct {
	route
	caller, server net.Conn
	closed         bool
	// stranded, unless zero, is how late the caller's last words are to arrive.
	stranded time.Duration
}

func newNetwork() *network {
	n := &network{cut: map[route]bool{}, pipes: map[*pipe]struct{}{}}
	n.changed.L = &n.mu
	return n
}

type proxy struct {
	net.Listener
	// backend is where the node listens, or nil while it is down.
	backend atomic.Pointer[string]
}

func (p *proxy) address() string { return p.Addr().String() }

func (n *network) listen() (*proxy, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &proxy{Listener: l}
	n.running.Go(func() {
		for {
			caller, err := l.Accept()
			if err != nil {
				return
			}
			n.running.Go(func() { n.carry(caller, p) })
		}
	})
	return p, nil
}

func (n *network) change(fn func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	fn()
	n.changed.Broadcast()
}

func (n *network) carry(caller net.Conn, to *proxy) {
	defer caller.Close()
	backend := to.backend.Load()
	if backend == nil {
		return
	}
	server, err := net.Dial("tcp", *backend)
	if err != nil {
		return
	}
	defer server.Close()
	p := &pipe{route: route{to: to.address()}, caller: caller, server: server}
	n.change(func() { n.pipes[p] = struct{}{} })
	defer n.change(func() { delete(n.pipes, p) })
	n.running.Go(func() {
		n.relay(p, server, caller)
		_ = caller.Close() // which ends the other direction
	})
	from, opening := identify(caller, server)
	n.change(func() { p.from = from })
	if unsent, delay := n.relay(p, io.MultiReader(opening, caller), server); delay > 0 {
		rest, _ := io.ReadAll(caller) // until it is hung up on
		n.linger(p, delay)
		_, _ = server.Write(append(unsent, rest...)) // the server may be gone by now
		n.linger(p, 100*time.Millisecond)            // or it would cancel the requests
	}
}

// relay copies until an end fails. If the pipe is stranded, it returns what it has not sent.
func (n *network) relay(p *pipe, from io.Reader, to net.Conn) (unsent []byte, delay time.Duration) {
	for buffer := make([]byte, 16<<10); ; {
		size, err := from.Read(buffer)
		n.mu.Lock()
		for n.cut[p.route] && !p.closed {
			n.changed.Wait()
		}
		delay := p.stranded
		n.mu.Unlock()
		if delay > 0 {
			return buffer[:size], delay
		}
		if _, failure := to.Write(buffer[:size]); err != nil || failure != nil {
			return nil, 0
		}
	}
}

func (n *network) linger(p *pipe, d time.Duration) {
	over := false
	defer time.AfterFunc(d, func() { n.change(func() { over = true }) }).Stop()
	n.mu.Lock()
	defer n.mu.Unlock()
	for !over && !p.closed {
		n.changed.Wait()
	}
}

// identify passes on the handshake of a connection, up to its first request, which
// is signed if it is from a node. It returns what it has read and not passed on.
func identify(caller io.Reader, server io.Writer) (from string, unsent *bytes.Buffer) {
	unsent = new(bytes.Buffer)
	caller = io.TeeReader(caller, unsent)
	if _, err := io.CopyN(io.Discard, caller, int64(len(http2.ClientPreface))); err != nil || unsent.String() != http2.ClientPreface {
		return clients, unsent
	}
	frames := http2.NewFramer(nil, caller)
	frames.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	for {
		_, _ = unsent.WriteTo(server) // a failure will show again
		frame, err := frames.ReadFrame()
		if err != nil {
			return clients, unsent
		}
		if request, ok := frame.(*http2.MetaHeadersFrame); ok {
			return signer(request), unsent
		}
	}
}

func signer(request *http2.MetaHeadersFrame) string {
	for _, field := range request.Fields {
		var caller struct{ Address string }
		if signature, _ := base64.RawStdEncoding.DecodeString(field.Value); field.Name == "perkv-caller-bin" && json.Unmarshal(signature, &caller) == nil {
			return caller.Address
		}
	}
	return clients
}

func (n *network) sever(routes ...route) {
	n.change(func() {
		for _, r := range routes {
			n.cut[r] = r.from != r.to
		}
	})
}

func (n *network) heal() { n.change(func() { clear(n.cut) }) }

// strand breaks about half of the clients' connections, at the next reply or after a
// moment. Requests that had run are then sent again, and those that were on their way
// arrive up to maxDelay late, after their clients have tried again or given up.
func (n *network) strand(rng *rand.Rand, maxDelay time.Duration) {
	n.change(func() {
		for p := range n.pipes {
			if p.from == clients && p.stranded == 0 && rng.IntN(2) == 0 {
				r := rng.Float64()
				p.stranded = 1 + time.Duration(r*r*r*float64(maxDelay))
				time.AfterFunc(30*time.Millisecond, func() { _ = p.caller.Close() })
			}
		}
	})
}

// close comes after the proxies and the nodes are closed.
func (n *network) close() {
	n.change(func() {
		clear(n.cut)
		for p := range n.pipes {
			p.closed = true
			_, _ = p.caller.Close(), p.server.Close() // either may be closed already
		}
	})
	n.running.Wait()
}
