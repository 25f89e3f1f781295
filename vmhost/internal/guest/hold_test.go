package guest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// socketMachine gives its agent a new connection at each dial, as Firecracker does.
type socketMachine struct{ port *Conns }

func newSocketMachine(t *testing.T, handle func(Request, *Stream)) socketMachine {
	m := socketMachine{NewConns()}
	var agent sync.WaitGroup
	agent.Go(func() { _ = Serve(m.port, greeting(handle)) })
	t.Cleanup(func() {
		m.port.Close()
		agent.Wait()
	})
	return m
}

func (m socketMachine) Dial(context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	m.port.Switch(far)
	return near, nil
}

func (socketMachine) Done() <-chan struct{} { return nil }
func (socketMachine) Err() error            { return nil }

func (m socketMachine) link(t *testing.T) *Link {
	link, err := Dial(t.Context(), m, Hello{})
	must(t, err)
	t.Cleanup(link.Close)
	return link
}

func TestBusyConnectionsOutlastHolds(t *testing.T) {
	m := newSocketMachine(t, func(_ Request, s *Stream) {
		_ = s.SendJSON(KindJSON, Reply{})
		conn := NewConn(s)
		defer conn.Close()
		_, _ = io.Copy(conn, conn)
	})
	link := m.link(t)
	sent := make([]byte, 2<<20)
	rand.Read(sent)
	var traffic sync.WaitGroup
	for range 8 {
		conn, err := link.DialPort(t.Context(), 80)
		must(t, err)
		traffic.Go(func() {
			_, _ = conn.Write(sent)
			_ = conn.(*Conn).CloseWrite()
		})
		traffic.Go(func() {
			defer conn.Close()
			if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
				t.Errorf("%d bytes came back: %v", len(got), err)
			}
		})
	}
	ended := make(chan struct{})
	go func() {
		traffic.Wait()
		close(ended)
	}()
	for {
		must(t, link.Hold(t.Context()))
		must(t, link.Resume(t.Context(), m))
		select {
		case <-ended:
			return
		default:
		}
	}
}

func TestANewLinkReplacesAHeldOne(t *testing.T) {
	m := newSocketMachine(t, echo)
	held := m.link(t)
	must(t, held.Hold(t.Context()))
	must(t, exchange(m.link(t), []byte("from a restored copy")))
	if err := held.Resume(t.Context(), m); !errors.Is(err, ErrLinkLost) {
		t.Errorf("resuming the old link gave %v", err)
	}
}

func TestTimeOnHoldIsNoHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = time.Minute
		m := newSocketMachine(t, func(_ Request, s *Stream) { _ = s.SendJSON(KindJSON, Reply{Status: &Status{}}) })
		link := m.link(t)
		must(t, link.Hold(t.Context()))
		answered := make(chan error)
		go func() {
			_, err := link.Status(t.Context(), timeout)
			answered <- err
		}()
		expired := make(chan time.Time, 1)
		link.Watchdog(timeout, func() { expired <- time.Now() })
		time.Sleep(10*timeout + time.Second)
		must(t, link.Resume(t.Context(), m))
		resumed := time.Now()
		must(t, <-answered)
		if ran := (<-expired).Sub(resumed); ran != timeout {
			t.Errorf("a watchdog expired after the link had run for %s", ran)
		}
	})
}

func TestAHoldThatNobodyAskedForEndsTheLink(t *testing.T) {
	link := usurped(t, func(m *mux, _ net.Conn) { _ = m.write(frameHeld, 0, nil) })
	<-link.Done()
	if !errors.Is(link.mux.err, ErrGarbled) {
		t.Errorf("the link ended with %v", link.mux.err)
	}
}
