package gateway

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/coder/websocket"
)

func TestOnlyAHeartbeatIsFollowedByAPing(t *testing.T) {
	// What overflows the buffer is a write of its own, and may look like a heartbeat.
	lookalike := func(before int) []byte { return append(make([]byte, before), heartbeatFrame...) }
	messages := [][]byte{heartbeatMessage, nil, heartbeatFrame, lookalike(wireWriteBuffer - 4), heartbeatMessage, lookalike(1 << 17), lookalike(200), heartbeatMessage, nil}
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(wiring{w}, r, nil)
		if err != nil {
			return // the client fails
		}
		for _, message := range messages {
			_ = conn.Write(context.Background(), websocket.MessageText, message)
		}
		_ = conn.Close(websocket.StatusNormalClosure, "")
	}))
	defer gateway.Close()

	var read int
	var pingedAfter []int
	conn, _, err := websocket.Dial(t.Context(), gateway.URL, &websocket.DialOptions{OnPingReceived: func(context.Context, []byte) bool { //nolint:bodyclose // Dial owns it
		pingedAfter = append(pingedAfter, read)
		return false
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(-1)
	for ; read < len(messages); read++ {
		if _, got, err := conn.Read(t.Context()); err != nil || !bytes.Equal(got, messages[read]) {
			t.Fatalf("message %d came as %d bytes: %v", read, len(got), err)
		}
	}
	if want := []int{1, 5, 8}; !slices.Equal(pingedAfter, want) {
		t.Errorf("pings came after %v messages, want %v", pingedAfter, want)
	}
}
