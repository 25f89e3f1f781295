// Package frontend is what the front ends of a gateway share: one router, which gives each request an id, logs it,
// checks its token and origin, and answers its failure with a problem document.
package frontend

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/listener"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// bodyTimeout bounds the arrival of a small body.
const bodyTimeout = 30 * time.Second

// PassedHeaders are those of a host's answer that reach the caller. A page may read them.
var PassedHeaders = []string{
	"Content-Type", "Content-Length", "Content-Disposition", "Content-Range", "Accept-Ranges", "Last-Modified",
	"ETag", "Location", protocol.OffsetHeader, protocol.GenerationHeader, protocol.FileModeHeader,
}

// Router is an [http.Handler] to which each front end adds its routes.
type Router struct {
	*echo.Echo
	Backend *backend.Backend
	origins []Origin
}

// NewRouter returns a router with no routes. divert sees each request first, and may take it away from the router.
// Requests under anyOriginPath are left to set their own CORS headers.
func NewRouter(b *backend.Backend, origins []Origin, divert echo.MiddlewareFunc, anyOriginPath string) *Router {
	r := &Router{Echo: echo.New(), Backend: b, origins: origins}
	r.HTTPErrorHandler = r.explain
	r.Pre(r.observe, divert, identify, middleware.CORSWithConfig(middleware.CORSConfig{
		Skipper:         func(c echo.Context) bool { return strings.HasPrefix(c.Request().URL.Path, anyOriginPath) },
		AllowOriginFunc: func(origin string) (bool, error) { return r.CheckOrigin(origin) == nil, nil },
		AllowMethods:    []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete},
		ExposeHeaders:   append([]string{cluster.RequestIDHeader, "Retry-After", "WWW-Authenticate"}, PassedHeaders...),
		MaxAge:          600,
	}))
	return r
}

// Handler serves a request that has been admitted.
type Handler func(echo.Context, *backend.Caller) error

// Handle serves an operation to those whom [Router.Admit] lets in.
func (r *Router) Handle(op *protocol.Operation, handle Handler) {
	r.HandleAll(op, func(c echo.Context) error {
		caller, err := r.Admit(c)
		if err != nil {
			return err
		}
		return handle(c, caller)
	})
}

// HandleAll serves an operation to anybody.
func (r *Router) HandleAll(op *protocol.Operation, handle echo.HandlerFunc) {
	r.Add(op.Method, backend.Route(op), handle)
}

// Admit checks the request's token, that there is room for its connection, and that the ids in its path could be ids.
func (r *Router) Admit(c echo.Context) (*backend.Caller, error) {
	token, _ := auth.FromRequest(c.Request())
	caller, err := r.AdmitToken(c, token)
	if err != nil {
		return nil, err
	}
	for i, name := range c.ParamNames() {
		switch value := c.ParamValues()[i]; {
		case protocol.ValidName(value):
		case name == "id":
			return nil, protocol.ErrSessionNotFound.Errorf("there is no session %.80q", value)
		case name == "pid":
			return nil, protocol.ErrProcessNotFound.Errorf("the session has no process %.80q", value)
		default:
			return nil, protocol.CheckName(name, value)
		}
	}
	return caller, nil
}

// AdmitToken checks a token, wherever the request had it, and that there is room for the request's connection.
func (r *Router) AdmitToken(c echo.Context, token string) (*backend.Caller, error) {
	identity, err := r.Backend.Verify(c.Request().Context(), token)
	if err != nil {
		return nil, err
	}
	return r.AdmitIdentity(c, identity)
}

// AdmitIdentity checks that there is room for the connection of a caller whom a front end has verified.
func (r *Router) AdmitIdentity(c echo.Context, identity auth.Identity) (*backend.Caller, error) {
	ctx := c.Request().Context()
	c.Set(tenantKey, identity.Tenant)
	if err := listener.Admit(ctx); err != nil {
		return nil, err
	}
	return r.Backend.As(ctx, identity, RequestID(c)), nil
}

// identify gives the request an id.
func identify(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		header := c.Response().Header()
		header.Set(cluster.RequestIDHeader, cluster.NewRequestID())
		header.Set("X-Content-Type-Options", "nosniff")
		return next(c)
	}
}

// SchemeOf returns the scheme with which r was sent.
func SchemeOf(r *http.Request) string {
	forwarded, _, _ := strings.Cut(strings.ToLower(r.Header.Get("X-Forwarded-Proto")), ",")
	forwarded = strings.TrimSpace(forwarded)
	if r.TLS != nil || forwarded == "https" || forwarded == "wss" {
		return "https"
	}
	return "http"
}

// RequestID returns the id that the answer carries.
func RequestID(c echo.Context) string { return c.Response().Header().Get(cluster.RequestIDHeader) }

// explain answers every failed request with a problem document.
func (r *Router) explain(err error, c echo.Context) {
	request := c.Request()
	switch {
	case c.Response().Committed, errors.Is(request.Context().Err(), context.Canceled):
		return
	case errors.Is(err, echo.ErrNotFound):
		err = protocol.ErrRouteNotFound.Errorf("there is no route %.200q", request.URL.Path)
	case errors.Is(err, echo.ErrMethodNotAllowed):
		err = protocol.ErrMethodNotAllowed.Errorf("this route does not take %.20s", request.Method)
	}
	problem := r.Problem(c, err)
	if id := c.Param("id"); protocol.ValidName(id) {
		problem.SessionID = id
	}
	cluster.Refuse(c.Response(), request, problem)
}

// Problem returns what the caller is told of a failure, and logs one that is the gateway's.
func (r *Router) Problem(c echo.Context, err error) *protocol.Problem {
	if backend.IsGatewayFailure(err) && c.Path() != protocol.OpReadiness.Pattern {
		r.Backend.Log.Error("request failed",
			"request", RequestID(c), "tenant", tenantOf(c), "session", sessionOf(c), "route", c.Path(), "error", err)
	}
	return r.Backend.Explain(err, RequestID(c))
}

// ReadBody returns a small body, which a slow caller cannot drag out. The request can then be read again.
func ReadBody(c echo.Context) ([]byte, error) {
	request := c.Request()
	if request.ContentLength == 0 {
		return nil, nil
	}
	control := http.NewResponseController(c.Response().Writer)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout)) // our server supports it
	body, err := cluster.ReadBody(request)
	if err != nil {
		return nil, err
	}
	_ = control.SetReadDeadline(time.Time{})
	request.Body = io.NopCloser(bytes.NewReader(body))
	return body, nil
}

// ReadJSON decodes what [ReadBody] returns.
func ReadJSON(c echo.Context, into any) error {
	if _, err := ReadBody(c); err != nil {
		return err
	}
	return cluster.ReadJSON(c.Request(), into)
}

// Answer sends value as JSON that no cache may keep, unless there is an error.
func Answer(c echo.Context, status int, value any, err error) error {
	if err == nil {
		c.Response().Header().Set("Cache-Control", "no-store")
		cluster.WriteJSON(c.Response(), status, value)
	}
	return err
}

// Origin is where a page that uses Berth may be served from:
// "https://app.example.com", "https://*.example.com" or "*".
type Origin string

func (o Origin) Check() error {
	if o == "*" {
		return nil
	}
	u, err := url.Parse(strings.Replace(o.bare(), "://*.", "://any.", 1))
	hasHost := err == nil && u.Scheme != "" && u.Host != "" && !strings.Contains(u.Host, "*")
	if !hasHost || *u != (url.URL{Scheme: u.Scheme, Host: u.Host}) {
		return fmt.Errorf(`expected an origin such as "https://app.example.com" or "https://*.example.com", `+
			`with no path, or "*"; got %q`, string(o))
	}
	return nil
}

// bare is the origin as a browser would send it.
func (o Origin) bare() string {
	text := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(string(o))), "/")
	for scheme, port := range map[string]string{"http://": "80", "https://": "443"} {
		if rest, ok := strings.CutPrefix(text, scheme); ok {
			if _, given, _ := net.SplitHostPort(rest); given == port {
				return strings.TrimSuffix(text, ":"+port)
			}
		}
	}
	return text
}

func (o Origin) allows(origin string) bool {
	pattern := o.bare()
	origin = strings.ToLower(origin)
	scheme, domain, wild := strings.Cut(pattern, "://*.")
	inDomain := wild && strings.HasPrefix(origin, scheme+"://") && strings.HasSuffix(origin, "."+domain)
	return pattern == "*" || pattern == origin || inDomain
}

// CheckOrigin refuses the pages of an origin that is not allowed. A request with no origin is not from a page.
func (r *Router) CheckOrigin(origin string) error {
	if origin == "" || slices.ContainsFunc(r.origins, func(o Origin) bool { return o.allows(origin) }) {
		return nil
	}
	return protocol.ErrOriginNotAllowed.Errorf(
		"pages from %.200q may not use this gateway; add the origin to allowed_origins", origin)
}
