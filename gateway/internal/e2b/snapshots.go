package e2b

import (
	"errors"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/builder"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

// snapshot has its name for an id. An SDK creates from it, and deletes it, as it would a template.
type snapshot struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func snapshotOf(s *protocol.Snapshot) snapshot { return snapshot{s.Name, []string{s.Name}} }

func takeSnapshot(c echo.Context, box sandbox) error {
	ctx := c.Request().Context()
	var body struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	if isFalse(body.Memory) {
		return wire.Unsupported("snapshots without memory", "take one with it")
	}
	if err := builder.CheckSnapshotName(ctx, box.caller, body.Name); err != nil {
		return err
	}
	taken, err := box.caller.TakeSnapshot(ctx, box.ID, body.Name, idempotencyKey(c))
	if err != nil {
		return err
	}
	return frontend.Answer(c, http.StatusCreated, snapshotOf(taken), nil)
}

func listSnapshots(c echo.Context, caller *backend.Caller) error {
	page, err := findSnapshots(c, caller)
	if err != nil {
		return err
	}
	list := []snapshot{}
	for i := range page.Snapshots {
		list = append(list, snapshotOf(&page.Snapshots[i]))
	}
	return answerPage(c, list, page.NextCursor)
}

func findSnapshots(c echo.Context, caller *backend.Caller) (*protocol.SnapshotList, error) {
	ctx, none := c.Request().Context(), &protocol.SnapshotList{}
	limit, err := wire.PageSize(c)
	if err != nil {
		return nil, err
	}
	of, ok := access.ParseID(c.QueryParam("sandboxID"))
	if !ok && c.QueryParam("sandboxID") != "" {
		return none, nil
	}
	if c.QueryParam("name") == "" {
		return caller.ListSnapshots(ctx, of.Session, c.QueryParam("nextToken"), limit)
	}
	found, err := caller.Snapshot(ctx, builder.Name(c.QueryParam("name")))
	switch {
	case errors.Is(err, protocol.ErrSnapshotNotFound), err == nil && ok && found.Session != of.Session:
		return none, nil
	case err != nil:
		return nil, err
	}
	return &protocol.SnapshotList{Snapshots: []protocol.Snapshot{*found}}, nil
}
