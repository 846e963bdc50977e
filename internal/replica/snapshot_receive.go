package replica

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/region"
	"github.com/perkv/perkv/internal/span"
)

// A fill is a snapshot that a hollow replica is taking in. Its chunks are written
// in place. If it fails the replica stays hollow, and the next starts afresh.
type fill struct {
	stream uint64
	next   int
}

var (
	errRefused   = errors.New("snapshot refused")
	errNotNeeded = errors.New("the replica has got that far")
)

// ReceiveChunk takes part of a snapshot from another node's host. done says that
// the replica has everything up to the snapshot's index, durably.
func (h *Host) ReceiveChunk(chunk []byte) (done bool, err error) {
	var header chunkHeader
	size, n := binary.Uvarint(chunk)
	if n <= 0 || size > uint64(len(chunk)-n) || json.Unmarshal(chunk[n:n+int(size)], &header) != nil || header.Region == nil {
		return false, fmt.Errorf("%w: malformed header", errRefused)
	}
	if header.Number == 0 {
		h.collecting.Lock()
		defer h.collecting.Unlock()
		if err = h.do(func() error { return h.acceptOffer(&header) }); errors.Is(err, errNotNeeded) {
			return true, nil
		}
		return false, err
	}
	mods, err := codec.DecodeMods(chunk[n+int(size):])
	if err = cmp.Or(err, h.cfg.Engine.Admit(len(chunk))); err != nil {
		return false, err
	}
	h.cfg.Engine.AwaitCompactions()
	return header.Last, h.doIn(header.Region.ID, func(g *group) error { return g.takeChunk(&header, mods) })
}

// holders returns the replicas, but one, that have data in a span.
func (h *Host) holders(in span.Span, except *group) (holders []*group) {
	for _, g := range h.groups {
		if held := g.holds(); g != except && held != nil && held.Span.Overlaps(in) {
			holders = append(holders, g)
		}
	}
	return holders
}

func (h *Host) acceptOffer(offer *chunkHeader) error {
	d := offer.Region
	g := h.replica(d.ID, offer.To)
	if g == nil {
		return fmt.Errorf("%w: the replica was removed", errRefused)
	}
	switch term, _ := g.log.Term(offer.Index); {
	case !g.Hollow && (term == offer.IndexTerm || offer.Index <= g.Applied):
		return errNotNeeded
	case offer.Term < g.node.BasicStatus().GetTerm() || offer.Index < g.Truncated || offer.OnlyIfHollow && !g.Hollow:
		return fmt.Errorf("%w: it is out of date", errRefused)
	case g.leading || h.lingers(d):
		return fmt.Errorf("%w: requests are still running", errRefused)
	}
	for _, other := range h.holders(d.Span, g) {
		if !other.Hollow || other.Filling.Version > d.Version {
			other.wake() // it is about to split, or will find that it was removed
			return fmt.Errorf("%w: region %d is in the way", errRefused, other.id)
		}
		other.hollow()
	}
	g.hollow()
	h.wipe(d)
	h.filling.Add(1)
	g.Filling, g.fill = d, &fill{offer.Stream, 1}
	g.saveIdentity()
	return h.flush()
}

func (g *group) takeChunk(header *chunkHeader, mods []codec.Mod) error {
	h := g.host
	if g.fill == nil || *g.fill != (fill{header.Stream, header.Number}) {
		return fmt.Errorf("%w: chunk %d was not expected", errRefused, header.Number)
	}
	g.fill.next++
	// Not through the store, which takes each record for its key's newest.
	if err := h.cfg.Engine.Commit(engine.Batch{Lists: [][]codec.Mod{mods}, Lazy: true}); err != nil || !header.Last {
		return err
	}
	// Entries past the snapshot stay if they follow from it: they may have been acknowledged.
	if term, _ := g.log.Term(header.Index); term == header.IndexTerm {
		g.log.discard(header.Index)
	} else {
		g.log.discard(g.log.last())
		g.Truncated, g.TruncatedTerm = header.Index, header.IndexTerm
	}
	g.identity = identity{Peer: g.Peer, Region: header.Region, SafePoint: max(g.SafePoint, header.SafePoint)}
	g.Applied, g.fill = header.Index, nil
	h.store.RaiseSafePoint(g.SafePoint)
	g.restart(header.Term)
	g.expectLeader()
	h.filling.Add(-1)
	if err := h.flush(); err != nil || g.id == region.Placement || header.Number == 1 && len(mods) == 0 {
		return err
	}
	// Even if the span was empty before: memory may say that a key is absent.
	return h.store.Reload(g.Region.Span)
}
