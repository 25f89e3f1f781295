package harness

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"
)

// SocketProxy is the network between a client and a gateway.
type SocketProxy struct {
	*Site // as seen through the proxy

	mu     sync.Mutex
	target string // empty while the network is down
	conns  []net.Conn
}

// NewSocketProxy cuts a connection on which the gateway is silent for idle.
func NewSocketProxy(t testing.TB, to *Site, idle time.Duration) *SocketProxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	p := &SocketProxy{Site: &Site{URL: "http://" + listener.Addr().String(), Data: to.Data, Admin: to.Admin}}
	p.Client = p.ClientFor(t, p.Admin)
	p.Route(to)
	var copying sync.WaitGroup
	copying.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			copying.Go(func() { p.join(near, idle) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.Route(nil)
		copying.Wait()
	})
	return p
}

func (p *SocketProxy) join(near net.Conn, idle time.Duration) {
	defer near.Close()
	p.mu.Lock()
	if p.target == "" {
		p.mu.Unlock()
		return
	}
	far, err := net.Dial("tcp", p.target)
	if err == nil {
		p.conns = append(p.conns, near, far)
	}
	p.mu.Unlock()
	if err != nil {
		return
	}
	defer far.Close()
	go func() {
		_, _ = io.Copy(far, near)
		_ = far.Close()
	}()
	for buffer := make([]byte, 8<<10); err == nil; {
		_ = far.SetReadDeadline(time.Now().Add(idle))
		var n int
		if n, err = far.Read(buffer); err == nil {
			_, err = near.Write(buffer[:n])
		}
	}
}

// Route cuts every connection, and sends new ones to the gateway, or nowhere if it is nil.
func (p *SocketProxy) Route(to *Site) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	if p.conns, p.target = nil, ""; to != nil {
		p.target = strings.TrimPrefix(to.URL, "http://")
	}
}
