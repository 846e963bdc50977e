package wire

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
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
	AdminExplore     = "explore"
	AdminCheck       = "check"
	AdminLocks       = "locks"
	AdminRemoveNode  = "remove-node"
)

// An AdminRequest has the arguments of any call.
type AdminRequest struct {
	Key  []byte        `json:",omitempty"`
	Name string        `json:",omitempty"`
	TS   ts            `json:",omitempty"`
	TTL  time.Duration `json:",omitempty"`
	// From is where an exploration starts. It reads at TS.
	From ts `json:",omitempty"`
	// Spans are the keys that a check or a list of locks is to cover.
	Spans []span.Span `json:",omitempty"`
	Limit int         `json:",omitempty"`
	Node  uint64      `json:",omitempty"`
	// Here asks one node for its own part of a call. Region is then the one that holds Key.
	Here   bool   `json:",omitempty"`
	Region uint64 `json:",omitempty"`
}

// An AdminReply is one of a stream of JSON values, of which the last is Done.
type AdminReply struct {
	Status   *backend.Status    `json:",omitempty"`
	Records  *store.Records     `json:",omitempty"`
	Version  *backend.Version   `json:",omitempty"`
	Explored *store.Exploration `json:",omitempty"`
	Check    *check.Report      `json:",omitempty"`
	Locks    *backend.Locks     `json:",omitempty"`
	Done     bool               `json:",omitempty"`
	// Error is as [ErrorText] gives it.
	Error string `json:",omitempty"`
}

// ErrElsewhere says that the node that should answer a call could not be found or reached.
var ErrElsewhere = errors.New("the cluster is not ready")

// ReadAdminReplies gives each reply to take, if there is one, until it returns false.
func ReadAdminReplies(ctx context.Context, name string, resp *http.Response, take func(*AdminReply) bool) error {
	switch resp.StatusCode {
	case http.StatusOK:
	case http.StatusNotFound:
		return fmt.Errorf("%w: the server has no %s call", errors.ErrUnsupported, name)
	default:
		return fmt.Errorf("%s: the server answered %s", name, resp.Status)
	}
	for replies := json.NewDecoder(resp.Body); ; {
		var reply AdminReply
		if err := cmp.Or(ctx.Err(), replies.Decode(&reply)); err != nil {
			return cmp.Or(ctx.Err(), fmt.Errorf("%s: %w", name, err))
		}
		if reply.Error != "" {
			return TextError(reply.Error)
		}
		if take != nil && !take(&reply) || reply.Done {
			return nil
		}
	}
}
