package gateway

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
)

// newLoopback returns a client whose requests go to handler, within this process, until stopping ends.
func newLoopback(stopping context.Context, handler http.Handler) *http.Client {
	pipes := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	web := &http.Server{Handler: handler, ReadHeaderTimeout: headerTimeout, ErrorLog: log.New(io.Discard, "", 0)}
	start := sync.OnceFunc(func() {
		go func() { _ = web.Serve(pipes) }() // it ends when it is closed
		context.AfterFunc(stopping, func() { _ = web.Close() })
	})
	return &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true, // a pipe costs next to nothing
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			start()
			near, far := net.Pipe()
			select {
			case pipes.conns <- far:
				return near, nil
			case <-pipes.closed:
				return nil, errShuttingDown
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
		},
	}}
}

// pipeListener accepts what is sent to conns.
type pipeListener struct {
	conns   chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "gateway"} }
