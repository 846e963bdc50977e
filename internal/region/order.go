package region

import (
	"fmt"

	"github.com/perkv/perkv/internal/tso"
)

// An Order is a change to a region. It has one of the fields after Config.
type Order struct {
	Region ID
	// Version and Config are of the region that the order was meant for.
	Version, Config uint64

	// Cuts split the region. The new parts take IDs from FirstID up.
	Cuts    [][]byte `json:",omitempty"`
	FirstID ID       `json:",omitempty"`
	// Freeze ends an empty region. Its leader fills in SafePoint.
	Freeze    bool          `json:",omitempty"`
	SafePoint tso.Timestamp `json:",omitempty"`
	// Absorb adds a frozen neighbour's span.
	Absorb *Descriptor `json:",omitempty"`
	// Move changes the replica on Node.
	Move Move   `json:",omitempty"`
	Node NodeID `json:",omitempty"`
	// Successor takes over as leader.
	Successor PeerID `json:",omitempty"`
}

// Order returns an order that does nothing yet.
func (d *Descriptor) Order() Order { return Order{Region: d.ID, Version: d.Version, Config: d.Config} }

// Fits reports whether the order was meant for the region as it is. A frozen one
// must stay as its neighbour is told that it is.
func (o *Order) Fits(d *Descriptor) bool {
	return o.Version == d.Version && o.Config == d.Config && (!d.Frozen || o.Successor != 0)
}

func (o *Order) String() string {
	switch {
	case o.Move != "":
		return fmt.Sprintf("region %d: %s on node %d", o.Region, o.Move, o.Node)
	case o.Successor != 0:
		return fmt.Sprintf("region %d: hand over to peer %d", o.Region, o.Successor)
	case o.Freeze:
		return fmt.Sprintf("region %d: freeze", o.Region)
	case o.Absorb != nil:
		return fmt.Sprintf("region %d: absorb region %d", o.Region, o.Absorb.ID)
	}
	return fmt.Sprintf("region %d: split at %d keys", o.Region, len(o.Cuts))
}
