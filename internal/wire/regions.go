package wire

import (
	"github.com/pingcap/kvproto/pkg/metapb"

	"github.com/perkv/perkv/internal/region"
)

// Region describes a region, with its bounds in memcomparable form.
func Region(d *region.Descriptor) *metapb.Region {
	r := &metapb.Region{
		Id: uint64(d.ID), StartKey: region.EncodeBound(d.Span.Start), EndKey: region.EncodeBound(d.Span.End),
		RegionEpoch: &metapb.RegionEpoch{ConfVer: d.Config, Version: d.Version},
	}
	for _, p := range d.Peers {
		r.Peers = append(r.Peers, Peer(p))
	}
	return r
}

// Peer describes a peer. The zero one is nil.
func Peer(p region.Peer) *metapb.Peer {
	if p.ID == 0 {
		return nil
	}
	peer := &metapb.Peer{Id: uint64(p.ID), StoreId: uint64(p.Node)}
	if p.Learner {
		peer.Role = metapb.PeerRole_Learner
	}
	return peer
}

// Leader names a region's leader or, if none is known, a voter to start asking at.
// Some clients cannot do without one.
func Leader(s *region.Status) *metapb.Peer {
	for _, p := range s.Peers {
		if p.ID == s.Leader || s.Leader == 0 && !p.Learner {
			return Peer(p)
		}
	}
	return nil
}
