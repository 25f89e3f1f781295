package builder

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/google/uuid"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

// buildID returns a UUID for a version that no background build has made, too.
func buildID(name string, version int, build string) string {
	return cmp.Or(build, uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%s:%d", name, version)).String())
}

func listTags(c echo.Context, caller *backend.Caller) error {
	type tag struct {
		Tag       string    `json:"tag"`
		BuildID   string    `json:"buildID"`
		CreatedAt time.Time `json:"createdAt"`
	}
	latest, err := referenceIn(c).latest(c.Request().Context(), caller)
	if err != nil {
		return err
	}
	list := []tag{}
	for _, t := range latest.Tags {
		list = append(list, tag{t.Name, buildID(latest.Name, t.Version, t.Build), t.SetAt})
	}
	return frontend.Answer(c, http.StatusOK, list, nil)
}

var errNoTags = protocol.ErrInvalidRequest.Errorf("give at least one tag")

func assignTags(c echo.Context, caller *backend.Caller) error {
	ctx := c.Request().Context()
	var body struct {
		Target string   `json:"target"`
		Tags   []string `json:"tags"`
	}
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	if len(body.Tags) == 0 {
		return errNoTags
	}
	t, err := parseReference(body.Target).find(ctx, caller)
	if err != nil {
		return err
	}
	if err := checkOwn(t); err != nil {
		return err
	}
	_, err = caller.ChangeTags(ctx, t.Name, t.Version, protocol.TagChange{Set: body.Tags})
	assigned := map[string]any{"tags": body.Tags, "buildID": buildID(t.Name, t.Version, t.Build)}
	return frontend.Answer(c, http.StatusCreated, assigned, err)
}

func removeTags(c echo.Context, caller *backend.Caller) error {
	ctx := c.Request().Context()
	var body struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	if len(body.Tags) == 0 {
		return errNoTags
	}
	t, err := parseReference(body.Name).latest(ctx, caller)
	if err != nil {
		return err
	}
	if err := checkOwn(t); err != nil {
		return err
	}
	_, err = caller.ChangeTags(ctx, t.Name, 0, protocol.TagChange{Remove: body.Tags})
	return wire.Done(c, err)
}
