// Package preview is the front end that serves a guest's port over HTTP, on an origin of its own,
// to those who have a signed link. The guest is hostile, and so is every page that
// it serves: neither gets anything of Berth's, or of another preview's.
package preview

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/gateway/internal/listener"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// quietTimeout ends a request or a socket in which no byte moves.
const quietTimeout = 15 * time.Minute

// Proxy serves every preview's origin. It needs no closing:
// the connections that it keeps for reuse end within seconds.
type Proxy struct {
	config    Config
	backend   *backend.Backend
	transport http.RoundTripper
	requests  *requestQueues
	// Open, unless nil, is asked first about each request.
	Open frontend.PortOpener
}

func New(config Config, b *backend.Backend) *Proxy {
	return &Proxy{config: config, backend: b, transport: newTransport(dialGuest), requests: newRequestQueues()}
}

// Divert serves every request for a preview, so that none reaches the API or the page.
// It tells the handlers of other requests where their caller reaches previews.
func (p *Proxy) Divert(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		r := c.Request()
		if _, ok := p.config.target(r.Host); ok {
			return p.newVisit(r, r.Host).answer(c.Response().Writer)
		}
		host, err := p.config.directHost(r)
		if err != nil {
			return err
		}
		if host != "" {
			v := p.newVisit(r, host)
			v.direct = true
			return v.answer(c.Response().Writer)
		}
		c.SetRequest(r.WithContext(cluster.WithPreviewOrigin(r.Context(), p.config.pattern(r))))
		return next(c)
	}
}

// newVisit takes a host that is a preview's.
func (p *Proxy) newVisit(r *http.Request, host string) *visit {
	target, _ := p.config.target(host)
	origin := p.config.origin(r, hostname(host))
	return &visit{proxy: p, request: r, id: cluster.NewRequestID(), target: target, origin: origin, use: useOf(r)}
}

func (v *visit) answer(w http.ResponseWriter) (err error) {
	if v.request.Header.Get("Upgrade") != "" {
		v.hold, err = v.proxy.backend.Hold(v.request.Context())
		if err != nil {
			return err
		}
		defer v.hold.Release()
		v.request = v.request.WithContext(v.hold)
	}
	x := newExchange(w, v.request)
	defer x.close()
	err = v.serve(x)
	if err != nil && !errors.Is(context.Cause(v.request.Context()), context.Canceled) {
		v.refuse(x, err)
	}
	return nil
}

// visit is one request for a preview.
type visit struct {
	proxy   *Proxy
	request *http.Request
	id      string
	target  target
	origin  url.URL
	use     cluster.PortUse
	direct  bool          // it came to the gateway's own address
	hold    *backend.Hold // nil unless it is a WebSocket

	// Set by admit.
	link     Link
	token    string
	query    string // without Berth's parameters
	byLink   bool   // and not by a cookie
	entering bool   // see redirectWithCookie
}

// caller is whoever asked for the link, with no more than the link allows.
func (v *visit) caller() *backend.Caller {
	l := v.link
	holder := cluster.Principal{
		Tenant: l.Tenant, Owner: cluster.Owner{Issuer: l.Issuer, Subject: l.Subject},
		Session: l.Session, Mint: l.Mint, Scopes: []protocol.Scope{protocol.ScopeAttach},
	}
	return v.proxy.backend.As(context.Background(), auth.Identity{Principal: holder, ExpiresAt: l.ExpiresAt}, v.id)
}

// serve returns an error only if it has not begun to answer.
func (v *visit) serve(x *exchange) error {
	p, r := v.proxy, v.request
	if err := v.admit(); err != nil {
		return err
	}
	if err := listener.Admit(r.Context()); err != nil {
		return err
	}
	if v.hold != nil {
		if err := v.caller().CountSocket(r.Context(), v.link.Session, v.hold); err != nil {
			return err
		}
	}
	switch {
	case r.Method == http.MethodConnect || r.URL.Opaque != "":
		return protocol.ErrInvalidRequest.Errorf("a preview is not a proxy; `berth forward` carries plain TCP")
	case r.Header.Get("Service-Worker") != "" && !p.config.ServiceWorkers:
		return protocol.ErrForbidden.Errorf(
			"a service worker would see this preview's links; previews.service_workers allows it")
	case v.entering: // sends a frame on to the guest's page
		x.Header().Set("Cache-Control", "no-store")
		page{Headline: "Opening the preview", Next: v.address(v.query)}.write(x, http.StatusOK)
		return nil
	case v.byLink && !v.direct && navigates(r):
		v.redirectWithCookie(x)
		return nil
	}
	defer time.AfterFunc(time.Until(v.link.ExpiresAt), func() { x.end(errExpired) }).Stop()
	return p.requests.serve(x.ctx, v.link.Session, func() error { return v.relay(x) })
}

func (v *visit) relay(x *exchange) (failure error) {
	if v.use == cluster.PortHotReload {
		if err := v.awaitWake(x.ctx); err != nil {
			return err
		}
	}
	r := v.request.WithContext(context.WithValue(x.ctx, visitKey{}, v))
	r.Body = x.upload()
	(&httputil.ReverseProxy{
		Transport:     v.proxy.transport,
		Rewrite:       v.rewriteRequest,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0), // it would tell only of answers that a guest broke off
		ErrorHandler:  func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode < http.StatusContinue {
				return fmt.Errorf("status %d", response.StatusCode)
			}
			v.rewriteResponse(response.Header)
			response.Body = x.download(response.Body)
			return nil
		},
	}).ServeHTTP(x, r)

	switch _, explained := errors.AsType[*protocol.Problem](failure); {
	case failure == nil || x.hijacked.Load():
		return nil
	case x.ctx.Err() != nil:
		return context.Cause(x.ctx)
	case explained:
		return failure
	}
	return fmt.Errorf("%w: %w", protocol.ErrInterrupted.Errorf(
		"port %d gave no HTTP answer, or one with over %d bytes of headers", v.link.Port, maxHeaderBytes), failure)
}
