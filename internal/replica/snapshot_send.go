package replica

import (
	"cmp"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/tso"
)

// A snapshot goes as chunks, each sent when the last is answered. A chunk is the
// size of its header, the header as JSON, and modifications. The first is only an offer.
type chunkHeader struct {
	Region *region.Descriptor
	To     region.PeerID
	// Index and IndexTerm are of the last entry applied, and Term is the sender's.
	Index, IndexTerm, Term uint64
	SafePoint              tso.Timestamp
	// OnlyIfHollow is for an answer to a request that may have been met since.
	OnlyIfHollow bool

	Stream uint64
	Number int
	Last   bool `json:",omitempty"`
}

const (
	chunkSize    = 1 << 20
	chunkTimeout = 30 * time.Second
	// maxSending is how many snapshots a node sends at once.
	maxSending = 4
)

func (g *group) sendSnapshot(to region.Peer, f *follower) {
	h := g.host
	if h.sending >= maxSending || !h.cfg.Network.Alive(to.Node) || h.flush() != nil {
		return
	}
	data := h.cfg.Engine.Snapshot()
	if err := data.Pin(); err != nil {
		h.fail(err)
		return
	}
	// Even before its first commit, for which a new leader may need this very follower.
	indexTerm, _ := g.log.Term(g.Applied)
	// The safe point is read after the data is fixed, so that it covers all that was collected.
	header := chunkHeader{
		Region: g.Region, To: to.ID, Index: g.Applied, IndexTerm: indexTerm, Term: g.ledTerm, SafePoint: h.store.SafePoint(),
		OnlyIfHollow: !f.outrun, Stream: rand.Uint64(),
	}
	h.sending++
	f.sending = header.Index
	h.running.Go(func() {
		err := h.stream(to.Node, header, &data)
		data.Release()
		h.inbox.put(event{call: func() {
			h.sending--
			if f.sending = 0; g.leading && g.followers[to.ID] == f {
				g.sentSnapshot(&header, f, err)
			}
		}})
	})
}

func (g *group) sentSnapshot(header *chunkHeader, f *follower, err error) {
	// A follower that still needs one will say so again. What it said before may still be on its way.
	f.needsSnapshot, f.outrun, f.retryAt = false, false, g.host.now+g.host.ticks(2)
	if g.wake(); err != nil {
		g.host.cfg.Logger.Debug("snapshot not delivered", "region", g.id, "peer", header.To, "error", err)
		g.node.ReportSnapshot(uint64(header.To), raft.SnapshotFailure)
		return
	}
	g.node.ReportSnapshot(uint64(header.To), raft.SnapshotFinish)
	_ = g.node.Step(&raftpb.Message{Type: raftpb.MsgAppResp.Enum(), From: new(uint64(header.To)), Term: &header.Term, Index: &header.Index})
	g.probing = true
}

// stream returns nil once the receiver has everything up to the snapshot's index.
func (h *Host) stream(to region.NodeID, header chunkHeader, data *engine.Snapshot) (failure error) {
	var mods []byte
	done := false
	send := func() {
		ctx, cancel := context.WithTimeout(h.stopped, chunkTimeout)
		defer cancel()
		head := encodeJSON(header)
		chunk := slices.Concat(binary.AppendUvarint(nil, uint64(len(head))), head, mods)
		header.Number, mods = header.Number+1, mods[:0]
		done, failure = h.cfg.Network.SendChunk(ctx, to, chunk)
	}
	send()
	for _, x := range extents(header.Region) {
		if done || failure != nil {
			return failure
		}
		err := data.Entries(x.Family, x.Span, false, func(key []byte, ts tso.Timestamp, value []byte) bool {
			if mods = codec.AppendMods(mods, codec.Mod{Family: x.Family, Key: key, TS: ts, Value: value}); len(mods) >= chunkSize {
				send()
			}
			return failure == nil
		})
		failure = cmp.Or(err, failure)
	}
	if header.Last = true; failure == nil {
		send()
	}
	return failure
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
