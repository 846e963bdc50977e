package cluster

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/perkv/perkv/internal/placement"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/replica"
)

// peers is a member's links to the other nodes, and its [replica.Network].
//
// It opens one connection to each, which carries the packets of all groups,
// snapshots and calls. A ping each tick says that the node is alive, so that
// groups need no heartbeats of their own while they sleep.
type peers struct {
	m    *member
	self caller

	mu    sync.RWMutex
	links map[region.NodeID]*link
	// removed nodes are not spoken to again.
	removed map[region.NodeID]bool
}

type link struct {
	address string
	conn    *grpc.ClientConn
	close   context.CancelFunc

	queue  chan []byte
	queued atomic.Int64 // bytes

	// heard is when the node last pinged, on the member's clock, or zero.
	heard atomic.Int64
	// returns counts the times that it has come back, however briefly it was away.
	returns atomic.Uint64
	// hungUp says that its stream has ended since, as it does at once when a process dies.
	hungUp atomic.Bool
	// placementTerm is the term in which it says that it leads placement, or zero.
	placementTerm atomic.Uint64
	// known is how the host was last told that the node is. It is the pinger's.
	known struct {
		alive   bool
		returns uint64
	}
}

const (
	// maxQueued is how many bytes may wait for a node before packets are dropped. Raft sends them again.
	maxQueued  = 64 << 20
	maxMessage = 128 << 20
)

// A packet's last byte says what the rest is.
const (
	packetRaft = 'r'
	packetPing = 'p'
)

func dial(cfg *Config, address string) (*grpc.ClientConn, error) {
	security := insecure.NewCredentials()
	if cfg.TLS != nil {
		security = credentials.NewTLS(NodeTLS(cfg.TLS))
	}
	return grpc.NewClient("passthrough:///"+address, append([]grpc.DialOption{
		grpc.WithTransportCredentials(security), grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: cfg.Tick / 2, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 5 * cfg.Tick}, MinConnectTimeout: 3 * time.Second,
		}),
		// The timeout also ends a connection whose data goes unacknowledged, which TCP would retry for minutes.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 3 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)),
	}, cfg.Dial...)...)
}

// NodeTLS returns the settings for connecting to another node, which must have a node's certificate.
func NodeTLS(own *tls.Config) *tls.Config {
	return &tls.Config{
		RootCAs: own.RootCAs, Certificates: own.Certificates, MinVersion: own.MinVersion,
		VerifyConnection: func(s tls.ConnectionState) error {
			if !IsNodeCertificate(s.PeerCertificates[0]) {
				return errNotNodeCertificate
			}
			return nil
		},
	}
}

func (p *peers) link(n region.NodeID) *link {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.links[n]
}

func (p *peers) isRemoved(n region.NodeID) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.removed[n]
}

// learn notes where a node is. firsthand is for a node's own word, which is
// newer than anyone else's. It returns the link, or nil if the node is removed.
func (p *peers) learn(n placement.Node, firsthand bool) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.links[n.ID]
	if n.Phase == placement.Removed && n.ID != p.self.Node {
		p.removed[n.ID] = true
	}
	gone := p.removed[n.ID] || p.m.stopped.Err() != nil
	if old != nil && !gone && (old.address == n.Address || !firsthand && (n.ID == p.self.Node || p.alive(old))) {
		return old
	}
	if delete(p.links, n.ID); old != nil {
		old.close()
	}
	if gone {
		return nil
	}
	conn, err := dial(p.m.cfg, n.Address)
	if err != nil {
		p.m.log.Error("cannot connect to a node", "node", n.ID, "address", n.Address, "error", err)
		return nil
	}
	l := &link{address: n.Address, conn: conn, queue: make(chan []byte, 1024)}
	var open context.Context
	open, l.close = context.WithCancel(p.m.stopped)
	p.links[n.ID] = l
	p.m.running.Go(func() {
		defer conn.Close()
		for n.ID != p.self.Node && open.Err() == nil {
			p.feed(open, n.ID, l)
			_ = sleep(open, p.m.cfg.Tick/2) // the loop sees the end
		}
		<-open.Done()
	})
	return l
}

// feed sends a link's packets until its stream breaks.
func (p *peers) feed(ctx context.Context, n region.NodeID, l *link) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := l.conn.NewStream(p.self.sign(ctx, n), &packetStream, "/"+serviceName+"/"+packetStream.StreamName)
	for err == nil {
		select {
		case packet := <-l.queue:
			l.queued.Add(-int64(len(packet)))
			if err = stream.SendMsg(wrapperspb.Bytes(packet)); err != nil {
				err = fromStatus(stream.RecvMsg(new(wrapperspb.BytesValue)))
				if errors.Is(err, placement.ErrRefused) {
					p.m.log.Warn("a node refuses this one", "node", n, "address", l.address, "error", err)
					_ = sleep(ctx, p.m.ticks(30)) // the caller sees the end
				}
				return
			}
		case <-ctx.Done():
			return
		}
	}
	for len(l.queue) > 0 { // they would be stale by the time they arrived
		l.queued.Add(-int64(len(<-l.queue)))
	}
}

func (l *link) send(packet []byte) {
	if l.queued.Load() < maxQueued {
		select {
		case l.queue <- packet:
			l.queued.Add(int64(len(packet)))
		default:
		}
	}
}

// Send implements [replica.Network].
func (p *peers) Send(to region.NodeID, packet []byte) {
	if l := p.link(to); l != nil {
		l.send(append(packet, packetRaft))
	}
}

const callChunk = "Chunk"

// SendChunk implements [replica.Network].
func (p *peers) SendChunk(ctx context.Context, to region.NodeID, chunk []byte) (done bool, _ error) {
	conn, err := p.m.Conn(to)
	if err != nil {
		return false, err
	}
	resp, err := invoke(ctx, conn, &p.self, to, callChunk, chunk)
	return len(resp) > 0, err
}

func (p *peers) receiveChunk(_ context.Context, _ region.NodeID, chunk []byte) ([]byte, error) {
	done, err := p.m.host.ReceiveChunk(chunk)
	if done {
		return []byte{1}, err
	}
	return nil, err
}

// Alive implements [replica.Network].
func (p *peers) Alive(n region.NodeID) bool { return n == p.self.Node || p.alive(p.link(n)) }

func (p *peers) alive(l *link) bool {
	return l != nil && l.heard.Load() != 0 && !l.hungUp.Load() && p.m.clock()-time.Duration(l.heard.Load()) < p.m.ticks(replica.SilenceTicks)
}

// silence returns how long a node has gone unheard since this one started.
func (p *peers) silence(n region.NodeID) time.Duration {
	if l := p.link(n); l != nil {
		return p.m.clock() - time.Duration(l.heard.Load())
	}
	return p.m.clock()
}

func (p *peers) receive(from caller, stream grpc.ServerStream) error {
	l := p.learn(placement.Node{ID: from.Node, Address: from.Address}, true)
	if l == nil {
		return refusal(ErrRemoved.Error())
	}
	// Only then is there a backoff. While gRPC is still setting up, the reset races with it over a map.
	if l.conn.GetState() == connectivity.TransientFailure {
		l.conn.ResetConnectBackoff()
	}
	defer l.hungUp.Store(true)
	for first := true; l == p.link(from.Node); {
		var packet wrapperspb.BytesValue
		if err := stream.RecvMsg(&packet); err != nil {
			return err
		}
		switch b := packet.Value; {
		case len(b) == 9 && b[8] == packetPing:
			l.placementTerm.Store(binary.BigEndian.Uint64(b))
			returned := first || !p.alive(l)
			l.heard.Store(int64(p.m.clock()))
			if l.hungUp.Store(false); returned {
				l.returns.Add(1)
			}
			first = false
		case len(b) > 0 && b[len(b)-1] == packetRaft:
			if err := p.m.host.Receive(from.Node, b[:len(b)-1]); err != nil {
				return err
			}
		}
	}
	return nil
}

// announce pings every node. A node whose disk hangs keeps silent, so that others take over.
func (p *peers) announce() {
	if p.m.host.Stalled() {
		return
	}
	ping := append(binary.BigEndian.AppendUint64(nil, p.m.placementTerm.Load()), packetPing)
	p.mu.RLock()
	defer p.mu.RUnlock()
	for n, l := range p.links {
		if n != p.self.Node {
			l.send(ping)
		}
	}
}

// watch tells the host of the nodes that have failed, returned or restarted.
func (p *peers) watch() {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for n, l := range p.links {
		returns, alive := l.returns.Load(), p.alive(l)
		if alive == l.known.alive && returns == l.known.returns {
			continue
		}
		if alive {
			p.m.log.Info("node is up", "node", n, "address", l.address)
		} else if l.known.alive {
			p.m.log.Warn("node is down", "node", n, "address", l.address)
		}
		l.known.alive, l.known.returns = alive, returns
		p.m.host.NodeChanged(n)
	}
}

// placementLeader returns the live node with the latest claim to lead placement, or zero.
func (p *peers) placementLeader() (leader region.NodeID) {
	term := p.m.placementTerm.Load()
	if term != 0 {
		leader = p.self.Node
	}
	p.mu.RLock()
	defer p.mu.RUnlock()
	for n, l := range p.links {
		if claimed := l.placementTerm.Load(); claimed > term && p.alive(l) {
			leader, term = n, claimed
		}
	}
	return leader
}
