package e2e

import (
	"io"
	"net"
	"sync"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

// wiretap forwards TCP connections on loopback, and keeps all that crosses them.
type wiretap struct {
	listener net.Listener
	copying  sync.WaitGroup
	crossed  Transcript

	mu    sync.Mutex
	conns []net.Conn
}

func newWiretap(t *testing.T) *wiretap {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	w := &wiretap{listener: listener}
	t.Cleanup(func() {
		_ = listener.Close()
		w.mu.Lock()
		for _, conn := range w.conns {
			_ = conn.Close()
		}
		w.mu.Unlock()
		w.copying.Wait()
	})
	return w
}

func (w *wiretap) address() string { return w.listener.Addr().String() }

func (w *wiretap) forwardTo(address string) {
	w.copying.Go(func() {
		for {
			near, err := w.listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", address)
			if err != nil {
				_ = near.Close()
				continue
			}
			w.mu.Lock()
			w.conns = append(w.conns, near, far)
			w.mu.Unlock()
			w.copying.Go(func() { w.copy(near, far) })
			w.copying.Go(func() { w.copy(far, near) })
		}
	})
}

func (w *wiretap) copy(to, from net.Conn) {
	_, _ = io.Copy(to, io.TeeReader(from, &w.crossed))
	_ = to.Close()
}
