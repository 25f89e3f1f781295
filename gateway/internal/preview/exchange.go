package preview

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// closeTimeout is how long a client gets to take last bytes, or to stop sending.
const closeTimeout = 2 * time.Second

var errQuiet = protocol.ErrInterrupted.Errorf("no byte has moved for %s", quietTimeout)

// exchange is the client's side of a visit. Once it is ended, no read or write stays blocked for long.
type exchange struct {
	http.ResponseWriter
	control *http.ResponseController
	body    io.ReadCloser
	ctx     context.Context
	end     context.CancelCauseFunc

	quiet    *time.Timer
	uploaded atomic.Bool // the request's body has been read to its end
	hijacked atomic.Bool

	mu     sync.Mutex
	closed bool // the connection may be another request's
}

func newExchange(w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{ResponseWriter: w, control: http.NewResponseController(w), body: r.Body}
	x.ctx, x.end = context.WithCancelCause(r.Context())
	x.quiet = time.AfterFunc(quietTimeout, func() { x.end(errQuiet) })
	x.uploaded.Store(r.ContentLength == 0)
	_ = x.control.EnableFullDuplex() // our server supports it
	context.AfterFunc(x.ctx, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		if !x.closed {
			_ = x.control.SetWriteDeadline(time.Now().Add(closeTimeout))
			x.stopReading()
		}
	})
	return x
}

func (x *exchange) stopReading() {
	if !x.uploaded.Load() || x.hijacked.Load() {
		_ = x.control.SetReadDeadline(time.Now().Add(closeTimeout))
	}
}

func (x *exchange) close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.closed = true
	x.stopReading()
	x.quiet.Stop()
	x.end(nil)
}

// WriteHeader drops a guest's interim answers, whose headers have not been rewritten.
func (x *exchange) WriteHeader(status int) {
	if status < http.StatusOK {
		return
	}
	if !x.uploaded.Load() {
		x.Header().Set("Connection", "close") // the rest of the body may never be read
	}
	x.ResponseWriter.WriteHeader(status)
}

func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	x.hijacked.Store(true)
	return x.control.Hijack()
}

func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

func (x *exchange) upload() io.ReadCloser {
	return watchedBody{x.body, func(err error) {
		x.quiet.Reset(quietTimeout)
		if errors.Is(err, io.EOF) {
			x.uploaded.Store(true)
		}
	}}
}

// download takes the body of the guest's answer, which for a WebSocket is the connection.
func (x *exchange) download(body io.ReadCloser) io.ReadCloser {
	watched := watchedBody{body, func(error) { x.quiet.Reset(quietTimeout) }}
	if socket, ok := body.(io.Writer); ok {
		context.AfterFunc(x.ctx, func() { _ = body.Close() }) // the reverse proxy leaves a refused switch open
		return watchedSocket{watched, socket}
	}
	return watched
}

type watchedBody struct {
	io.ReadCloser
	moved func(error)
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.moved(err)
	return n, err
}

type watchedSocket struct {
	watchedBody
	to io.Writer
}

func (s watchedSocket) Write(p []byte) (int, error) {
	s.moved(nil)
	return s.to.Write(p)
}
