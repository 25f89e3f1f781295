// Package portconn carries one TCP connection over a WebSocket, as the route
// /v1/sessions/{id}/ports/{port} does.
//
// A message holds bytes. An empty binary message says that its sender has no
// more of them, and an empty text message is a heartbeat. Heartbeats are not
// pings, since an end that is held back by a slow reader could not answer one.
package portconn

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
)

const (
	chunkBytes = 32 << 10
	// lingerTimeout is how long last bytes, and the reason for an ending, get to arrive.
	lingerTimeout = 2 * time.Second
)

var errLost = protocol.ErrInterrupted.Errorf("the connection to the port was cut")

// Conn is a [net.Conn] that can be half closed. Read returns [io.EOF] only if
// the other end finished; any other ending is a [*protocol.Problem].
type Conn struct {
	socket *websocket.Conn
	// Pipes to the two workers give Read and Write their deadlines.
	in, out net.Conn

	ctx            context.Context
	end            context.CancelCauseFunc
	readAll        atomic.Bool  // the other end has said that it has no more
	wroteAll       atomic.Bool  // this end is to say so
	deliveries     atomic.Int64 // odd while bytes wait for Read
	sent, received chan struct{}
	closing        sync.Once
}

// New takes over a socket, until Close or End. Unless heartbeat is zero, it
// sends one whenever it has sent nothing for that long.
func New(socket *websocket.Conn, heartbeat time.Duration) *Conn {
	socket.SetReadLimit(-1) // messages are streamed
	in, arriving := net.Pipe()
	out, leaving := net.Pipe()
	c := &Conn{socket: socket, in: in, out: out, sent: make(chan struct{}), received: make(chan struct{})}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	go func() {
		defer close(c.received)
		c.end(explain(c.receive(arriving)))
		_ = arriving.Close()
		_ = leaving.Close()
	}()
	go func() {
		defer close(c.sent)
		if c.send(leaving, heartbeat) != nil {
			linger(c.ctx) // receive may be about to learn why
			c.end(errLost)
		}
		_ = leaving.Close()
	}()
	return c
}

func (c *Conn) receive(to net.Conn) error {
	for buffer := make([]byte, chunkBytes); ; {
		kind, message, err := c.socket.Reader(context.Background())
		if err != nil {
			return err
		}
		n, err := io.CopyBuffer(lossyWriter{to, &c.deliveries}, message, buffer)
		if err != nil {
			return err
		}
		if n == 0 && kind == websocket.MessageBinary {
			c.readAll.Store(true)
			_ = to.Close()
		}
	}
}

// lossyWriter drops what nobody reads any more, so that the socket's ending is still heard.
type lossyWriter struct {
	to    io.Writer
	steps *atomic.Int64 // counts the start and the end of each write
}

func (d lossyWriter) Write(p []byte) (int, error) {
	d.steps.Add(1)
	_, _ = d.to.Write(p)
	d.steps.Add(1)
	return len(p), nil
}

func (c *Conn) send(from net.Conn, heartbeat time.Duration) error {
	for buffer := make([]byte, chunkBytes); ; {
		if heartbeat > 0 {
			_ = from.SetReadDeadline(time.Now().Add(heartbeat)) // if the pipe is closed, Read says so
		}
		n, err := from.Read(buffer)
		switch {
		case n > 0:
			err = c.socket.Write(context.Background(), websocket.MessageBinary, buffer[:n])
		case errors.Is(err, os.ErrDeadlineExceeded):
			err = c.socket.Write(context.Background(), websocket.MessageText, nil)
		case err != nil && c.wroteAll.Load():
			return c.socket.Write(context.Background(), websocket.MessageBinary, nil)
		case err != nil:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// ProbeWhileStalled returns when the connection ends. While nobody calls Read, the other end's going is not heard,
// so after each such period it sends a heartbeat, and ends the connection if that fails. What is unread is then lost.
func (c *Conn) ProbeWhileStalled(period time.Duration) {
	for {
		before := c.deliveries.Load()
		select {
		case <-c.ctx.Done():
			return
		case <-time.After(period):
		}
		stalled := before%2 == 1 && c.deliveries.Load() == before
		if stalled && c.socket.Write(context.Background(), websocket.MessageText, nil) != nil {
			c.end(errLost)
		}
	}
}

func explain(err error) error {
	closed, ok := errors.AsType[websocket.CloseError](err)
	if ok && (closed.Code == websocket.StatusNormalClosure || closed.Code == websocket.StatusNoStatusRcvd) {
		return io.EOF
	}
	problem := protocol.Code(closed.Reason).Errorf("the connection to the port was ended")
	if closed.Reason != "" && problem.CloseCode() == protocol.CloseCode(closed.Code) {
		return problem
	}
	return errLost
}

func linger(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(lingerTimeout):
	}
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.in.Read(p)
	if errors.Is(err, io.ErrClosedPipe) || errors.Is(err, io.EOF) && !c.readAll.Load() {
		err = context.Cause(c.ctx)
	}
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.out.Write(p)
	if cause := context.Cause(c.ctx); errors.Is(err, io.ErrClosedPipe) && !errors.Is(cause, io.EOF) {
		err = cmp.Or(cause, err)
	}
	return n, err
}

// CloseWrite has the other end read [io.EOF]. It returns once all that was written has been sent.
func (c *Conn) CloseWrite() error {
	c.wroteAll.Store(true)
	err := c.out.Close()
	<-c.sent
	return err
}

// Close ends the connection normally. A peer that is not reading can hold it up for some seconds.
func (c *Conn) Close() error {
	c.End(nil)
	return nil
}

// End closes the connection, and tells the other end why, unless that is nil.
func (c *Conn) End(why error) {
	c.closing.Do(func() {
		status, reason := websocket.StatusNormalClosure, ""
		if why != nil {
			problem, ok := errors.AsType[*protocol.Problem](why)
			if !ok {
				problem = errLost
			}
			status, reason = websocket.StatusCode(problem.CloseCode()), string(problem.Code)
		}
		c.end(cmp.Or(why, net.ErrClosed))
		_ = c.in.Close()
		_ = c.out.Close()
		select {
		case <-c.sent:
			_ = c.socket.Close(status, reason)
		case <-time.After(lingerTimeout):
			_ = c.socket.CloseNow()
		}
		<-c.sent
		<-c.received
	})
}

// Context ends when the connection does. Its cause is [io.EOF] if the other end closed it normally.
func (c *Conn) Context() context.Context { return c.ctx }

// LocalAddr implements [net.Conn]. The address says nothing.
func (c *Conn) LocalAddr() net.Addr { return c.in.LocalAddr() }

// RemoteAddr implements [net.Conn]. The address says nothing.
func (c *Conn) RemoteAddr() net.Addr { return c.in.RemoteAddr() }

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t) // never fails
	return c.SetWriteDeadline(t)
}

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error {
	_ = c.in.SetReadDeadline(t) // fails only once Read no longer waits
	return nil
}

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error {
	_ = c.out.SetWriteDeadline(t) // fails only once Write no longer waits
	return nil
}
