// Package builder serves E2B's routes for templates. A template's id is its name, and a build is a background build
// of a Dockerfile that is written from the SDK's steps.
package builder

import (
	"net/http"
	"net/url"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
)

// Register adds the routes.
func Register(routes wire.Routes, gate *access.Gate) {
	routes.Serve(http.MethodPost, "/v3/templates", gate.Keyed(createBuild))
	routes.Serve(http.MethodGet, "/templates/:template/files/:hash", gate.Keyed(uploads{gate}.link))
	routes.Serve(http.MethodPut, uploadPath, uploads{gate}.receive)
	routes.Serve(http.MethodPost, "/v2/templates/:template/builds/:build", gate.Keyed(startBuild))
	routes.Serve(http.MethodGet, "/templates/:template/builds/:build/status", gate.Keyed(buildStatus))

	routes.Serve(http.MethodGet, "/templates", gate.Keyed(listTemplates))
	routes.Serve(http.MethodGet, "/v2/templates", gate.Keyed(listTemplatePage))
	routes.Serve(http.MethodGet, "/v2/templates/:template", gate.Keyed(describeTemplate))
	routes.Serve(http.MethodGet, "/templates/aliases/:template", gate.Keyed(findAlias))
	routes.Serve(http.MethodDelete, "/templates/:template", gate.Keyed(deleteTemplate))

	routes.Serve(http.MethodGet, "/templates/:template/tags", gate.Keyed(listTags))
	routes.Serve(http.MethodPost, "/templates/tags", gate.Keyed(assignTags))
	routes.Serve(http.MethodDelete, "/templates/tags", gate.Keyed(removeTags))
}

// referenceIn returns the template that a path names. The router leaves an escaped slash as it came.
func referenceIn(c echo.Context) reference {
	text, err := url.PathUnescape(c.Param("template"))
	if err != nil {
		text = c.Param("template")
	}
	return parseReference(text)
}
