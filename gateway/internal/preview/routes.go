package preview

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// Register adds the operation that makes links.
func (p *Proxy) Register(r *frontend.Router) { r.Handle(protocol.OpCreatePreview, p.createLink) }

// Divert serves every request for a preview's origin, so that none reaches the API or the page.
func (p *Proxy) Divert(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) (err error) {
		r := c.Request()
		target, ok := p.config.target(r.Host)
		if !ok {
			return next(c)
		}
		v := &visit{proxy: p, request: r, id: cluster.NewRequestID(), target: target}
		v.origin = p.config.origin(r, hostname(r.Host))
		if r.Header.Get("Upgrade") != "" {
			v.hold, err = p.backend.Hold(r.Context())
			if err != nil {
				return err
			}
			defer v.hold.Release()
			v.request = r.WithContext(v.hold)
		}
		x := newExchange(c.Response().Writer, v.request)
		defer x.close()
		err = v.serve(x)
		if err != nil && !errors.Is(context.Cause(v.request.Context()), context.Canceled) {
			v.refuse(x, err)
		}
		return nil
	}
}

// createLink signs a link to one port, once the session's host agrees that the caller may use it.
func (p *Proxy) createLink(c echo.Context, caller *backend.Caller) error {
	var body protocol.PreviewRequest
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	if _, err := protocol.ParsePort(strconv.Itoa(body.Port)); err != nil {
		return err
	}
	grant, err := caller.Grant(c.Request().Context(), protocol.OpCreatePreview, c.Param("id"), body.TTL)
	if err != nil {
		return err
	}
	by := caller.Identity
	link := Link{
		Tenant: by.Tenant, Issuer: by.Issuer, Subject: by.Subject, Session: c.Param("id"), Port: body.Port,
		Mint: grant.Mint, ExpiresAt: time.Now().Add(grant.TTL).Truncate(time.Second).UTC(),
	}
	// A token that was handed out for one session cannot stretch its own time.
	if by.Session != "" && by.ExpiresAt.Before(link.ExpiresAt) {
		link.ExpiresAt = by.ExpiresAt
	}
	address, err := p.URL(c.Request(), link)
	return frontend.Answer(c, http.StatusCreated, protocol.Preview{URL: address, ExpiresAt: link.ExpiresAt}, err)
}
