package client

import (
	"context"
	"time"

	"github.com/tikv/client-go/v2/txnkv"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/remote"
)

const (
	// Memory is the least that there can be, so that caches starve and small transactions flush.
	Memory = node.MinMemoryLimit
	// Retention is so short that collection runs all the time.
	Retention = time.Second
)

// A Spec says what to be a client of: a directory, or else servers.
type Spec struct {
	Dir   string
	Kind  Kind
	Addrs []string
}

// Open returns a client in this process.
func (s Spec) Open(ctx context.Context) (Client, error) {
	switch configureClientGo(); {
	case s.Dir != "":
		db, err := perkv.Open(s.Dir, &perkv.Options{MemoryLimit: Memory, Retention: Retention})
		return DB{db}, err
	case s.Kind == Perkv:
		db, err := remote.Dial(ctx, s.Addrs, &remote.Options{MemoryLimit: Memory})
		return DB{db}, err
	}
	c, err := txnkv.NewClient(s.Addrs)
	return TiKV{c}, err
}
