// Package preview serves a guest's port over HTTP, on an origin of its own, to
// those who have a signed link. The guest is hostile, and so is every page that
// it serves: neither gets anything of Berth's, or of another preview's.
package preview

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	// maxRequests bounds one session's requests and sockets on one gateway.
	maxRequests = 1024
	// quietTimeout ends a request or a socket in which no byte moves.
	quietTimeout = 15 * time.Minute
)

// Environment is what a [Proxy] is given beside its settings.
type Environment struct {
	// Key is the ring that signs links.
	Key []byte
	// Hold counts a request whose link is good towards the gateway's limits, until release is called.
	Hold func(r *http.Request, link Link, requestID string) (release func(), err error)
	// Dial connects to the link's port, and refuses a link that was revoked.
	Dial func(ctx context.Context, link Link, requestID string) (net.Conn, error)
	// IsAPIToken reports whether a bearer token is for Berth, and so not for the guest's eyes.
	IsAPIToken func(ctx context.Context, token string) bool
	Log        *slog.Logger
}

// Proxy is the [http.Handler] of every preview's origin. It needs no closing:
// the connections that it keeps for reuse end within seconds.
type Proxy struct {
	Environment
	config    Config
	transport http.RoundTripper
	requests  tally
}

// New returns a proxy for the previews under the configured domain.
func New(config Config, env Environment) *Proxy {
	return &Proxy{Environment: env, config: config, transport: newTransport(), requests: tally{limit: maxRequests}}
}

// Serves reports whether a request's Host is a preview's.
func (p *Proxy) Serves(host string) bool {
	_, ok := p.config.target(host)
	return ok
}

// visit is one request for a preview.
type visit struct {
	proxy   *Proxy
	request *http.Request
	id      string
	target  target
	origin  url.URL

	// Set by admit.
	link     Link
	token    string
	query    string // without Berth's parameters
	byLink   bool   // and not by a cookie
	entering bool   // see trade
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := &visit{proxy: p, request: r, id: cluster.NewRequestID(), origin: p.config.origin(r, hostname(r.Host))}
	v.target, _ = p.config.target(r.Host)
	x := newExchange(w, r)
	defer x.close()
	if err := v.serve(x); err != nil && !errors.Is(context.Cause(r.Context()), context.Canceled) {
		v.refuse(x, err)
	}
}

// serve returns an error only if it has not begun to answer.
func (v *visit) serve(x *exchange) error {
	p, r := v.proxy, v.request
	if err := v.admit(); err != nil {
		return err
	}
	release, err := p.Hold(r, v.link, v.id)
	if err != nil {
		return err
	}
	defer release()
	switch {
	case r.Method == http.MethodConnect || r.URL.Opaque != "":
		return protocol.ErrInvalidRequest.Errorf("a preview is not a proxy; `berth forward` carries plain TCP")
	case r.Header.Get("Service-Worker") != "" && !p.config.ServiceWorkers:
		return protocol.ErrForbidden.Errorf("a service worker would see this preview's links; previews.service_workers allows it")
	case v.entering:
		v.enter(x)
		return nil
	case v.byLink && navigates(r):
		v.trade(x)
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
	return fmt.Errorf("%w: %w", protocol.ErrInterrupted.Errorf("port %d gave no HTTP answer, or one with over %d bytes of headers", v.link.Port, maxHeaderBytes), failure)
}
