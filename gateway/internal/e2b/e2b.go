// Package e2b is the front end that speaks E2B's API, so that its SDKs work unchanged. A sandbox is a session.
// This package serves the routes that manage sandboxes, and those below it serve the rest.
package e2b

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/builder"
	"github.com/berth-sh/berth/gateway/internal/e2b/envd"
	"github.com/berth-sh/berth/gateway/internal/e2b/interpreter"
	"github.com/berth-sh/berth/gateway/internal/e2b/volumes"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

// The ports at which the SDKs expect E2B's daemon and its code interpreter. The gateway answers for both.
const (
	envdPort        = "49983"
	interpreterPort = "49999"
)

// Register adds the routes, and returns what admits requests for sandboxes' ports.
func Register(router *frontend.Router) frontend.PortOpener {
	routes := wire.Routes{Router: router}
	gate := access.New(routes)
	sandboxes{routes, gate}.register()
	envd.Register(routes, gate)
	builder.Register(routes, gate)
	volumes.Register(routes, gate)
	interpreter.Register(routes, gate)

	routes.Serve(http.MethodGet, "/health", gate.Sandboxed(health))
	refuseOthers(routes)
	return gate.OpenPort
}

// health wakes nothing, so a sandbox that would resume by itself is still not running.
func health(c echo.Context, sandbox access.Sandbox) error {
	if access.Paused(sandbox.Session) {
		return access.ErrNotRunning
	}
	return c.NoContent(http.StatusNoContent)
}

// refuseOthers answers the rest of E2B's routes in a way that no SDK takes for "not found".
func refuseOthers(routes wire.Routes) {
	refuse := func(c echo.Context) error {
		what := c.Request().Method + " " + c.Request().URL.EscapedPath()
		return wire.Unsupported(what[:min(len(what), 200)], "its guide on moving from E2B lists what it serves")
	}
	paths := []string{"/secrets", "/secrets/*", "/sandboxes/*", "/v2/sandboxes/*", "/templates/*", "/v2/templates*"}
	for _, path := range paths {
		for _, method := range []string{"GET", "POST", "PUT", "PATCH", "DELETE"} {
			routes.Serve(method, path, refuse)
		}
	}
}

// Divert wraps what takes the requests for previews under a domain. A request names a sandbox's port in its
// host name, or in two headers. Those for the ports that the gateway answers for stay with the router.
func Divert(previews echo.MiddlewareFunc, domain string) echo.MiddlewareFunc {
	return func(router echo.HandlerFunc) echo.HandlerFunc {
		toPreviews := previews(router)
		return func(c echo.Context) error {
			r := c.Request()
			label, inDomain := strings.CutSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), "."+domain)
			port, id, _ := strings.Cut(label, "-")
			if parsed, ok := access.ParseID(id); inDomain && ok {
				if parsed.String() == id && isOwnPort(port) {
					r.Header.Set(access.IDHeader, id)
					return router(c)
				}
				return toPreviews(c)
			}
			if port := r.Header.Get(access.PortHeader); port != "" && !isOwnPort(port) {
				r.Header.Set(protocol.PreviewHostHeader, port+"-"+r.Header.Get(access.IDHeader)+"."+domain)
			}
			return toPreviews(c)
		}
	}
}

func isOwnPort(port string) bool { return port == envdPort || port == interpreterPort }
