package guest

import (
	"io"
	"net"
	"os"
	"sync"
	"time"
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

	// Guarded by the transfer's lock.
	deadlines [2]*time.Timer
	closed    bool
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
func (c *Conn) halt() {
	c.change(func() {
		c.closed = true
		for direction := range c.deadlines {
			c.stopDeadline(direction)
			c.transfer.halts[direction] = net.ErrClosed
		}
	})
}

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

func (c *Conn) change(do func()) {
	c.transfer.mu.Lock()
	defer c.transfer.mu.Unlock()
	do()
	c.transfer.changed.Broadcast()
}

func (c *Conn) stopDeadline(direction int) {
	if timer := c.deadlines[direction]; timer != nil {
		timer.Stop()
	}
	c.deadlines[direction] = nil
	c.transfer.halts[direction] = nil
}

func (c *Conn) setDeadline(at time.Time, directions ...int) error {
	c.change(func() {
		if c.closed {
			return
		}
		for _, direction := range directions {
			c.stopDeadline(direction)
			if wait := time.Until(at); wait > 0 {
				c.haltAfter(wait, direction)
			} else if !at.IsZero() {
				c.transfer.halts[direction] = os.ErrDeadlineExceeded
			}
		}
	})
	return nil
}

func (c *Conn) haltAfter(wait time.Duration, direction int) {
	var timer *time.Timer
	timer = time.AfterFunc(wait, func() {
		c.change(func() {
			if c.deadlines[direction] == timer {
				c.transfer.halts[direction] = os.ErrDeadlineExceeded
			}
		})
	})
	c.deadlines[direction] = timer
}

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(at time.Time) error { return c.setDeadline(at, reading, writing) }

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(at time.Time) error { return c.setDeadline(at, reading) }

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(at time.Time) error { return c.setDeadline(at, writing) }

// LocalAddr implements [net.Conn]. The link has no addresses.
func (c *Conn) LocalAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero} }

// RemoteAddr implements [net.Conn].
func (c *Conn) RemoteAddr() net.Addr { return c.LocalAddr() }
