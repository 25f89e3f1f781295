//go:build linux

package api

import (
	"cmp"
	"net/http"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

func (s *Server) snapshotRoutes() map[string]handler {
	const one, own = "POST /v1/sessions/{id}", cluster.AccessOwn
	return map[string]handler{
		one + "/fork":                 s.inSession(own, ownersOnly(fork)),
		one + "/forks":                s.inSession(own, ownersOnly(forks)),
		one + "/snapshots":            s.inSession(own, takeSnapshot),
		one + "/rollback":             s.inSession(own, s.rollback),
		one + "/rescue":               s.inSession(own, rescue),
		"GET /v1/snapshots":           ownersOnly(s.listSnapshots),
		"GET /v1/snapshots/{name}":    ownersOnly(s.getSnapshot),
		"DELETE /v1/snapshots/{name}": ownersOnly(s.deleteSnapshot),
	}
}

func ownersOnly(handle handler) handler {
	return func(r *request) error {
		if !r.principal.CanCreate() {
			return protocol.ErrForbidden.Errorf("forks and snapshots take the scope sessions or admin, in a token not bound to one session")
		}
		return handle(r)
	}
}

func fork(r *request) error {
	made, err := makeForks(r, 1)
	if err != nil {
		return err
	}
	r.w.Header().Set("Location", "/v1/sessions/"+made[0].ID)
	return r.answer(http.StatusCreated, made[0], nil)
}

func forks(r *request) error {
	made, err := makeForks(r, protocol.MaxForks)
	return r.answer(http.StatusCreated, protocol.SessionList{Sessions: made}, err)
}

func makeForks(r *request, most int) ([]protocol.Session, error) {
	var body protocol.ForkRequest
	key, err := r.idempotent(&body)
	if err != nil {
		return nil, err
	}
	count := cmp.Or(body.Count, 1)
	if count < 1 || count > most {
		return nil, protocol.ErrLimitExceeded.Errorf("count must be 1 for .../fork, and from 1 to %d for .../forks", protocol.MaxForks)
	}
	return r.session.Fork(r.Context(), body, count, key)
}

func takeSnapshot(r *request) error {
	var body protocol.SnapshotRequest
	key, err := r.idempotent(&body)
	if err != nil {
		return err
	}
	taken, err := r.session.Snapshot(r.Context(), body.Name, key)
	return r.answer(http.StatusCreated, taken, err)
}

// rollback answers with the session paused if it cannot be woken here: it has gone back all the same.
func (s *Server) rollback(r *request) error {
	var body protocol.RollbackRequest
	if err := cluster.ReadJSON(r.Request, &body); err != nil {
		return err
	}
	if err := r.session.Rollback(r.Context(), r.principal, body.Snapshot); err != nil {
		return err
	}
	view := r.session.View()
	if again, err := s.host.Open(r.Context(), r.principal, view.ID, cluster.AccessOwn); err == nil {
		defer again.Close()
		if awake, err := again.Resume(r.Context()); err == nil {
			view = awake
		}
	}
	return r.answer(http.StatusOK, view, nil)
}

func rescue(r *request) error {
	view, err := r.session.Rescue(r.Context())
	return r.answer(http.StatusOK, view, err)
}

func (s *Server) listSnapshots(r *request) error {
	cursor, limit, err := r.namePage()
	if err != nil {
		return err
	}
	list, err := s.host.ListSnapshots(r.Context(), r.principal, r.URL.Query().Get("session"), cursor, limit)
	return r.answer(http.StatusOK, list, err)
}

func (s *Server) getSnapshot(r *request) error {
	found, err := s.host.Snapshot(r.Context(), r.principal, r.PathValue("name"))
	return r.answer(http.StatusOK, found, err)
}

func (s *Server) deleteSnapshot(r *request) error {
	return r.done(s.host.DeleteSnapshot(r.Context(), r.principal, r.PathValue("name")))
}
