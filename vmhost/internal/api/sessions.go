//go:build linux

package api

import (
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/host"
)

const (
	defaultPageSize   = 50
	maxIdempotencyKey = 256
)

func create(r *request, body protocol.CreateRequest) error {
	view, err := r.host.Create(r.Context(), r.principal, body, r.idempotencyKey())
	return r.created("/v1/sessions/"+view.ID, view, err)
}

var listedStates = []protocol.State{
	protocol.StateRunning, protocol.StatePausing, protocol.StatePaused, protocol.StateResuming, protocol.StateCrashed,
}

func list(r *request) error {
	limit, err := r.pageSize(defaultPageSize, protocol.MaxPageSize)
	if err != nil {
		return err
	}
	values := r.URL.Query()
	query := host.Query{
		Cursor: values.Get("cursor"), Limit: limit, State: protocol.State(values.Get("state")),
		Metadata: map[string]string{},
	}
	if query.State != "" && !slices.Contains(listedStates, query.State) {
		return protocol.ErrInvalidRequest.Errorf("state must be one of %v, not %.40q", listedStates, query.State)
	}
	for name := range values {
		if key, ok := strings.CutPrefix(name, "metadata."); ok {
			query.Metadata[key] = values.Get(name)
		}
	}
	return r.ok(r.host.List(r.Context(), r.principal, query))
}

func update(r *request, body protocol.UpdateRequest) error {
	return r.ok(r.session.Update(r.Context(), body))
}

// grant lets the gateway sign a token or a link.
func grant(r *request) error {
	now := r.session.Now()
	if err := now.Deleted(); err != nil {
		return err
	}
	// A token that was revoked just now must not get the new number.
	_, err := r.session.Authorize(r.principal, r.op.Access)
	return r.ok(cluster.Grant{Mint: now.Mint}, err)
}
