package harness

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
)

// RawSocket is a WebSocket with no SDK behind it. It reads, and answers pings, only when asked for a frame.
type RawSocket struct {
	t     testing.TB
	Conn  *websocket.Conn
	Hello *protocol.Frame
	Mute  bool // it answers no ping even then
}

// DialRaw connects as a browser does, so every refusal is a close code. route is "socket", or "terminal" with a query.
func (s *Site) DialRaw(t testing.TB, token, id, route string) *RawSocket {
	t.Helper()
	offers := []string{protocol.Subprotocol, protocol.TerminalSubprotocol, protocol.TokenSubprotocol + token}
	r := &RawSocket{t: t}
	options := &websocket.DialOptions{Subprotocols: offers, OnPingReceived: func(context.Context, []byte) bool {
		return !r.Mute
	}}
	// Olint:bodyclose // Dial owns it.
	conn, _, err := websocket.Dial(Bounded(t), s.URL+"/v1/sessions/"+id+"/"+route, options)
	Must(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(protocol.MaxServerFrame)
	r.Conn = conn
	return r
}

// OpenRaw returns a berth.v1 socket that has had its hello.
func (s *Site) OpenRaw(t testing.TB, token, id string) *RawSocket {
	t.Helper()
	r := s.DialRaw(t, token, id, "socket")
	if r.Hello = r.Next(); r.Hello.Type != protocol.FrameHello {
		t.Fatalf("the first frame is %+v (%v)", r.Hello, r.Hello.Problem)
	}
	return r
}

// OpenBriefly returns a socket whose token is about to lapse, and that token. A slow machine gets longer ones.
func (s *Site) OpenBriefly(t testing.TB, id string) (*RawSocket, string) {
	t.Helper()
	for ttl := 3 * time.Second; ttl < Patience; ttl *= 2 {
		token := s.MintFor(t, id, protocol.ScopeAttach, ttl)
		r := s.DialRaw(t, token, id, "socket")
		if r.Hello = r.Next(); time.Until(r.Hello.ExpiresAt) > ttl/2 {
			return r, token
		}
	}
	t.Fatal("no token lasted until the socket was open")
	return nil, ""
}

func (r *RawSocket) Write(kind websocket.MessageType, message []byte) {
	r.t.Helper()
	Must(r.t, r.Conn.Write(Bounded(r.t), kind, message))
}

func (r *RawSocket) Send(frames ...protocol.Frame) {
	r.t.Helper()
	for _, frame := range frames {
		message, isBinary, err := frame.Encode()
		Must(r.t, err)
		if isBinary {
			r.Write(websocket.MessageBinary, message)
		} else {
			r.Write(websocket.MessageText, message)
		}
	}
}

func (r *RawSocket) read(ctx context.Context) *protocol.Frame {
	r.t.Helper()
	kind, message, err := r.Conn.Read(ctx)
	Must(r.t, err)
	frame, err := protocol.DecodeFrame(message, kind == websocket.MessageBinary)
	Must(r.t, err)
	return frame
}

func (r *RawSocket) Next() *protocol.Frame {
	r.t.Helper()
	return r.read(Bounded(r.t))
}

// Until skips to a frame of the type. An error that was not asked for fails the test.
func (r *RawSocket) Until(wanted protocol.FrameType) *protocol.Frame {
	r.t.Helper()
	for ctx := Bounded(r.t); ; {
		switch frame := r.read(ctx); frame.Type {
		case wanted:
			return frame
		case protocol.FrameError:
			r.t.Fatalf("waiting for %s: %v", wanted, frame.Problem)
		}
	}
}

func (r *RawSocket) WantError(code protocol.Code, closed bool) {
	r.t.Helper()
	if frame := r.Until(protocol.FrameError); frame.Problem.Code != code || frame.Closed != closed {
		r.t.Fatalf("got %v with closed=%t, want %s with closed=%t", frame.Problem, frame.Closed, code, closed)
	}
}

// WantClose reads to the end of the socket.
func (r *RawSocket) WantClose(code protocol.CloseCode, reason protocol.Code) {
	r.t.Helper()
	var err error
	for ctx := Bounded(r.t); err == nil; {
		_, _, err = r.Conn.Read(ctx)
	}
	closed, _ := errors.AsType[websocket.CloseError](err)
	if int(closed.Code) != int(code) || !strings.HasPrefix(closed.Reason, string(reason)) {
		r.t.Fatalf("the socket ended with %v, want %d %s", err, code, reason)
	}
}

// TypePlain and seePlain speak the plain terminal's bytes.
func (r *RawSocket) TypePlain(keys string) {
	r.t.Helper()
	r.Write(websocket.MessageText, []byte(keys))
}

func (r *RawSocket) SeePlain(text string) {
	r.t.Helper()
	var seen []byte
	for ctx, from := Bounded(r.t), 0; !bytes.Contains(seen[from:], []byte(text)); {
		kind, message, err := r.Conn.Read(ctx)
		if err != nil || kind != websocket.MessageBinary {
			r.t.Fatalf("waiting for %q: a %s and %v after %q", text, kind, err, seen[max(0, len(seen)-500):])
		}
		from, seen = max(0, len(seen)-len(text)), append(seen, message...)
	}
}

func StartFrame(channel uint32, request protocol.ProcessRequest, credit int64) protocol.Frame {
	return protocol.Frame{Type: protocol.FrameStart, Channel: channel, Request: &request, Credit: credit}
}

// InputFrame is for channel 1.
func InputFrame(offset int64, data string) protocol.Frame {
	return protocol.Frame{Type: protocol.FrameInput, Channel: 1, Offset: offset, Data: []byte(data)}
}
