package replica

import (
	"encoding/binary"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/perkv/perkv/internal/region"
)

// A packet is a run of letters. A letter is a Raft message behind an envelope of
// the group, the flags, the sender's truncated index and the message's size.
type letter struct {
	from  region.NodeID
	group region.ID
	flags flags
	// truncated is how much of its log the sender has let go.
	truncated uint64
	*raftpb.Message
}

type flags byte

const (
	// flagSleep, on a heartbeat, says that no more will follow.
	flagSleep flags = 1 << iota
	// flagHollow says that the sender needs a snapshot.
	flagHollow
)

const envelopeSize = 8 + 1 + 8 + 4

func (l *letter) append(packet []byte) ([]byte, error) {
	packet = append(binary.BigEndian.AppendUint64(packet, uint64(l.group)), byte(l.flags))
	packet = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(packet, l.truncated), 0)
	start := len(packet)
	packet, err := proto.MarshalOptions{}.MarshalAppend(packet, l.Message)
	binary.BigEndian.PutUint32(packet[start-4:], uint32(len(packet)-start))
	return packet, err
}

// Receive takes a packet from another node's host.
func (h *Host) Receive(from region.NodeID, packet []byte) error {
	var events []event
	for len(packet) > 0 {
		if len(packet) < envelopeSize || uint64(len(packet)-envelopeSize) < uint64(binary.BigEndian.Uint32(packet[17:])) {
			return fmt.Errorf("a packet from node %d is cut short", from)
		}
		l := &letter{from, region.ID(binary.BigEndian.Uint64(packet)), flags(packet[8]), binary.BigEndian.Uint64(packet[9:]), new(raftpb.Message)}
		end := envelopeSize + int(binary.BigEndian.Uint32(packet[17:]))
		if err := proto.Unmarshal(packet[envelopeSize:end], l.Message); err != nil {
			return fmt.Errorf("a packet from node %d: %w", from, err)
		}
		events, packet = append(events, event{letter: l}), packet[end:]
	}
	if !h.Stalled() { // or the inbox would grow without bound
		h.inbox.put(events...)
	}
	return nil
}

// maxPacket is the size at which a packet is sent without waiting for the end of the turn.
const maxPacket = 1 << 20

func (g *group) send(m *raftpb.Message) {
	h, to := g.host, g.nodeOf(region.PeerID(m.GetTo()))
	if to == 0 {
		return
	}
	l := letter{group: g.id, truncated: g.Truncated, Message: m}
	if g.asleep && g.leading {
		l.flags |= flagSleep
	}
	if g.Hollow {
		l.flags |= flagHollow
	}
	box := h.prompt
	if g.leading && g.change == nil && slices.Contains(g.spare, region.PeerID(m.GetTo())) {
		if box = h.unhurried; len(box) == 0 {
			h.mailman.Reset(h.cfg.Tick / spareShare)
		}
	}
	packet, err := l.append(box[to])
	if box[to] = packet; len(packet) >= maxPacket {
		h.post(box)
	}
	h.fail(err)
}

// An outbox has the packet that is gathering for each node.
type outbox map[region.NodeID][]byte

// spareShare is the part of a tick that letters to a spare follower gather for.
// If a follower that is needed stalls, that is all that a write waits longer.
const spareShare = 32

func (h *Host) post(box outbox) {
	for to, packet := range box {
		h.cfg.Network.Send(to, packet)
	}
	clear(box)
}

// deliver gives a letter to its replica, which it creates if need be. A node may
// be asked for its vote before it has any of the group's data.
func (h *Host) deliver(l *letter) {
	if g := h.replica(l.group, region.PeerID(l.GetTo())); g != nil {
		g.receive(l)
	}
}

// replica returns the group in which this node is the given peer, or nil if it no longer is.
func (h *Host) replica(id region.ID, peer region.PeerID) *group {
	g := h.groups[id]
	if g != nil && g.Peer < peer {
		g.destroy() // it has been removed, and added again
		g = nil
	}
	switch {
	case g == nil && peer > h.left[id]:
		g = h.addGroup(id, identity{Peer: peer, Hollow: true}, position{}, nil)
		g.saveIdentity()
	case g == nil || g.Peer != peer:
		return nil
	}
	return g
}
