package egress

import (
	"bytes"
	"io"
	"net"
	"sync"
	"testing"
)

// closedGuest has sent its bytes and closed. They are slow to come, so the server is heard from first.
type closedGuest struct {
	net.Conn
	sent  io.Reader
	heard chan struct{}
	once  sync.Once
}

func (g *closedGuest) Read(p []byte) (int, error) {
	<-g.heard
	return g.sent.Read(p)
}

func (g *closedGuest) Write([]byte) (int, error) { return 0, g.CloseWrite() }

func (g *closedGuest) CloseWrite() error {
	g.once.Do(func() { close(g.heard) })
	return io.ErrClosedPipe
}

func TestAServerGetsAllThatAGuestSentBeforeItClosed(t *testing.T) {
	for name, begin := range map[string]func(*net.TCPConn){
		"it greets":             func(server *net.TCPConn) { _, _ = io.WriteString(server, "hello") },
		"it has nothing to say": func(server *net.TCPConn) { _ = server.CloseWrite() },
	} {
		t.Run(name, func(t *testing.T) {
			const size = 1 << 20
			f := allowing(t, "a.test")
			listener := f.listen(public + ":9000")
			unused, _ := net.Pipe()
			guest := &closedGuest{Conn: unused, sent: bytes.NewReader(make([]byte, size)), heard: make(chan struct{})}
			served := make(chan error)
			go func() { served <- f.Serve(t.Context(), "a.test", 9000, guest) }()
			server := f.accept(listener)
			begin(server)
			if got, err := io.Copy(io.Discard, server); got != size || err != nil {
				t.Errorf("the server got %d bytes, and %v", got, err)
			}
			if err := <-served; err != nil {
				t.Error(err)
			}
		})
	}
}
