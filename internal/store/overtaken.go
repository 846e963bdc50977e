package store

import (
	"sync/atomic"

	"github.com/perkv/perkv/internal/tso"
)

// overtaken remembers the transactions whose commit was refused because a reader
// had pushed them. Later readers wait for those instead, or a steady stream of
// readers would keep one from ever committing.
//
// To forget one costs it only another try, so newer ones overwrite older.
type overtaken [251]atomic.Uint64

func (o *overtaken) slot(startTS tso.Timestamp) *atomic.Uint64 {
	return &o[uint64(startTS)%uint64(len(o))]
}

func (o *overtaken) add(startTS tso.Timestamp) { o.slot(startTS).Store(uint64(startTS)) }

func (o *overtaken) has(startTS tso.Timestamp) bool { return o.slot(startTS).Load() == uint64(startTS) }
