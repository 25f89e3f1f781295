package sockets

import (
	"context"
	"slices"
	"time"

	"github.com/coder/websocket"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// frameCodec speaks berth.v1.
type frameCodec struct{ *client }

func (s *server) serveFrames(c echo.Context) error {
	return s.upgrade(c, protocol.Subprotocol, func(p *client) codec { return &frameCodec{p} })
}

func (f *frameCodec) send(frame *protocol.Frame, message []byte) error {
	return cluster.WriteFrame(context.Background(), f.conn, frame, message)
}

func (f *frameCodec) notify(ctx context.Context, frame *protocol.Frame) {
	_ = cluster.WriteFrame(ctx, f.conn, frame, nil) // a broken connection also fails read
}

var heartbeatMessage, _, _ = (&protocol.Frame{Type: protocol.FrameHeartbeat}).Encode()

// beat shows a browser, which cannot see pings, that the socket is alive. The pingConn adds the ping.
func (f *frameCodec) beat() {
	// A broken connection also fails read.
	_ = f.conn.Write(context.Background(), websocket.MessageText, heartbeatMessage)
}

func (f *frameCodec) begin(hello *protocol.Frame) error {
	hello.Heartbeat = protocol.Duration(f.server.heartbeat)
	hello.ExpiresAt = f.caller.Identity.ExpiresAt.UTC()
	return f.send(hello, nil)
}

// read hands the relay each frame that is about a process, such as a keystroke.
func (f *frameCodec) read() error {
	for {
		kind, message, err := f.conn.Read(context.Background())
		if err != nil {
			return err
		}
		f.noteAlive()
		frame, err := protocol.DecodeFrame(message, kind == websocket.MessageBinary)
		switch {
		case err != nil:
		case f.hold.Err() != nil:
			return nil
		case frame.Type == protocol.FramePing:
			err = f.send(&protocol.Frame{Type: protocol.FrameHeartbeat}, nil)
		case frame.Type == protocol.FrameToken:
			err = f.send(f.renew(frame.Token), nil)
		default:
			err = f.relay.Handle(frame)
		}
		if err != nil {
			return err
		}
		if kind == websocket.MessageText {
			return errDeepStack
		}
	}
}

// renew lets the socket last as long as a new token that allows just what the first did.
func (f *frameCodec) renew(token string) *protocol.Frame {
	next, err := f.server.Backend.Verify(f.hold, token)
	if err != nil {
		return f.refusal(err)
	}
	if !sameRights(next, f.caller.Identity) {
		return f.refusal(protocol.ErrForbidden.Errorf(
			"a socket's token can be renewed only by one with the same tenant, issuer, subject, scopes and session"))
	}
	f.expiry.Reset(time.Until(next.ExpiresAt))
	return &protocol.Frame{Type: protocol.FrameRenewed, ExpiresAt: next.ExpiresAt.UTC()}
}

func sameRights(a, b auth.Identity) bool {
	sameScopes := slices.Equal(slices.Sorted(slices.Values(a.Scopes)), slices.Sorted(slices.Values(b.Scopes)))
	return sameScopes && a.Tenant == b.Tenant && a.Owner == b.Owner && a.Session == b.Session && a.Mint == b.Mint
}
