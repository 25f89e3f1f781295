package portconn

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/coder/websocket"
	"go.uber.org/goleak"

	"github.com/berth-sh/berth/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// pair returns the ends of one socket. The second sends heartbeats all the time.
func pair(t *testing.T) (near, far *Conn) {
	accepted := make(chan *Conn, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if socket, err := websocket.Accept(w, r, nil); err == nil {
			accepted <- New(socket, 5*time.Millisecond)
		}
	}))
	defer server.Close()
	socket, _, err := websocket.Dial(t.Context(), server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	near, far = New(socket, 0), <-accepted
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

// joined returns two ends with a Join between them, and its result.
func joined(ctx context.Context, t *testing.T) (client, server *Conn, result <-chan error) {
	client, a := pair(t)
	b, server := pair(t)
	done := make(chan error, 1)
	go func() { done <- Join(ctx, a, b) }()
	return client, server, done
}

func TestAnswerFollowsAHalfClose(t *testing.T) {
	client, server, result := joined(t.Context(), t)
	sent := make([]byte, 1<<20)
	rand.Read(sent)
	go func() {
		_, _ = client.Write(nil) // is no ending
		_, _ = client.Write(sent)
		_ = client.CloseWrite()
	}()
	go func() {
		all, _ := io.ReadAll(server)
		_, _ = server.Write(all)
		_ = server.Close()
	}()
	if got, err := io.ReadAll(client); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
	if err := <-result; err != nil {
		t.Error(err)
	}
}

func TestFailureIsNeverTakenForTheEnd(t *testing.T) {
	revoked := protocol.ErrTokenRevoked.Errorf("revoked")
	for _, c := range []struct {
		name string
		cut  func(server *Conn, stop context.CancelCauseFunc)
		want protocol.Code
	}{
		{"Ended", func(server *Conn, _ context.CancelCauseFunc) { server.End(revoked) }, revoked.Code},
		{"Stopped", func(_ *Conn, stop context.CancelCauseFunc) { stop(revoked) }, revoked.Code},
		{
			"Dropped", func(server *Conn, _ context.CancelCauseFunc) { _ = server.socket.CloseNow() },
			protocol.ErrInterrupted,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			ctx, stop := context.WithCancelCause(t.Context())
			defer stop(nil)
			client, server, result := joined(ctx, t)
			c.cut(server, stop)
			_, readErr := io.ReadAll(client)
			if joinErr := <-result; !errors.Is(readErr, c.want) || !errors.Is(joinErr, c.want) {
				t.Errorf("Read gives %v and Join %v", readErr, joinErr)
			}
		})
	}
}

func TestClientThatLeavesAfterAHalfCloseEndsTheJoin(t *testing.T) {
	client, server, result := joined(t.Context(), t)
	_, _ = client.CloseWrite(), client.Close()
	<-server.Context().Done()
	if err := <-result; err != nil {
		t.Error(err)
	}
}

func TestDeadlineLeavesTheConnectionUsable(t *testing.T) {
	near, far := pair(t)
	_ = near.SetDeadline(time.Now())
	if _, err := near.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal(err)
	}
	_ = near.SetDeadline(time.Time{})
	_, _ = io.WriteString(far, "late")
	_ = far.CloseWrite()
	if got, err := io.ReadAll(near); string(got) != "late" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}
