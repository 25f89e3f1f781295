// Package mcpapi is the front end for the Model Context Protocol, over streamable HTTP.
// It keeps nothing between requests, so any gateway serves any.
package mcpapi

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/gateway/internal/tools"
	"github.com/berth-sh/berth/protocol"
)

const Path = "/mcp"

type callerKey struct{}

// Register adds the tools, which call the back end as the request's caller, and tells clients where to sign in.
func Register(r *frontend.Router) {
	version := ""
	if build, ok := debug.ReadBuildInfo(); ok {
		version = build.Main.Version
	}
	handler := mcp.NewStreamableHTTPHandler(func(request *http.Request) *mcp.Server {
		return tools.NewServerFor(request.Context().Value(callerKey{}).(*backend.Caller), version)
	}, &mcp.StreamableHTTPOptions{
		Stateless: true, PropagateRequestCancellation: true,
		DisableLocalhostProtection: true, // it would refuse a proxy on this host, and a page cannot guess a token
	})
	signIn := newSignIn(r.Backend.Trust.Issuers)
	signIn.routes(r.Echo)
	r.Match([]string{http.MethodPost, http.MethodGet, http.MethodDelete}, Path, func(c echo.Context) error {
		caller, err := r.Admit(c)
		if err != nil {
			signIn.challenge(c)
			return err
		}
		request := c.Request()
		if err := r.CheckOrigin(request.Header.Get("Origin")); err != nil {
			return err
		}
		body, err := frontend.ReadBody(c)
		if err != nil {
			return err
		}
		if bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
			return protocol.ErrInvalidRequest.Errorf("send one MCP message in each request, not a batch")
		}
		handler.ServeHTTP(c.Response(), request.WithContext(context.WithValue(request.Context(), callerKey{}, caller)))
		return nil
	})
}

// MetadataPath, followed by a resource's own path, is where RFC 9728 puts the resource's metadata.
const MetadataPath = "/.well-known/oauth-protected-resource"

// signIn tells an MCP client where to get a token.
type signIn struct {
	servers   []string // the issuers that can be OAuth authorization servers
	audiences []string // of each of those
	scopes    []string // to ask the first for, which is the one that clients take
}

func newSignIn(issuers []auth.Issuer) signIn {
	var s signIn
	for _, issuer := range issuers {
		if !isAuthorizationServer(issuer.Issuer) {
			continue
		}
		if s.servers == nil && grantsByScope(issuer) {
			s.scopes = []string{string(protocol.ScopeSessions)}
		}
		s.servers = append(s.servers, issuer.Issuer)
		s.audiences = append(s.audiences, issuer.Audience)
	}
	return s
}

// isAuthorizationServer reports whether a client would take this name for one.
// A single other name makes it drop the whole list.
func isAuthorizationServer(issuer string) bool {
	u, err := url.Parse(issuer)
	if err != nil || u.Host == "" || u.User != nil || strings.ContainsAny(issuer, "?#") {
		return false
	}
	loopback := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
	return u.Scheme == "https" || u.Scheme == "http" && loopback
}

// grantsByScope reports whether a token's rights come only from the OAuth scopes that were asked for.
// Any other issuer may not know Berth's scopes, and would refuse a request for one.
func grantsByScope(issuer auth.Issuer) bool {
	if len(issuer.DefaultScopes) > 0 || len(issuer.GroupScopes) > 0 {
		return false
	}
	return slices.Contains([]string{"", "scope", "scp"}, issuer.Claims.Scope)
}

// routes serves the metadata of /mcp, and that of the whole gateway, where some clients look instead.
// Any page may read them.
func (s signIn) routes(e *echo.Echo) {
	anyOrigin := middleware.CORSWithConfig(middleware.CORSConfig{
		AllowOrigins: []string{"*"}, AllowMethods: []string{http.MethodGet},
	})
	for _, path := range []string{Path, ""} {
		e.Match([]string{http.MethodGet, http.MethodOptions}, MetadataPath+path, s.metadata(path), anyOrigin)
	}
}

func (s signIn) metadata(path string) echo.HandlerFunc {
	return func(c echo.Context) error {
		if len(s.servers) == 0 {
			return protocol.ErrRouteNotFound.Errorf(
				"this gateway has no OAuth sign-in, since none of its issuers is an https URL; " +
					"send a token as Authorization: Bearer TOKEN; `berth token` prints one")
		}
		c.Response().Header().Set("Cache-Control", "no-store") // it depends on the request's headers
		return c.JSON(http.StatusOK, oauthex.ProtectedResourceMetadata{
			Resource: s.origin(c.Request()) + path, ResourceName: "Berth",
			AuthorizationServers: s.servers, ScopesSupported: s.scopes, BearerMethodsSupported: []string{"header"},
		})
	}
}

// challenge points to the metadata if the request comes to be answered with 401.
func (s signIn) challenge(c echo.Context) {
	if len(s.servers) == 0 {
		return
	}
	r := c.Request()
	response := c.Response()
	value := fmt.Sprintf("Bearer resource_metadata=%q", s.origin(r)+MetadataPath+Path)
	if len(s.scopes) > 0 {
		value += fmt.Sprintf(", scope=%q", strings.Join(s.scopes, " "))
	}
	if token, _ := auth.FromRequest(r); token != "" {
		value += `, error="invalid_token"`
	}
	response.Before(func() {
		if response.Status == http.StatusUnauthorized {
			response.Header().Set("WWW-Authenticate", value)
		}
	})
}

// origin is the gateway as the client named it, since a client refuses metadata about any other URL.
// A proxy that ends TLS may not say so, and then an audience on this host does.
func (s signIn) origin(r *http.Request) string {
	secure := "https://" + r.Host
	forwarded, _, _ := strings.Cut(r.Header.Get("X-Forwarded-Proto"), ",")
	if r.TLS != nil || strings.EqualFold(strings.TrimSpace(forwarded), "https") {
		return secure
	}
	onThisHost := func(audience string) bool { return strings.HasPrefix(audience+"/", secure+"/") }
	if slices.ContainsFunc(s.audiences, onThisHost) {
		return secure
	}
	return "http://" + r.Host
}
