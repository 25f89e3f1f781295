package gateway

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// briefly is the life of a link or a token that must be used before it lapses, even on a machine that
// stalls. Up to a second of it is rounded away. The tests that wait it out do so side by side.
const briefly = 12 * time.Second

func TestPreviewStreamsBothWays(t *testing.T) {
	s := newPreviewSite(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_, _ = control.EnableFullDuplex(), control.Flush()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			_, _ = io.WriteString(w, lines.Text()+"!\n")
		}
	})
	body, upload := io.Pipe()
	answers := bufio.NewReader(s.open(http.MethodPost, s.link(8000, 0).url, body).Body)
	for _, word := range []string{"one", "two"} {
		_, err := io.WriteString(upload, word+"\n")
		s.must(err)
		if line, err := answers.ReadString('\n'); line != word+"!\n" {
			t.Fatalf("got %q, %v", line, err)
		}
	}
	s.must(upload.Close())
	if _, err := answers.ReadByte(); !errors.Is(err, io.EOF) {
		t.Errorf("the answer ends with %v", err)
	}
}

func TestPreviewOutlivesAPooledConnection(t *testing.T) {
	// The guest drops each connection at its second request, which is how one that a pause has ended looks.
	var last atomic.Value
	s := newPreviewSite(t, func(_ http.ResponseWriter, r *http.Request) {
		if last.Swap(r.RemoteAddr) == r.RemoteAddr {
			panic(http.ErrAbortHandler)
		}
	})
	l := s.link(8000, 0)
	for _, method := range []string{
		http.MethodGet, http.MethodGet, http.MethodPost, http.MethodGet, http.MethodDelete,
	} {
		if response := s.open(method, l.url, nil); response.StatusCode != http.StatusOK {
			t.Errorf("%s: %s", method, response.Status)
		}
	}
}

func TestPreviewRefusesWhatIsNotHTTP(t *testing.T) {
	for _, answer := range []string{
		"", "SSH-2.0\r\n", "HTTP/1.1 099 Low\r\n\r\n",
		"HTTP/1.1 200 OK\r\nLong: " + strings.Repeat("x", 65<<10) + "\r\n\r\n",
		"HTTP/1.1 101 Unasked\r\nConnection: Upgrade\r\nUpgrade: other\r\n\r\n",
	} {
		s := newPreviewSite(t, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, answer)
		})
		if got := s.code(s.link(8000, 0).url); got != protocol.ErrInterrupted {
			t.Errorf("%.30q gives %q", answer, got)
		}
	}
}

func (s *previewSite) echoingSocket(l previewLink) *websocket.Conn {
	s.Helper()
	socket, _, err := websocket.Dial(s.Context(), l.origin, &websocket.DialOptions{
		HTTPClient: s.web, HTTPHeader: http.Header{"Cookie": {l.cookie}, "Origin": {l.origin}},
	})
	s.must(err)
	s.Cleanup(func() { _ = socket.CloseNow() })
	s.must(socket.Write(s.Context(), websocket.MessageText, []byte("hello")))
	if _, echo, err := socket.Read(s.Context()); string(echo) != "hello" {
		s.Fatalf("got %q, %v", echo, err)
	}
	return socket
}

func TestPreviewSocketEndsWithItsLink(t *testing.T) {
	t.Parallel()
	s := newPreviewSite(t, mirrorGuest)
	l := s.link(8000, briefly)
	if _, _, err := s.echoingSocket(l).Read(t.Context()); err == nil {
		t.Error("the socket goes on")
	}
	byLink, byCookie := s.code(l.url), s.code(l.origin, "Cookie", l.cookie)
	if byLink != protocol.ErrTokenExpired || byCookie != byLink {
		t.Errorf("once its socket has ended, the link gets %q and its cookie %q", byLink, byCookie)
	}
}

func TestPortsEndWithTheGateway(t *testing.T) {
	t.Parallel()
	s := newPreviewSite(t, mirrorGuest)
	socket := s.echoingSocket(s.link(8000, 0))
	conn, err := s.api.DialPort(t.Context(), previewSession, 8000)
	s.must(err)
	defer conn.Close()
	s.stop()
	if _, _, err := socket.Read(t.Context()); err == nil {
		t.Error("the preview's socket goes on")
	}
	if _, err := io.ReadAll(conn); !errors.Is(err, protocol.ErrShuttingDown) {
		t.Errorf("the port's connection ends with %v", err)
	}
}

func TestPortCarriesBytesUntilItsTokenLapses(t *testing.T) {
	t.Parallel()
	s := newPreviewSite(t, mirrorGuest, func(c *Config) { c.Heartbeat = protocol.Duration(100 * time.Millisecond) })
	conn, err := s.api.DialPort(t.Context(), previewSession, 8000)
	s.must(err)
	defer conn.Close()
	_, err = io.WriteString(conn, "GET /raw HTTP/1.1\r\nHost: mine\r\n\r\n")
	s.must(err)
	s.must(conn.CloseWrite())
	if answer, err := io.ReadAll(conn); err != nil || !strings.Contains(string(answer), "GET /raw\nHost: mine") {
		t.Errorf("got %q, %v", answer, err)
	}
	if _, err := s.api.DialPort(t.Context(), previewSession, 9); !errors.Is(err, protocol.ErrPortClosed) {
		t.Errorf("a closed port gives %v", err)
	}

	// As a browser does it.
	token, _ := s.user(cluster.Principal{Scopes: []protocol.Scope{protocol.ScopeAdmin}}, briefly)
	for _, c := range []struct {
		port  string
		want  protocol.Code
		beats bool
	}{
		{"0", protocol.ErrInvalidRequest, false}, {"9", protocol.ErrPortClosed, false},
		{"8000", protocol.ErrTokenExpired, true},
	} {
		socket, _, err := websocket.Dial(t.Context(), s.url+"/v1/sessions/"+previewSession+"/ports/"+c.port,
			&websocket.DialOptions{
				HTTPClient: s.web, Subprotocols: []string{protocol.PortSubprotocol, protocol.TokenSubprotocol + token},
			})
		s.must(err)
		beats := -1
		for ; err == nil; beats++ {
			_, _, err = socket.Read(t.Context())
		}
		closed, _ := errors.AsType[websocket.CloseError](err)
		if closed.Reason != string(c.want) || beats > 0 != c.beats {
			t.Errorf("port %s: %v after %d heartbeats", c.port, err, beats)
		}
	}
}
