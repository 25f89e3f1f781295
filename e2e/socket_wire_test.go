package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
)

// rawSocket is a WebSocket with no SDK behind it. It reads, and answers pings, only when asked for a frame.
type rawSocket struct {
	t     testing.TB
	conn  *websocket.Conn
	hello *protocol.Frame
	mute  bool // it answers no ping even then
}

// dialRaw connects as a browser does, so every refusal is a close code. route is "socket", or "terminal" with a query.
func (s *site) dialRaw(t testing.TB, token, id, route string) *rawSocket {
	t.Helper()
	offers := []string{protocol.Subprotocol, protocol.TerminalSubprotocol, protocol.TokenSubprotocol + token}
	r := &rawSocket{t: t}
	options := &websocket.DialOptions{Subprotocols: offers, OnPingReceived: func(context.Context, []byte) bool { return !r.mute }}
	conn, _, err := websocket.Dial(bounded(t), s.url+"/v1/sessions/"+id+"/"+route, options) //nolint:bodyclose // Dial owns it
	must(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(protocol.MaxServerFrame)
	r.conn = conn
	return r
}

// openRaw returns a berth.v1 socket that has had its hello.
func (s *site) openRaw(t testing.TB, token, id string) *rawSocket {
	t.Helper()
	r := s.dialRaw(t, token, id, "socket")
	if r.hello = r.next(); r.hello.Type != protocol.FrameHello {
		t.Fatalf("the first frame is %+v (%v)", r.hello, r.hello.Problem)
	}
	return r
}

func (r *rawSocket) write(kind websocket.MessageType, message []byte) {
	r.t.Helper()
	must(r.t, r.conn.Write(bounded(r.t), kind, message))
}

func (r *rawSocket) send(frames ...protocol.Frame) {
	r.t.Helper()
	for _, frame := range frames {
		message, isBinary, err := frame.Encode()
		must(r.t, err)
		if isBinary {
			r.write(websocket.MessageBinary, message)
		} else {
			r.write(websocket.MessageText, message)
		}
	}
}

func (r *rawSocket) read(ctx context.Context) *protocol.Frame {
	r.t.Helper()
	kind, message, err := r.conn.Read(ctx)
	must(r.t, err)
	frame, err := protocol.DecodeFrame(message, kind == websocket.MessageBinary)
	must(r.t, err)
	return frame
}

func (r *rawSocket) next() *protocol.Frame {
	r.t.Helper()
	return r.read(bounded(r.t))
}

// until skips to a frame of the type. An error that was not asked for fails the test.
func (r *rawSocket) until(wanted protocol.FrameType) *protocol.Frame {
	r.t.Helper()
	for ctx := bounded(r.t); ; {
		switch frame := r.read(ctx); frame.Type {
		case wanted:
			return frame
		case protocol.FrameError:
			r.t.Fatalf("waiting for %s: %v", wanted, frame.Problem)
		}
	}
}

func (r *rawSocket) wantError(code protocol.Code, closed bool) {
	r.t.Helper()
	if frame := r.until(protocol.FrameError); frame.Problem.Code != code || frame.Closed != closed {
		r.t.Fatalf("got %v with closed=%t, want %s with closed=%t", frame.Problem, frame.Closed, code, closed)
	}
}

// wantClose reads to the end of the socket.
func (r *rawSocket) wantClose(code protocol.CloseCode, reason protocol.Code) {
	r.t.Helper()
	var err error
	for ctx := bounded(r.t); err == nil; {
		_, _, err = r.conn.Read(ctx)
	}
	closed, _ := errors.AsType[websocket.CloseError](err)
	if int(closed.Code) != int(code) || !strings.HasPrefix(closed.Reason, string(reason)) {
		r.t.Fatalf("the socket ended with %v, want %d %s", err, code, reason)
	}
}

// typePlain and seePlain speak the plain terminal's bytes.
func (r *rawSocket) typePlain(keys string) {
	r.t.Helper()
	r.write(websocket.MessageText, []byte(keys))
}

func (r *rawSocket) seePlain(text string) {
	r.t.Helper()
	var seen []byte
	for ctx, from := bounded(r.t), 0; !bytes.Contains(seen[from:], []byte(text)); {
		kind, message, err := r.conn.Read(ctx)
		if err != nil || kind != websocket.MessageBinary {
			r.t.Fatalf("waiting for %q: a %s and %v after %q", text, kind, err, seen[max(0, len(seen)-500):])
		}
		from, seen = max(0, len(seen)-len(text)), append(seen, message...)
	}
}

func startFrame(channel uint32, request protocol.ProcessRequest, credit int64) protocol.Frame {
	return protocol.Frame{Type: protocol.FrameStart, Channel: channel, Request: &request, Credit: credit}
}

func attachFrame(channel uint32, id string, credit int64) protocol.Frame {
	return protocol.Frame{Type: protocol.FrameAttach, Channel: channel, ID: id, Credit: credit}
}

// inputFrame is for channel 1.
func inputFrame(offset int64, data string) protocol.Frame {
	return protocol.Frame{Type: protocol.FrameInput, Channel: 1, Offset: offset, Data: []byte(data)}
}

// socketProxy is the network between a client and a gateway.
type socketProxy struct {
	*site // as seen through the proxy

	mu     sync.Mutex
	target string // empty while the network is down
	conns  []net.Conn
}

// newSocketProxy cuts a connection on which the gateway is silent for idle.
func newSocketProxy(t testing.TB, to *site, idle time.Duration) *socketProxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &socketProxy{site: &site{url: "http://" + listener.Addr().String(), data: to.data, admin: to.admin}}
	p.client = p.clientFor(t, p.admin)
	p.route(to)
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
		p.route(nil)
		copying.Wait()
	})
	return p
}

func (p *socketProxy) join(near net.Conn, idle time.Duration) {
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

// route cuts every connection, and sends new ones to the gateway, or nowhere if it is nil.
func (p *socketProxy) route(to *site) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	if p.conns, p.target = nil, ""; to != nil {
		p.target = strings.TrimPrefix(to.url, "http://")
	}
}
