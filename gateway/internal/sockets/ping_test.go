package sockets

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"
)

func TestOnlyAHeartbeatIsFollowedByAPing(t *testing.T) {
	// What overflows the buffer is a write of its own, and may look like a heartbeat.
	lookalike := func(before int) []byte { return append(make([]byte, before), heartbeatFrame...) }
	messages := [][]byte{
		heartbeatMessage, nil, heartbeatFrame, lookalike(writeBufferBytes - 4), heartbeatMessage, lookalike(1 << 17),
		lookalike(200), heartbeatMessage, nil,
	}
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(pingHijacker{w, func() {}}, r, nil)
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
	options := &websocket.DialOptions{OnPingReceived: func(context.Context, []byte) bool {
		pingedAfter = append(pingedAfter, read)
		return false
	}}
	conn, _, err := websocket.Dial(t.Context(), gateway.URL, options) //nolint:bodyclose // Dial owns it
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

func TestPingConnTakesOnlyAPongThatIsAFrame(t *testing.T) {
	const mask, pong = "mask", emptyPong + "mask"
	for name, c := range map[string]struct {
		arrivals []string
		taken    int
	}{
		"after whole frames":      {[]string{"\x82\x81" + mask + "a\x82\x80" + mask, pong, pong}, 2},
		"after a payload like it": {[]string{"\x82\x86" + mask, pong, pong}, 1},
		"after a longer one":      {[]string{"\x82\xfe\x00\x80" + mask, strings.Repeat("a", 122), pong, pong}, 1},
		"after the longest": {
			[]string{"\x82\xff\x00\x00\x00\x00\x00\x01\x00\x06" + mask, strings.Repeat("a", 1<<16), pong, pong}, 1,
		},
		"after a header in parts": {[]string{"\x82", "\x86" + mask, pong, pong}, 0},
		"after an absurd length":  {[]string{"\x82" + strings.Repeat("\xff", 8) + "\xf2" + mask, pong}, 0},
	} {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			for _, arrival := range c.arrivals {
				_, _ = io.WriteString(far, arrival)
			}
		}()
		var got strings.Builder
		taken := 0
		_, err := io.Copy(&got, &pingConn{Conn: near, onPong: func() { taken++ }})
		want := strings.Join(c.arrivals[:len(c.arrivals)-c.taken], "")
		if err != nil || taken != c.taken || got.String() != want {
			t.Errorf("%s: took %d pongs and left %d bytes, want %d and %d: %v", name, taken, got.Len(), c.taken,
				len(want), err)
		}
	}
}
