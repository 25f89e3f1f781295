package guest

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
)

const (
	// connWindow is small because a guest may have hundreds of connections.
	connWindow = 128 << 10
	// closeTimeout bounds the wait for a link to take a connection's last message.
	closeTimeout = 30 * time.Second
)

// Conn is one TCP connection on the link. Deadlines bound its waits for the other
// end's data and acknowledgements. A link that takes no bytes at all can hold a
// call for longer, until the connection or the link is closed.
type Conn struct {
	transfer *Transfer
	locks    [2]sync.Mutex // one reader and one writer at a time
	ended    bool          // guarded by the writer's lock
}

// NewConn takes over a stream whose request has been answered.
func NewConn(stream *Stream) *Conn {
	stream.limit = MaxData
	return &Conn{transfer: newTransfer(stream, 0, connWindow)}
}

// Read ends with [io.EOF] only if the other end finished writing.
func (c *Conn) Read(p []byte) (int, error) {
	c.locks[reading].Lock()
	defer c.locks[reading].Unlock()
	return c.transfer.Read(p)
}

func (c *Conn) Write(p []byte) (int, error) {
	c.locks[writing].Lock()
	defer c.locks[writing].Unlock()
	if c.ended {
		return 0, io.ErrClosedPipe
	}
	return c.transfer.Write(p)
}

// CloseWrite gives the other end an end of file.
func (c *Conn) CloseWrite() error {
	c.locks[writing].Lock()
	defer c.locks[writing].Unlock()
	if c.ended {
		return nil
	}
	c.ended = true
	return c.transfer.End()
}

// Close ends the connection. The other end can still read all that was written.
func (c *Conn) Close() error {
	c.finish(c.CloseWrite)
	return nil
}

// Reset ends the connection so that the other end sees it fail.
func (c *Conn) Reset() {
	c.halt()
	c.transfer.Close()
}

func (c *Conn) finish(sendLast func() error) {
	c.halt()
	defer time.AfterFunc(closeTimeout, c.transfer.Close).Stop()
	_ = sendLast() // the other end may have gone already
	c.transfer.Close()
}

// halt fails reads and writes for good, and tells the other end nothing.
func (c *Conn) halt() { c.transfer.change(func() { c.transfer.halted = true }) }

// Wait returns once either end has closed the connection, perhaps with data left to read. It
// returns nil if the other end finished writing, and gave no reason for closing.
func (c *Conn) Wait() error {
	t := c.transfer
	<-t.received
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case len(t.replies) > 0:
		return t.replies[0].asError()
	case t.ended:
		return nil
	}
	return t.err
}

func (c *Conn) setDeadline(at time.Time, directions ...int) error {
	for _, direction := range directions {
		c.transfer.change(func() { c.transfer.deadlines[direction] = at })
	}
	return nil
}

func (c *Conn) SetDeadline(at time.Time) error      { return c.setDeadline(at, reading, writing) }
func (c *Conn) SetReadDeadline(at time.Time) error  { return c.setDeadline(at, reading) }
func (c *Conn) SetWriteDeadline(at time.Time) error { return c.setDeadline(at, writing) }

// LocalAddr and RemoteAddr say nothing, since the link has no addresses.
func (c *Conn) LocalAddr() net.Addr  { return &net.TCPAddr{IP: net.IPv4zero} }
func (c *Conn) RemoteAddr() net.Addr { return c.LocalAddr() }

// DialPort connects to a port in the guest. The connection has a CloseWrite method, and ends with the link.
// If nothing listens, the error is [protocol.ErrPortClosed].
func (l *Link) DialPort(ctx context.Context, port int) (net.Conn, error) {
	if impossiblePort(port) {
		return nil, protocol.ErrInvalidRequest.Errorf("%d is not a port", port)
	}
	stream, err := l.Open(Request{Port: port})
	if err != nil {
		return nil, cause(ctx, err)
	}
	stream.limit = MaxData
	stop := context.AfterFunc(ctx, stream.Close)
	_, err = stream.Reply()
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		stream.Close()
		return nil, err
	}
	return NewConn(stream), nil
}
