package node

import (
	"cmp"
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/engine"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/tso"
)

// MemberRecord names the member record that says which cluster a directory belongs to.
const MemberRecord = "member"

// ErrMember refuses to open one node of a cluster by itself.
var ErrMember = errors.New("the directory is one node of a cluster, and its data alone may be incomplete or out of date")

// markerFile is empty, and says the same as the record. It lets Open refuse
// before Pebble has touched the directory.
const markerFile = "MEMBER"

func (c *Config) marker() (vfs.FS, string) {
	fs := cmp.Or(c.FS, vfs.Default)
	return fs, fs.PathJoin(c.Dir, markerFile)
}

func (c *Config) marked() bool {
	fs, path := c.marker()
	_, err := fs.Stat(path)
	return err == nil
}

func (c *Config) mark() error {
	fs, path := c.marker()
	f, err := fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return f.Close()
}

// Unmark must come before the member record is removed.
func (c *Config) Unmark() error {
	fs, path := c.marker()
	return fs.RemoveAll(path)
}

// StartMember is Start for a node of a cluster, which has no oracle of its own.
func StartMember(e *engine.Engine, cfg Config, now func(context.Context) (tso.Timestamp, error)) (n *Node, err error) {
	n = newNode(e, cfg)
	n.Now = now
	if n.Holds, err = gc.LoadHolds(e.MemberRecords(), 0, func() (tso.Timestamp, error) { return tso.At(n.cfg.Clock()), nil }); err == nil {
		n.Holds.Follow(gc.Horizon{})
		if err = cfg.mark(); err == nil {
			err = n.openStore()
		}
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return n, nil
}

// StartMemberGC is StartGC for a node of a cluster.
func (n *Node) StartMemberGC(cluster gc.Cluster) { n.startGC(gc.Config{Cluster: cluster}) }
