package servertest

import (
	"bytes"
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// A Network lies between the nodes of a cluster. Clients reach every node regardless.
// It is safe for concurrent use.
type Network struct {
	mu      sync.Mutex
	rng     *rand.Rand
	weather Weather
	cut     map[[2]string]bool
	deaf    string
}

// Weather is how badly a network treats each message.
type Weather struct {
	// Drop and Duplicate are probabilities.
	Drop, Duplicate float64
	// Delay is the most that a message is held back, and so overtaken by others.
	Delay time.Duration
}

// NewNetwork returns one that delivers everything.
func NewNetwork(seed uint64) *Network {
	return &Network{rng: rand.New(rand.NewPCG(seed, 2)), cut: map[[2]string]bool{}}
}

// SetWeather changes the weather.
func (n *Network) SetWeather(w Weather) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.weather = w
}

// Cut loses everything from one address to another, but not the other way.
func (n *Network) Cut(from, to string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut[[2]string{from, to}] = true
}

const anywhere = "*"

// Isolate loses everything to and from an address.
func (n *Network) Isolate(address string) {
	n.Cut(address, anywhere)
	n.Cut(anywhere, address)
}

// DropRaft loses the Raft messages to one address, while its pings and calls go on.
func (n *Network) DropRaft(to string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.deaf = to
}

func (n *Network) isDeaf(to string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.deaf == to
}

// Heal undoes every cut.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cut)
	n.deaf = ""
}

func (n *Network) rejoin(address string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.cut, [2]string{address, anywhere})
	delete(n.cut, [2]string{anywhere, address})
}

// fate returns the delay of each copy of a message that arrives.
func (n *Network) fate(from, to string) (delays []time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case from == to:
		return []time.Duration{0}
	case n.cut[[2]string{from, to}] || n.cut[[2]string{from, anywhere}] || n.cut[[2]string{anywhere, to}] || n.rng.Float64() < n.weather.Drop:
		return nil
	}
	for first := true; first || len(delays) == 1 && n.rng.Float64() < n.weather.Duplicate; first = false {
		// Most messages are prompt, and a few very late.
		r := n.rng.Float64()
		delays = append(delays, time.Duration(r*r*r*r*float64(n.weather.Delay)))
	}
	return delays
}

var errLost = status.Error(codes.Unavailable, "lost by the test's network")

// Options puts the network into the connections of the node whose address from returns.
func (n *Network) Options(from func() string) []grpc.DialOption {
	target := func(cc *grpc.ClientConn) string { return strings.TrimPrefix(cc.Target(), "passthrough:///") }
	call := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		err := errLost
		for _, delay := range n.fate(from(), target(cc)) {
			time.Sleep(delay)
			err = invoke(ctx, method, req, reply, cc, opts...)
		}
		if n.fate(target(cc), from()) == nil {
			return errLost
		}
		return err
	}
	stream := func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		s, err := open(ctx, desc, cc, method, opts...)
		if err != nil {
			return nil, err
		}
		return &lossyStream{ClientStream: s, fate: func(m any) []time.Duration {
			if packet, _ := m.(*wrapperspb.BytesValue); n.isDeaf(target(cc)) && !bytes.HasSuffix(packet.GetValue(), []byte("p")) {
				return nil
			}
			return n.fate(from(), target(cc))
		}}, nil
	}
	return []grpc.DialOption{grpc.WithUnaryInterceptor(call), grpc.WithStreamInterceptor(stream)}
}

type lossyStream struct {
	grpc.ClientStream
	fate func(message any) []time.Duration

	mu  sync.Mutex
	err error
}

func (s *lossyStream) SendMsg(m any) error {
	send := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.err == nil {
			s.err = s.ClientStream.SendMsg(m)
		}
	}
	for _, delay := range s.fate(m) {
		if delay == 0 {
			send()
		} else {
			time.AfterFunc(delay, send)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}
