package perkv

import (
	"context"
	"slices"
	"time"

	"github.com/perkv/perkv/internal/node"
)

// ErrClusterMember refuses to Open the directory of one node of a cluster.
var ErrClusterMember = node.ErrMember

// A Node is one server.
type Node struct {
	ID      uint64
	Address string
	// Up says that it answers, and Leaving that its replicas are being moved away.
	// LeadsPlacement says that it issues the timestamps and decides where regions go.
	Up, Leaving, LeadsPlacement bool
	// Replicas counts the regions that it has a copy of, and Leaders those that it serves.
	Replicas, Leaders int
	DiskBytes         int64
}

// RemoveNode moves a node's replicas to the other nodes of its cluster, and
// returns once the node is removed. It refuses if the others could not keep a
// quorum of everything. Once begun, the removal goes on even if ctx ends.
func (db *DB) RemoveNode(ctx context.Context, id uint64) error {
	if err := db.writable(ctx); err != nil {
		return err
	}
	if err := db.backend.RemoveNode(ctx, id); err != nil {
		return err
	}
	for {
		// An error may only be that the node that was asked is the one that has gone.
		if s, err := db.Status(ctx); err == nil && !slices.ContainsFunc(s.Nodes, func(n Node) bool { return n.ID == id }) {
			return nil
		}
		time.Sleep(200 * time.Millisecond)
		if err := db.writable(ctx); err != nil {
			return err
		}
	}
}
