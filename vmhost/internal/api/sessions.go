//go:build linux

package api

import (
	"cmp"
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

func resume(r *request, body protocol.ResumeRequest) error {
	return r.ok(r.session.Resume(r.Context(), body))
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

func fork(r *request, body protocol.ForkRequest) error {
	single := r.op == protocol.OpForkSession
	count := cmp.Or(body.Count, 1)
	if count < 1 || count > protocol.MaxForks || single && count > 1 {
		return protocol.ErrLimitExceeded.Errorf(
			"count must be 1 for .../fork, and from 1 to %d for .../forks", protocol.MaxForks)
	}
	made, err := r.host.Fork(r.Context(), r.session, body, count, r.idempotencyKey())
	if err == nil && single {
		return r.created("/v1/sessions/"+made[0].ID, made[0], nil)
	}
	return r.created("", protocol.SessionList{Sessions: made}, err)
}

func takeSnapshot(r *request, body protocol.SnapshotRequest) error {
	taken, err := r.host.TakeSnapshot(r.Context(), r.session, body.Name, r.idempotencyKey())
	return r.created("", taken, err)
}

// rollback answers with the session paused if it cannot be woken here: it has gone back all the same.
func rollback(r *request, body protocol.RollbackRequest) error {
	if err := r.session.Rollback(r.Context(), r.principal, body.Snapshot); err != nil {
		return err
	}
	view := r.session.View()
	if again, err := r.host.Open(r.Context(), r.principal, view.ID, protocol.AccessOwn); err == nil {
		defer again.Close()
		if awake, err := again.Resume(r.Context(), protocol.ResumeRequest{}); err == nil {
			view = awake
		}
	}
	return r.ok(view, nil)
}

func listSnapshots(r *request) error {
	cursor, limit, err := r.namePage()
	if err != nil {
		return err
	}
	return r.ok(r.host.ListSnapshots(r.Context(), r.principal, r.URL.Query().Get("session"), cursor, limit))
}

func getSnapshot(r *request) error {
	found, err := r.host.Records.SnapshotOf(r.Context(), r.principal, r.PathValue("name"))
	return r.ok(found.View(), err)
}

func deleteSnapshot(r *request) error {
	return r.done(r.host.DeleteSnapshot(r.Context(), r.principal, r.PathValue("name")))
}
