//go:build linux

package api

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// nameFromRequest names what the caller did not, so that routing the request again makes no second one.
func (r *request) nameFromRequest() string {
	return cluster.CellID(r.Header.Get(cluster.RequestIDHeader))
}

// runCode only starts the cell. The gateway then follows it, on whichever host has it.
func runCode(r *request, body protocol.CodeRequest) error {
	body.ID = cmp.Or(body.ID, r.nameFromRequest())
	p, err := r.session.Processes.RunCode(r.Context(), body)
	if err != nil {
		return err
	}
	return r.ok(p.CellRecord(), nil)
}

// followCell sends a [protocol.CellEvent] on each line. It sends nothing before the first, so a refusal has its status.
func followCell(r *request) error {
	after, err := strconv.ParseInt(cmp.Or(r.Header.Get("Last-Event-ID"), "0"), 10, 64)
	if err != nil {
		return protocol.ErrInvalidRequest.Errorf("Last-Event-ID must be the id of an event")
	}
	follow := r.process.FollowCell
	if r.URL.Query().Has(cluster.UntilPauseQuery) {
		follow = r.process.FollowCellUntilPause
	}
	began := false
	encoder := json.NewEncoder(r.w)
	r.w.Header().Set("Content-Type", "application/x-ndjson")
	err = follow(r.Context(), after, func(event protocol.CellEvent) error {
		if err := r.mayStart(); err != nil {
			return err
		}
		began = true
		if err := encoder.Encode(event); err != nil {
			return err
		}
		return http.NewResponseController(r.w).Flush()
	})
	if err != nil && began {
		r.breakOff(err)
	}
	return err
}

func interruptCell(r *request) error { return r.done(r.process.Interrupt(r.Context())) }

func listContexts(r *request) error {
	contexts, err := r.session.Processes.Contexts(r.Context())
	return r.ok(protocol.ContextList{Contexts: contexts}, err)
}

func createContext(r *request, body protocol.ContextRequest) error {
	body.Name = cmp.Or(body.Name, r.nameFromRequest())
	created, err := r.session.Processes.CreateContext(r.Context(), body, r.nameFromRequest())
	return r.created("", created, err)
}

func restartContext(r *request) error {
	return r.ok(r.session.Processes.RestartContext(r.Context(), r.PathValue("name")))
}

func interruptContext(r *request) error {
	return r.done(r.session.Processes.InterruptContext(r.Context(), r.PathValue("name")))
}

func deleteContext(r *request) error {
	return r.done(r.session.Processes.DeleteContext(r.Context(), r.PathValue("name")))
}
