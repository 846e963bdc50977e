package wire

import (
	"time"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/check"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
)

// AdminPath is where perkv's own calls are served, for what TiKV's protocol has
// no words for. Each is a POST of an [AdminRequest] to the path and a name below.
const AdminPath = "/perkv/v1/"

// The names of the admin calls.
const (
	AdminStatus      = "status"
	AdminCollect     = "gc"
	AdminHold        = "hold"
	AdminReleaseHold = "release-hold"
	AdminInspect     = "inspect"
	AdminHistory     = "history"
	AdminCheck       = "check"
	AdminLocks       = "locks"
)

// An AdminRequest has the arguments of any call.
type AdminRequest struct {
	Key  []byte        `json:",omitempty"`
	Name string        `json:",omitempty"`
	TS   ts            `json:",omitempty"`
	TTL  time.Duration `json:",omitempty"`
	// Spans are the keys that a check or a list of locks is to cover.
	Spans []span.Span `json:",omitempty"`
	Limit int         `json:",omitempty"`
}

// An AdminReply is one of a stream of JSON values, of which the last is Done.
type AdminReply struct {
	Status  *backend.Status  `json:",omitempty"`
	Records *store.Records   `json:",omitempty"`
	Version *backend.Version `json:",omitempty"`
	Check   *check.Report    `json:",omitempty"`
	Locks   *backend.Locks   `json:",omitempty"`
	Done    bool             `json:",omitempty"`
	// Error is as [ErrorText] gives it.
	Error string `json:",omitempty"`
}
