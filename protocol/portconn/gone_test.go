package portconn

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
)

// socketPair returns the two ends of a WebSocket.
func socketPair(t *testing.T) (near, far *websocket.Conn) {
	accepted := make(chan *websocket.Conn, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		socket, _ := websocket.Accept(w, r, nil)
		accepted <- socket
	}))
	t.Cleanup(server.Close)
	near, _, err := websocket.Dial(t.Context(), server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	return near, <-accepted
}

func TestAPeerThatGoesIsNoticedThoughNobodyReads(t *testing.T) {
	near, far := socketPair(t)
	stalled := New(far, 0)
	defer stalled.Close()
	if err := near.Write(t.Context(), websocket.MessageBinary, []byte("never read")); err != nil {
		t.Fatal(err)
	}
	_ = near.CloseNow()
	stalled.ProbeWhileStalled(time.Millisecond)
	if err := context.Cause(stalled.Context()); !errors.Is(err, protocol.ErrInterrupted) {
		t.Errorf("it ended with %v", err)
	}
}

func TestJoinEndsWhenAClientThatHadFinishedIsGone(t *testing.T) {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	if err != nil {
		t.Fatal(err)
	}
	local, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	near, far := socketPair(t)
	server := New(far, 0) // which never closes its end
	defer server.Close()
	joined := make(chan error)
	go func() { joined <- Join(t.Context(), local, New(near, 0)) }()

	_, _ = io.WriteString(client, "last words")
	_ = client.CloseWrite()
	if got, err := io.ReadAll(server); string(got) != "last words" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	_ = client.SetLinger(0) // the reset that a keep-alive probe would get a minute later
	_ = client.Close()
	if err := <-joined; err != nil {
		t.Error(err)
	}
}
