package guest

import (
	"io"
	"net"
	"sync"
)

// Conns is a port for [Serve] that is made of one connection after another. Like a serial port it has no end of
// file between them, so a held link lasts.
type Conns struct {
	mu      sync.Mutex
	changed sync.Cond
	current net.Conn // nil before the first
	closed  bool
}

// NewConns returns a port whose reads wait for the first connection.
func NewConns() *Conns {
	c := &Conns{}
	c.changed.L = &c.mu
	return c
}

// Switch closes the connection in use, and takes over the next.
func (c *Conns) Switch(next net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		_ = c.current.Close()
	}
	c.current = next
	c.changed.Broadcast()
}

// Close makes the port fail for good.
func (c *Conns) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.Switch(nil)
}

// after waits for a connection other than failed. It returns nil once the port is closed.
func (c *Conns) after(failed net.Conn) net.Conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.current == failed && !c.closed {
		c.changed.Wait()
	}
	return c.current
}

func (c *Conns) Read(p []byte) (int, error) {
	for conn := c.after(nil); conn != nil; conn = c.after(conn) {
		if n, err := conn.Read(p); n > 0 || err == nil {
			return n, nil
		}
	}
	return 0, io.EOF
}

// Write drops what a connection that has failed does not take. The host's next link makes up for it.
func (c *Conns) Write(p []byte) (int, error) {
	conn := c.after(nil)
	if conn == nil {
		return 0, io.ErrClosedPipe
	}
	_, _ = conn.Write(p)
	return len(p), nil
}
