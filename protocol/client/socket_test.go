package client

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
)

func isClosed(s Status) bool { return s.Connection == Closed }

func secondToken(context.Context) (string, error) { return " second\n", nil }

func TestFinalCloseCodesEndTheSocketAfterItsOutput(t *testing.T) {
	for _, code := range []protocol.Code{
		protocol.ErrInvalidFrame, protocol.ErrTokenExpired, protocol.ErrTokenRevoked, protocol.ErrForbidden,
		protocol.ErrSessionNotFound, protocol.ErrSessionDeleted, protocol.ErrSessionCrashed, protocol.ErrInternal,
	} {
		t.Run(string(code), func(t *testing.T) {
			s, p := connect(t, frame{})
			a, _ := p.attach(AttachOptions{})
			p.send(stdout(0, "last"))
			p.refuse(code)
			status := s.awaitStatus(isClosed)
			s.next(a, EventOutput)
			if _, err := a.Next(s.ctx); !errors.Is(err, code) || !errors.Is(status.Err, code) {
				t.Fatalf("Next = %v and the status has %v", err, status.Err)
			}
		})
	}
}

func TestPassingFaultsReconnectAndAreReported(t *testing.T) {
	s, p := connect(t, frame{})
	codes := []protocol.Code{protocol.ErrShuttingDown, protocol.ErrUnavailable, protocol.ErrHeartbeatTimeout}
	for i, code := range codes {
		p.refuse(code)
		s.awaitStatus(func(s Status) bool { return s.Connection == Reconnecting && errors.Is(s.Err, code) })
		p = s.accept(frame{})
		s.awaitStatus(func(s Status) bool { return s.Connection == Connected && s.Reconnects == i+1 })
	}
	p.send(frame{Type: "from_the_future"})
	p.send(frame{Type: protocol.FrameSession, Session: &protocol.Session{State: protocol.StatePaused}})
	s.awaitStatus(func(s Status) bool { return s.Session.State == protocol.StatePaused })
}

func TestSilenceReconnects(t *testing.T) {
	s, _ := connect(t, frame{Heartbeat: protocol.Duration(time.Millisecond)})
	status := s.awaitStatus(func(s Status) bool { return s.Connection == Reconnecting })
	if !errors.Is(status.Err, protocol.ErrHeartbeatTimeout) {
		t.Fatalf("reconnecting because of %v", status.Err)
	}
	s.accept(frame{})
}

func TestTokenIsRenewedOnTheOpenSocket(t *testing.T) {
	s, p := connect(t, frame{ExpiresAt: time.Now().Add(2 * time.Second)}, WithTokenSource(secondToken))
	if f := p.expect(protocol.FrameToken); f.Token != "second" {
		t.Fatalf("offered %q", f.Token)
	}
	p.send(frame{Type: protocol.FrameRenewed, ExpiresAt: time.Now().Add(time.Hour)},
		frame{Type: protocol.FrameSession, Session: &protocol.Session{State: protocol.StatePaused}})
	s.awaitStatus(func(s Status) bool { return s.Session.State == protocol.StatePaused })
	if got := p.cut().authorization; got != "Bearer second" {
		t.Fatalf("reconnected with %q", got)
	}
}

func TestLapsedTokenIsReplacedButNotForEver(t *testing.T) {
	s, p := connect(t, frame{}, WithTokenSource(secondToken))
	p.refuse(protocol.ErrTokenExpired)
	p = s.dialled()
	if p.authorization != "Bearer second" {
		t.Fatalf("reconnected with %q", p.authorization)
	}
	p.refuse(protocol.ErrTokenInvalid)
	s.dialled().refuse(protocol.ErrTokenInvalid)
	if err := s.awaitStatus(isClosed).Err; !errors.Is(err, protocol.ErrTokenInvalid) {
		t.Fatalf("closed with %v", err)
	}
}

func TestCloseSendsWhatWasWrittenThenSaysGoodbye(t *testing.T) {
	s, p := connect(t, frame{})
	a, _ := p.attach(AttachOptions{})
	_, err := a.Write([]byte("bye"))
	check(t, err)
	closed := async(s.socket.Close)
	p.expect(protocol.FrameInput)
	if _, _, err := p.conn.Read(s.ctx); websocket.CloseStatus(err) != websocket.StatusNormalClosure {
		t.Fatalf("the connection ended with %v", err)
	}
	check(t, <-closed)
	if _, err := s.socket.Attach(s.ctx, "main", AttachOptions{}); !errors.Is(err, ErrClosed) {
		t.Fatalf("Attach after Close = %v", err)
	}
}
