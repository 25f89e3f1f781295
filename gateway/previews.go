package gateway

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/door"
	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/gateway/internal/preview"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// PreviewConfig is the setting previews.
type PreviewConfig struct {
	preview.Config `yaml:",inline"`

	proxy *preview.Proxy // made from it by startPreviews
}

func defaultPreviewConfig() PreviewConfig {
	return PreviewConfig{Config: preview.DefaultConfig()}
}

func (s *server) startPreviews() {
	s.Previews.proxy = preview.New(s.Previews.Config, preview.Environment{
		Key: s.tokenKey, Hold: s.holdPreview, Dial: s.dialPreview, IsAPIToken: s.isAPIToken, Log: s.log,
	})
}

// divertPreviews serves every request for a preview's origin, so that none reaches the API or the page.
func (s *server) divertPreviews(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		r, proxy := c.Request(), s.Previews.proxy
		if !proxy.Serves(r.Host) {
			return next(c)
		}
		if r.Header.Get("Upgrade") != "" {
			ctx, release, err := s.holdSocket(r.Context())
			if err != nil {
				return err
			}
			defer release()
			r = r.WithContext(ctx)
		}
		proxy.ServeHTTP(c.Response().Writer, r)
		return nil
	}
}

// linkPreview signs a link to one port, once the session's host agrees that the caller may use it.
func (s *server) linkPreview(c echo.Context) error {
	caller, identity, err := s.admit(c)
	if err != nil {
		return err
	}
	var body protocol.PreviewRequest
	if _, err := readPromptly(c, func(r *http.Request) (any, error) { return nil, cluster.ReadJSON(r, &body) }); err != nil {
		return err
	}
	ttl := cmp.Or(body.TTL.Std(), defaultMintTTL)
	switch _, err := protocol.ParsePort(strconv.Itoa(body.Port)); {
	case err != nil:
		return err
	case ttl < time.Second:
		return protocol.ErrInvalidRequest.Errorf("ttl must be at least 1s, not %s", ttl)
	case ttl > maxMintTTL:
		return protocol.ErrLimitExceeded.Errorf("ttl may be at most %s", maxMintTTL)
	}
	var grant cluster.Grant
	if err := s.hosts.Fetch(c.Request().Context(), hostRequest(c, caller, true), &grant); err != nil {
		return err
	}
	link := preview.Link{
		Tenant: identity.Tenant, Issuer: identity.Issuer, Subject: identity.Subject, Session: caller.Session, Port: body.Port,
		Mint: grant.Mint, ExpiresAt: time.Now().Add(ttl).Truncate(time.Second).UTC(),
	}
	// A token that was handed out for one session cannot stretch its own time.
	if identity.Session != "" && identity.ExpiresAt.Before(link.ExpiresAt) {
		link.ExpiresAt = identity.ExpiresAt
	}
	address, err := s.Previews.proxy.URL(c.Request(), link)
	if err != nil {
		return err
	}
	c.Response().Header().Set("Cache-Control", "no-store")
	return c.JSON(http.StatusCreated, protocol.Preview{URL: address, ExpiresAt: link.ExpiresAt})
}

func visitor(link preview.Link, requestID string) hosts.Caller {
	return hosts.Caller{Principal: link.Principal(), RequestID: requestID, Session: link.Session}
}

// holdPreview counts a preview's WebSocket as a socket of whoever asked for the link.
func (s *server) holdPreview(r *http.Request, link preview.Link, requestID string) (release func(), err error) {
	if err := door.Admit(r.Context()); err != nil || r.Header.Get("Upgrade") == "" {
		return func() {}, err
	}
	return s.quotas.take(r.Context(), visitor(link, requestID))
}

func (s *server) dialPreview(ctx context.Context, link preview.Link, requestID string) (net.Conn, error) {
	return s.hosts.DialPort(ctx, visitor(link, requestID), link.Port)
}

// isAPIToken also says yes to a token that has expired, or cannot be checked just now.
func (s *server) isAPIToken(ctx context.Context, token string) bool {
	_, err := s.verifier.Verify(ctx, token)
	return !errors.Is(err, protocol.ErrTokenInvalid) && !errors.Is(err, protocol.ErrTokenMissing)
}
