package gateway

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/door"
	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/web"
)

func (s *server) routes() *echo.Echo {
	e := echo.New()
	e.HTTPErrorHandler = s.explain
	e.Pre(s.observe, s.divertPreviews, s.identify, middleware.CORSWithConfig(middleware.CORSConfig{
		Skipper:         asksForMetadata,
		AllowOriginFunc: func(origin string) (bool, error) { return s.allows(origin), nil },
		AllowMethods:    []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete},
		ExposeHeaders:   append([]string{cluster.RequestIDHeader, "Retry-After", "WWW-Authenticate"}, responseHeaders...),
		MaxAge:          600,
	}))

	page := echo.WrapHandler(web.Handler())
	e.Match([]string{http.MethodGet, http.MethodHead}, "/", page)
	e.GET("/assets/*", page)
	s.mcpRoute(e)
	s.startPreviews()
	// These have work to do here. Any other is only handed to a host.
	own := map[*protocol.Operation]echo.HandlerFunc{
		protocol.OpHealth:        func(c echo.Context) error { return c.String(http.StatusOK, "ok\n") },
		protocol.OpReadiness:     s.ready,
		protocol.OpMintToken:     s.mint,
		protocol.OpOpenSocket:    s.socket,
		protocol.OpOpenTerminal:  s.terminal,
		protocol.OpOpenPort:      s.port,
		protocol.OpCreatePreview: s.linkPreview,
		protocol.OpStartProcess:  s.orWait(s.forward(protocol.OpStartProcess)),
		protocol.OpGetProcess:    s.orWait(s.forward(protocol.OpGetProcess)),
		protocol.OpFollowAudit:   s.followAudit,
		protocol.OpListHosts:     s.forOperators(listHosts),
		protocol.OpDrainHost:     s.forOperators(s.drainHost),
	}
	for _, op := range protocol.Operations {
		handle := own[op]
		switch {
		case handle != nil:
		case op.GatewayOnly, op.Body == protocol.BodySocket:
			panic("the gateway has no handler for operation " + op.Name)
		case op.Body == protocol.BodyUpload:
			handle = s.upload
		default:
			handle = s.forward(op)
		}
		e.Add(op.Method, strings.NewReplacer("{", ":", "}", "").Replace(op.Pattern), handle)
	}
	return e
}

func (s *server) allows(origin string) bool {
	return slices.ContainsFunc(s.AllowedOrigins, func(o Origin) bool { return o.allows(origin) })
}

// identify gives the request an id.
func (s *server) identify(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		header := c.Response().Header()
		header.Set(cluster.RequestIDHeader, cluster.NewRequestID())
		header.Set("X-Content-Type-Options", "nosniff")
		return next(c)
	}
}

func requestID(c echo.Context) string { return c.Response().Header().Get(cluster.RequestIDHeader) }

// explain answers every failed request with a problem document.
func (s *server) explain(err error, c echo.Context) {
	r := c.Request()
	problem := protocol.AsProblem(err)
	switch {
	case c.Response().Committed, errors.Is(r.Context().Err(), context.Canceled):
		return
	case errors.Is(err, echo.ErrNotFound):
		problem = protocol.ErrRouteNotFound.Errorf("there is no route %.200q", r.URL.Path)
	case errors.Is(err, echo.ErrMethodNotAllowed):
		problem = protocol.ErrMethodNotAllowed.Errorf("this route does not take %.20s", r.Method)
	case problem.Status >= http.StatusInternalServerError && problem.RequestID == "" && c.Path() != "/readyz":
		s.log.Error("request failed", "request", requestID(c), "tenant", tenantOf(c), "session", sessionOf(c), "route", c.Path(), "error", err)
	}
	if problem.RequestID = requestID(c); s.redact != nil {
		problem.Detail = s.redact(problem.Detail)
	}
	if id := c.Param("id"); protocol.ValidName(id) {
		problem.SessionID = id
	}
	cluster.Refuse(c.Response(), r, problem)
}

func (s *server) ready(c echo.Context) error {
	if s.leaving.Load() {
		return errShuttingDown
	}
	if err := s.hosts.Ready(c.Request().Context()); err != nil {
		return err
	}
	return c.String(http.StatusOK, "ready\n")
}

// admit checks the request's token, and that the ids in its path could be ids.
func (s *server) admit(c echo.Context) (hosts.Caller, auth.Identity, error) {
	token, _ := auth.FromRequest(c.Request())
	identity, err := s.verifier.Verify(c.Request().Context(), token)
	caller := hosts.Caller{Principal: identity.Principal, RequestID: requestID(c), Session: c.Param("id"), Trace: telemetry.Parent(c.Request().Context())}
	if err != nil {
		return caller, identity, err
	}
	c.Set(tenantKey, identity.Tenant)
	if err := door.Admit(c.Request().Context()); err != nil {
		return caller, identity, err
	}
	for i, name := range c.ParamNames() {
		switch value := c.ParamValues()[i]; {
		case protocol.ValidName(value):
		case name == "id":
			return caller, identity, protocol.ErrSessionNotFound.Errorf("there is no session %.80q", value)
		case name == "pid":
			return caller, identity, protocol.ErrProcessNotFound.Errorf("the session has no process %.80q", value)
		default:
			return caller, identity, protocol.CheckName(name, value)
		}
	}
	return caller, identity, nil
}
