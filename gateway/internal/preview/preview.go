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
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/listener"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	// maxRequests bounds one session's requests and sockets on one gateway.
	maxRequests = 1024
	// quietTimeout ends a request or a socket in which no byte moves.
	quietTimeout = 15 * time.Minute
)

// Proxy serves every preview's origin. It needs no closing:
// the connections that it keeps for reuse end within seconds.
type Proxy struct {
	config    Config
	backend   *backend.Backend
	transport http.RoundTripper
	requests  *requestLimiter
}

func New(config Config, b *backend.Backend) *Proxy {
	requests := &requestLimiter{limit: maxRequests, open: map[string]int{}}
	return &Proxy{config: config, backend: b, transport: newTransport(dialGuest), requests: requests}
}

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

// visit is one request for a preview.
type visit struct {
	proxy   *Proxy
	request *http.Request
	id      string
	target  target
	origin  url.URL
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
	case v.byLink && navigates(r):
		v.redirectWithCookie(x)
		return nil
	case !p.requests.enter(v.link.Session):
		return protocol.ErrRateLimited.Errorf("a session's previews take at most %d requests at once", p.requests.limit)
	}
	defer p.requests.leave(v.link.Session)
	defer time.AfterFunc(time.Until(v.link.ExpiresAt), func() { x.end(errExpired) }).Stop()
	return v.relay(x)
}

func (v *visit) relay(x *exchange) (failure error) {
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

// requestLimiter counts what each session has open, up to a limit. It is safe for concurrent use.
type requestLimiter struct {
	limit int

	mu   sync.Mutex
	open map[string]int
}

// enter counts one more, unless the session is at the limit.
func (t *requestLimiter) enter(session string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[session] >= t.limit {
		return false
	}
	t.open[session]++
	return true
}

// leave undoes an enter that succeeded.
func (t *requestLimiter) leave(session string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.open[session]--
	if t.open[session] == 0 {
		delete(t.open, session)
	}
}
