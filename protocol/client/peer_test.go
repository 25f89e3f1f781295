package client

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/coder/websocket"
	"go.uber.org/goleak"

	"github.com/berth-sh/berth/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type frame = protocol.Frame

// serve returns a client of handler that waits only briefly between attempts.
func serve(t *testing.T, handler http.HandlerFunc, options ...Option) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c, err := New(server.URL, "first", append(options, WithHTTPClient(server.Client()))...)
	check(t, err)
	c.backoff = backoff{first: time.Millisecond, longest: 4 * time.Millisecond}
	return c
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// script is a gateway whose every frame the test writes.
type script struct {
	t      *testing.T
	ctx    context.Context
	peers  chan *peer
	socket *Socket
}

// peer is the gateway's end of one connection.
type peer struct {
	*script
	conn          *websocket.Conn
	authorization string
}

// connect returns a socket that has been greeted with hello.
func connect(t *testing.T, hello frame, options ...Option) (*script, *peer) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	s := &script{t: t, ctx: ctx, peers: make(chan *peer)}
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{protocol.Subprotocol}})
		if err != nil {
			return
		}
		defer func() { _ = conn.CloseNow() }()
		conn.SetReadLimit(protocol.MaxClientFrame)
		select {
		case s.peers <- &peer{s, conn, r.Header.Get("Authorization")}:
		case <-ctx.Done():
		}
		<-ctx.Done()
	}, options...)
	connected := async(func() (err error) {
		s.socket, err = c.Connect(ctx, "s_1")
		return err
	})
	p := s.accept(hello)
	check(t, <-connected)
	t.Cleanup(func() { s.socket.Close() })
	return s, p
}

func async(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func (s *script) dialled() *peer {
	s.t.Helper()
	select {
	case p := <-s.peers:
		return p
	case <-s.ctx.Done():
		s.t.Fatal("the client did not connect")
		return nil
	}
}

func (s *script) accept(hello frame) *peer {
	s.t.Helper()
	p := s.dialled()
	hello.Type = protocol.FrameHello
	if hello.Session == nil {
		hello.Session = &protocol.Session{ID: "s_1", State: protocol.StateRunning, Generation: 1}
	}
	p.send(hello)
	return p
}

func (s *script) awaitStatus(wanted func(Status) bool) Status {
	s.t.Helper()
	for {
		status, changed := s.socket.Status()
		if wanted(status) {
			return status
		}
		select {
		case <-changed:
		case <-s.ctx.Done():
			s.t.Fatalf("the status stayed %+v", status)
		}
	}
}

func (s *script) next(a *Attachment, kind EventKind) Event {
	s.t.Helper()
	e, err := a.Next(s.ctx)
	if err != nil || e.Kind != kind {
		s.t.Fatalf("Next = %+v, %v; want %s", e, err, kind)
	}
	return e
}

// send gives channel 1 to a frame about a process that names none.
func (p *peer) send(frames ...frame) {
	p.t.Helper()
	for _, f := range frames {
		if f.Type != protocol.FrameError || f.Closed {
			f.Channel = max(f.Channel, 1)
		}
		message, isBinary, err := f.Encode()
		check(p.t, err)
		kind := websocket.MessageText
		if isBinary {
			kind = websocket.MessageBinary
		}
		check(p.t, p.conn.Write(p.ctx, kind, message))
	}
}

func (p *peer) expect(wanted protocol.FrameType) *frame {
	p.t.Helper()
	kind, message, err := p.conn.Read(p.ctx)
	check(p.t, err)
	f, err := protocol.DecodeFrame(message, kind == websocket.MessageBinary)
	check(p.t, err)
	if f.Type != wanted {
		p.t.Fatalf("the client sent %s, want %s", f.Type, wanted)
	}
	return f
}

// cut drops the connection and greets the next.
func (p *peer) cut() *peer {
	p.t.Helper()
	_ = p.conn.CloseNow()
	return p.accept(frame{})
}

func (p *peer) refuse(code protocol.Code) {
	p.t.Helper()
	problem := code.Errorf("as scripted")
	p.send(frame{Type: protocol.FrameError, Problem: problem})
	_ = p.conn.Close(websocket.StatusCode(problem.CloseCode()), string(code))
}

var smallSize = protocol.Size{Cols: 80, Rows: 24}

func attached(generation int, input int64) frame {
	process := &protocol.Process{ID: "main", Generation: generation, Status: protocol.StatusRunning, PTY: &smallSize}
	return frame{Type: protocol.FrameAttached, Process: process, Offset: input}
}

func stdout(offset int64, text string) frame {
	return frame{Type: protocol.FrameStdout, Offset: offset, Data: []byte(text)}
}

func (p *peer) attach(o AttachOptions) (a *Attachment, opening *frame) {
	p.t.Helper()
	done := async(func() (err error) {
		a, err = p.socket.Attach(p.ctx, "main", o)
		return err
	})
	opening = p.expect(protocol.FrameAttach)
	answer := attached(1, 0)
	answer.Channel = opening.Channel
	p.send(answer)
	check(p.t, <-done)
	return a, opening
}
