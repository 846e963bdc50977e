package server

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/check"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/wire"
)

func (s *Server) admin(w http.ResponseWriter, r *http.Request) {
	var req wire.AdminRequest
	if err := errors.Join(json.NewDecoder(r.Body).Decode(&req), mvcc.CheckSize(req.Key, nil)); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	ctx, local := r.Context(), backend.Local{Node: s.node}
	reply := wire.AdminReply{Done: true}
	var err error
	switch r.PathValue("call") {
	case wire.AdminStatus:
		reply.Status = new(backend.Status)
		*reply.Status, err = local.Status(ctx)
		reply.Status.Nodes, reply.Status.Regions = []string{s.address}, len(s.regions.All())
	case wire.AdminCollect:
		err = local.Collect(ctx)
	case wire.AdminHold:
		err = local.Hold(ctx, req.Name, req.TS, req.TTL)
	case wire.AdminReleaseHold:
		err = local.ReleaseHold(ctx, req.Name)
	case wire.AdminInspect:
		reply.Records, err = s.inspect(ctx, req.Key)
	case wire.AdminHistory:
		err = local.History(ctx, req.Key, func(v backend.Version) bool { return writeJSON(w, wire.AdminReply{Version: &v}) == nil })
	case wire.AdminCheck:
		err = local.Check(ctx, req.Spans, func(report check.Report) bool {
			for i := range report.Problems {
				report.Problems[i].Node = s.address
			}
			return errors.Join(writeJSON(w, wire.AdminReply{Check: &report}), http.NewResponseController(w).Flush()) == nil
		})
	case wire.AdminLocks:
		reply.Locks = new(backend.Locks)
		*reply.Locks, err = local.Locks(ctx, req.Spans, req.Limit)
	default:
		http.NotFound(w, r)
		return
	}
	if err != nil {
		reply = wire.AdminReply{Done: true, Error: wire.ErrorText(err)}
	}
	_ = writeJSON(w, reply) // the client notices a reply that is not Done
}
