package gateway

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
)

func (s *previewSite) echoing(link previewLink) (*websocket.Conn, *http.Response, error) {
	return websocket.Dial(s.Context(), link.url, &websocket.DialOptions{HTTPClient: s.web})
}

func TestIdleConnectionsDoNotLockUsersOut(t *testing.T) {
	s := newPreviewSite(t, mirrorGuest, func(c *Config) { c.MaxConnections, c.MaxAnonymousConnections = 8, 4 })
	socket, _, err := s.echoing(s.link(8000, time.Hour))
	s.must(err)
	defer func() { _ = socket.CloseNow() }()
	var flood []net.Conn
	for range 40 {
		conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
		s.must(err)
		defer conn.Close()
		flood = append(flood, conn)
	}
	// Sooner than a connection that sends no headers is given up on.
	s.must(flood[35].SetReadDeadline(time.Now().Add(headerTimeout - time.Second)))
	_, err = io.ReadAll(flood[35])
	s.must(err)

	s.web.CloseIdleConnections()
	s.link(8000, time.Hour)
	s.must(socket.Write(s.Context(), websocket.MessageText, []byte("still here")))
	_, _, err = socket.Read(s.Context())
	s.must(err)
}

func TestPortsAndPreviewSocketsCountTowardsTheQuota(t *testing.T) {
	s := newPreviewSite(t, mirrorGuest)
	s.sockets.Store(1)
	link := s.link(8000, time.Hour)
	socket, _, err := s.echoing(link)
	s.must(err)
	defer func() { _ = socket.CloseNow() }()
	if _, response, _ := s.echoing(link); response == nil || response.StatusCode != http.StatusTooManyRequests {
		t.Errorf("a second socket got %+v", response)
	}
	port := s.url + "/v1/sessions/" + previewSession + "/ports/8000"
	code := s.code(port, "Authorization", "Bearer "+s.token, "Upgrade", "websocket", "Sec-WebSocket-Protocol",
		protocol.PortSubprotocol)
	if code != protocol.ErrSocketQuota {
		t.Errorf("a port got %q", code)
	}
	if code := s.code(link.url); code != "" {
		t.Errorf("a plain request got %q", code)
	}
}

func TestAStoppingGatewayFailsReadinessAndStillServes(t *testing.T) {
	s := newPreviewSite(t, mirrorGuest, func(c *Config) { c.ShutdownDelay = protocol.Duration(time.Hour) })
	if code := s.code(s.url + "/readyz"); code != "" {
		t.Fatalf("at first, got %q", code)
	}
	var stopping sync.WaitGroup
	defer stopping.Wait()
	defer func() { _ = s.unplug() }()
	stopping.Go(s.stop)
	deadline := time.Now().Add(time.Minute)
	for s.code(s.url+"/readyz") != protocol.ErrShuttingDown {
		time.Sleep(10 * time.Millisecond)
		if time.Now().After(deadline) {
			t.Fatal("the gateway still says that it is ready")
		}
	}
	s.link(8000, time.Hour)
}

func TestAStoppingGatewayLingersForItsDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		told, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		linger(told, t.Context(), 3*time.Second)
		if took := time.Since(began) - time.Minute; took != 3*time.Second {
			t.Errorf("it lingered for %s", took)
		}
	})
}
