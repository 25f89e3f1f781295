//go:build linux

package api

import (
	"cmp"
	"net/http"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

func init() {
	register(protocol.OpForkSession, fork)
	register(protocol.OpForkSessions, forks)
	register(protocol.OpCreateSnapshot, takeSnapshot)
	register(protocol.OpRollbackSession, rollback)
	register(protocol.OpRescueSession, rescue)
	register(protocol.OpListSnapshots, listSnapshots)
	register(protocol.OpGetSnapshot, getSnapshot)
	register(protocol.OpDeleteSnapshot, deleteSnapshot)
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
		return nil, protocol.ErrLimitExceeded.Errorf(
			"count must be 1 for .../fork, and from 1 to %d for .../forks", protocol.MaxForks)
	}
	return r.server.host.Fork(r.Context(), r.session, body, count, key)
}

func takeSnapshot(r *request) error {
	var body protocol.SnapshotRequest
	key, err := r.idempotent(&body)
	if err != nil {
		return err
	}
	taken, err := r.server.host.TakeSnapshot(r.Context(), r.session, body.Name, key)
	return r.answer(http.StatusCreated, taken, err)
}

// rollback answers with the session paused if it cannot be woken here: it has gone back all the same.
func rollback(r *request) error {
	var body protocol.RollbackRequest
	if err := cluster.ReadJSON(r.Request, &body); err != nil {
		return err
	}
	if err := r.session.Rollback(r.Context(), r.principal, body.Snapshot); err != nil {
		return err
	}
	view := r.session.View()
	if again, err := r.server.host.Open(r.Context(), r.principal, view.ID, protocol.AccessOwn); err == nil {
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

func listSnapshots(r *request) error {
	cursor, limit, err := r.namePage()
	if err != nil {
		return err
	}
	list, err := r.server.host.ListSnapshots(r.Context(), r.principal, r.URL.Query().Get("session"), cursor, limit)
	return r.answer(http.StatusOK, list, err)
}

func getSnapshot(r *request) error {
	found, err := r.server.host.Records.SnapshotOf(r.Context(), r.principal, r.PathValue("name"))
	return r.answer(http.StatusOK, found.View(), err)
}

func deleteSnapshot(r *request) error {
	return r.done(r.server.host.DeleteSnapshot(r.Context(), r.principal, r.PathValue("name")))
}
