package builder

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

// version has a size of zero where sandboxes get the tenant's default.
type version struct {
	BuildID     string    `json:"buildID"`
	Status      string    `json:"status"`
	CPUCount    int       `json:"cpuCount"`
	MemoryMB    int       `json:"memoryMB"`
	DiskSizeMB  int       `json:"diskSizeMB"`
	EnvdVersion string    `json:"envdVersion"`
	CreatedAt   time.Time `json:"createdAt"`
	UpdatedAt   time.Time `json:"updatedAt"`
}

// template has fields that the SDKs require and Berth does not keep: who made it, and how often it was used.
type template struct {
	version
	TemplateID    string   `json:"templateID"`
	Names         []string `json:"names"`
	Aliases       []string `json:"aliases"`
	Public        bool     `json:"public"`
	IsDefault     bool     `json:"isDefault"`
	BuildStatus   string   `json:"buildStatus"`
	BuildCount    int      `json:"buildCount"`
	DefaultBuild  *version `json:"defaultBuild,omitempty"`
	CreatedBy     *string  `json:"createdBy"`
	LastSpawnedAt *string  `json:"lastSpawnedAt"`
	SpawnCount    int      `json:"spawnCount"`
}

func versionFrom(t *protocol.Template) version {
	size := t.Recipe.Limits
	return version{
		BuildID: buildID(t.Name, t.Version, t.Build), Status: "ready", EnvdVersion: wire.EnvdVersion,
		CPUCount: size.VCPUs, MemoryMB: size.MemoryMiB, DiskSizeMB: size.DiskMiB,
		CreatedAt: t.CreatedAt, UpdatedAt: t.CreatedAt,
	}
}

// describe gives the version that has the default tag, or else the latest.
func describe(ctx context.Context, caller *backend.Caller, name string) (template, error) {
	r := reference{text: name, name: name, tag: protocol.DefaultTag}
	t, err := r.find(ctx, caller)
	hasDefault := err == nil
	if errors.Is(err, protocol.ErrTemplateNotFound) {
		t, err = r.latest(ctx, caller)
	}
	if err != nil {
		return template{}, err
	}
	described := template{
		version: versionFrom(t), TemplateID: name, Names: []string{name}, Aliases: []string{name},
		Public: t.Shared, IsDefault: name == defaultTemplate, BuildStatus: "ready", BuildCount: len(t.Versions),
	}
	if hasDefault {
		described.DefaultBuild = new(described.version)
	}
	return described, nil
}

func describeTemplate(c echo.Context, caller *backend.Caller) error {
	described, err := describe(c.Request().Context(), caller, referenceIn(c).name)
	return frontend.Answer(c, http.StatusOK, described, err)
}

// namesAfter returns, in order, those of the templates that have been built.
func namesAfter(ctx context.Context, caller *backend.Caller, after string) (names []string, err error) {
	list, err := caller.Templates(ctx)
	if err != nil {
		return nil, err
	}
	for _, t := range list.Templates {
		if t.Name > after && t.Name != defaultTemplate {
			names = append(names, t.Name)
		}
	}
	return slices.Compact(names), nil // a tenant's own hides a shared one
}

func answerList(c echo.Context, caller *backend.Caller, names []string) error {
	list := []template{}
	for _, name := range names {
		described, err := describe(c.Request().Context(), caller, name)
		if errors.Is(err, protocol.ErrTemplateNotFound) {
			continue // it has just been deleted
		}
		if err != nil {
			return err
		}
		list = append(list, described)
	}
	return frontend.Answer(c, http.StatusOK, list, nil)
}

func listTemplates(c echo.Context, caller *backend.Caller) error {
	names, err := namesAfter(c.Request().Context(), caller, "")
	if err != nil {
		return err
	}
	return answerList(c, caller, names)
}

func listTemplatePage(c echo.Context, caller *backend.Caller) error {
	limit, err := wire.PageSize(c)
	if err != nil {
		return err
	}
	names, err := namesAfter(c.Request().Context(), caller, c.QueryParam("nextToken"))
	if err != nil {
		return err
	}
	if len(names) > limit {
		names = names[:limit]
		wire.SetNextToken(c, names[limit-1])
	}
	return answerList(c, caller, names)
}

// findAlias asks about the name alone, unless it is given a tag.
func findAlias(c echo.Context, caller *backend.Caller) error {
	r := referenceIn(c)
	find := r.find
	if r.tag == protocol.DefaultTag {
		find = r.latest
	}
	t, err := find(c.Request().Context(), caller)
	if err != nil {
		return err
	}
	return frontend.Answer(c, http.StatusOK, map[string]any{"templateID": t.Name, "public": t.Shared}, nil)
}

func checkOwn(t *protocol.Template) error {
	if t.Shared {
		return protocol.ErrForbidden.Errorf("template %s is shared, so this key cannot change it", t.Name)
	}
	return nil
}

// deleteTemplate deletes every version or, if no template has the name, the snapshot.
func deleteTemplate(c echo.Context, caller *backend.Caller) error {
	ctx, r := c.Request().Context(), referenceIn(c)
	t, err := r.latest(ctx, caller)
	switch {
	case errors.Is(err, protocol.ErrTemplateNotFound) && r.mayBeSnapshot():
		return wire.Done(c, caller.DeleteSnapshot(ctx, r.name))
	case err != nil:
		return err
	case r.tag != protocol.DefaultTag:
		return protocol.ErrInvalidRequest.Errorf("this deletes all of template %s, so name it with no tag", r.name)
	}
	if err := checkOwn(t); err != nil {
		return err
	}
	ambiguous, err := hasSnapshot(ctx, caller, r.name)
	if err != nil {
		return err
	}
	if ambiguous {
		return protocol.ErrConflict.Errorf(
			"%s is both a template and a snapshot; use `berth template rm` or `berth snapshot rm`", r.name)
	}
	return wire.Done(c, caller.DeleteTemplate(ctx, r.name, 0))
}
