package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/berth-sh/berth/protocol"
)

const (
	// headTimeout bounds the wait for a guest's handshake, and for the head of a request.
	headTimeout = 2 * time.Minute
	// keepAlive is how long a connection is kept for another request.
	keepAlive = 90 * time.Second
)

// serveHTTP stands in for the server. It gives the handler each request whose host is the connection's.
func (c *connection) serveHTTP(ctx context.Context, guest *guestConn, handler http.HandlerFunc) error {
	var conn net.Conn = &metered{Conn: guest, ctx: ctx, of: c}
	if c.route == brokered || c.to.port == 443 {
		secured, err := c.handshake(ctx, conn)
		if err != nil {
			return err
		}
		conn = secured
	}
	// All three are used by the goroutine of the connection, which closes done last.
	var refusal error
	var hijacked bool
	done := make(chan struct{})
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() {
				if hijacked {
					close(done)
				}
			}()
			refusal = c.checkName("HTTP host", r.Host)
			if refusal != nil {
				w.Header().Set("Connection", "close")
				http.Error(w, "berth: "+protocol.AsProblem(refusal).Detail, http.StatusMisdirectedRequest)
				return
			}
			handler(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			hijacked = state == http.StateHijacked
			if state == http.StateClosed {
				close(done)
			}
		},
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: headTimeout, IdleTimeout: keepAlive, MaxHeaderBytes: maxHeadBytes,
		ErrorLog:  slog.NewLogLogger(c.filter.dialer.log.Handler(), slog.LevelWarn),
		Protocols: new(http.Protocols),
	}
	server.Protocols.SetHTTP1(true)
	_ = server.Serve(&oneConnListener{conn: conn}) // returns once it has accepted conn
	<-done
	return refusal
}

// handshake ends the guest's TLS with a certificate from the filter's authority.
func (c *connection) handshake(ctx context.Context, conn net.Conn) (net.Conn, error) {
	var refusal error
	secured := tls.Server(conn, &tls.Config{
		NextProtos: []string{"http/1.1"}, SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if hello.ServerName != "" {
				refusal = c.checkName("TLS server name", hello.ServerName)
			}
			if refusal != nil {
				return nil, refusal
			}
			return c.filter.authority.leaf(c.to, time.Now())
		},
	})
	ctx, cancel := context.WithTimeout(ctx, headTimeout)
	defer cancel()
	err := secured.HandshakeContext(ctx)
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		refusal = denied("%s takes only HTTPS, since Berth answers for it to add a secret or to serve packages", c.to)
	}
	if refusal != nil {
		return nil, refusal
	}
	if err != nil && !errors.Is(err, io.EOF) {
		c.failure.Store(new("the guest did not complete TLS; it may not trust Berth's authority"))
	}
	return secured, err
}

type oneConnListener struct {
	conn  net.Conn
	taken bool
}

func (l *oneConnListener) Accept() (net.Conn, error) {
	if l.taken {
		return nil, net.ErrClosed
	}
	l.taken = true
	return l.conn, nil
}

func (l *oneConnListener) Close() error   { return nil }
func (l *oneConnListener) Addr() net.Addr { return l.conn.LocalAddr() }
