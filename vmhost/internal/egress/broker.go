package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/mask"
)

// broker passes the guest's requests on to the real host, with its credentials.
func (c *connection) broker(ctx context.Context, guest *guestConn, p path) error {
	transport := &http.Transport{
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return c.connect(ctx, p) },
		TLSClientConfig: &tls.Config{ServerName: c.to.host(), RootCAs: c.filter.dialer.roots},
		// Each connection of the guest has one to the host, so neither is shared.
		MaxConnsPerHost: 1, TLSHandshakeTimeout: dialTimeout,
		DisableCompression: true, MaxResponseHeaderBytes: 4 * maxHeadBytes,
	}
	defer transport.CloseIdleConnections()
	return c.serveHTTP(ctx, guest, func(w http.ResponseWriter, r *http.Request) { c.forward(w, r, transport) })
}

// forward puts the host's credentials into a request, and passes it on.
func (c *connection) forward(w http.ResponseWriter, r *http.Request, transport http.RoundTripper) {
	policy, now := c.filter.policy.Load(), time.Now()
	substituted := &substitution{credentials: policy.credentialsFor(c.to, now)}
	r = r.Clone(r.Context())
	refusal := substituted.apply(r)
	c.carrying.Store(&substituted.used)
	defer c.carrying.Store(nil)
	// From here on an update sees what the request carries. This sees one that came before.
	if err := c.allowed(c.filter.policy.Load(), now); err != nil {
		c.end(err)
		panic(http.ErrAbortHandler)
	}
	if r.Method == http.MethodConnect || r.Method == http.MethodTrace || r.URL.Opaque != "" {
		const why = "berth: a secret is not added to such a request, which could bring it back or take it elsewhere"
		http.Error(w, why, http.StatusMethodNotAllowed)
		return
	}
	if refusal != nil {
		http.Error(w, "berth: "+refusal.Error(), http.StatusBadRequest)
		return
	}
	if len(substituted.used) > 0 {
		c.carried.Store(true)
	}
	secrets := policy.spellings
	for _, login := range substituted.encoded {
		secrets = slices.Concat(secrets, distinct(escapedSpellings(login)))
	}
	c.relay(w, r, transport, substituted, secrets)
}

// relay sends a request that has its credentials, and masks the secrets in the answer.
func (c *connection) relay(
	w http.ResponseWriter, r *http.Request, transport http.RoundTripper, substituted *substitution, secrets [][]byte,
) {
	body := &requestBody{Reader: r.Body}
	body.ended.Store(r.ContentLength == 0)
	ctx := r.Context()
	if deadline := substituted.deadline(); !deadline.IsZero() { // or a stream would outlast its secret
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	r = r.WithContext(ctx)
	r.Body = io.NopCloser(body) // the server closes it, since that may wait for the guest
	// What is left of a body could not be told from the next request.
	closeIfUnread := func() {
		if !body.ended.Load() {
			w.Header().Set("Connection", "close")
		}
	}
	proxy := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1,
		ErrorLog: log.New(io.Discard, "", 0), // it could quote the host, and so the value
		Rewrite: func(request *httputil.ProxyRequest) {
			out := request.Out
			out.URL.Scheme, out.URL.Host, out.URL.User = "https", c.to.String(), nil
			out.URL.RawQuery = r.URL.RawQuery
			out.Host = strings.TrimSuffix(c.to.String(), ":443")
			// Compression would hide the value from the mask.
			out.Header.Set("Accept-Encoding", "identity")
			out.Header.Del("Sec-WebSocket-Extensions")
			out.Header.Del("Expect")
			upgrade := out.Header.Get("Upgrade")
			if !strings.EqualFold(upgrade, "websocket") && !strings.HasPrefix(upgrade, "SPDY/") {
				out.Header.Del("Upgrade")
				out.Header.Del("Connection")
			}
		},
		ModifyResponse: func(response *http.Response) error {
			closeIfUnread()
			substituted.restoreLinks(response.Header)
			return maskResponse(secrets, response)
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			why := mask.Text(secrets, c.explain(err))
			if r.Context().Err() == nil {
				c.failure.Store(&why)
			}
			closeIfUnread()
			http.Error(w, "berth: "+why, http.StatusBadGateway)
		},
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // cannot fail on HTTP/1
	proxy.ServeHTTP(&maskingWriter{ResponseWriter: w, secrets: secrets}, r)
	maskHeader(secrets, w.Header()) // the trailers
}

// explain says why a request got no answer. It never quotes the host.
func (c *connection) explain(err error) string {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return problem.Detail
	}
	if invalid, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		const format = "the certificate of %s cannot be verified, so the secret was not sent: %.200q"
		return fmt.Sprintf(format, c.to, invalid.Err)
	}
	if errors.Is(err, errEncoded) {
		return fmt.Sprintf("%s answered in an encoding that cannot be searched for the secret", c.to)
	}
	return fmt.Sprintf("%s gave no valid answer over HTTPS", c.to)
}

// requestBody knows whether it was read to its end.
type requestBody struct {
	io.Reader
	ended atomic.Bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	if b.ended.Load() {
		return 0, io.EOF
	}
	n, err := b.Reader.Read(p)
	b.ended.Store(errors.Is(err, io.EOF))
	return n, err
}
