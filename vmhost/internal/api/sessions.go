//go:build linux

package api

import (
	"net/http"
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

func init() {
	register(protocol.OpCreateSession, create)
	register(protocol.OpListSessions, list)
	register(protocol.OpGetSession, getSession)
	register(protocol.OpUpdateSession, updateSession)
	register(protocol.OpDeleteSession, deleteSession)
	register(protocol.OpPauseSession, pause)
	register(protocol.OpResumeSession, resume)
	register(protocol.OpGetUsage, usage)
	register(protocol.OpMintToken, grant)
	register(protocol.OpRevokeTokens, revoke)
}

func create(r *request) error {
	var body protocol.CreateRequest
	key, err := r.idempotent(&body)
	if err != nil {
		return err
	}
	view, err := r.server.host.Create(r.Context(), r.principal, body, key)
	if err == nil {
		r.w.Header().Set("Location", "/v1/sessions/"+view.ID)
	}
	return r.answer(http.StatusCreated, view, err)
}

// idempotent reads the body of a request that makes something, and returns its idempotency key.
func (r *request) idempotent(body any) (string, error) {
	key := r.Header.Get("Idempotency-Key")
	if len(key) > maxIdempotencyKey {
		return "", protocol.ErrInvalidRequest.Errorf("Idempotency-Key may have at most %d bytes", maxIdempotencyKey)
	}
	return key, cluster.ReadJSON(r.Request, body)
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
	list, err := r.server.host.List(r.Context(), r.principal, query)
	return r.answer(http.StatusOK, list, err)
}

func getSession(r *request) error { return r.answer(http.StatusOK, r.session.View(), nil) }

func usage(r *request) error { return r.answer(http.StatusOK, r.session.Usage(r.Context()), nil) }

func updateSession(r *request) error {
	var body protocol.UpdateRequest
	if err := cluster.ReadJSON(r.Request, &body); err != nil {
		return err
	}
	view, err := r.session.Update(r.Context(), body)
	return r.answer(http.StatusOK, view, err)
}

func deleteSession(r *request) error { return r.done(r.session.Delete(r.Context())) }

func pause(r *request) error {
	view, err := r.session.Pause(r.Context())
	return r.answer(http.StatusOK, view, err)
}

func resume(r *request) error {
	view, err := r.session.Resume(r.Context())
	return r.answer(http.StatusOK, view, err)
}

func grant(r *request) error {
	now := r.session.Now()
	return r.answer(http.StatusOK, cluster.Grant{Mint: now.Mint}, now.Deleted())
}

func revoke(r *request) error { return r.done(r.session.Revoke(r.Context())) }
