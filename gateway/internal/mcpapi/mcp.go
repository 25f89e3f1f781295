// Package mcpapi is the front end for the Model Context Protocol, over streamable HTTP.
// It keeps nothing between requests, so any gateway serves any.
package mcpapi

import (
	"bytes"
	"context"
	"net/http"
	"runtime/debug"

	"github.com/labstack/echo/v4"
	"github.com/modelcontextprotocol/go-sdk/mcp"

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
