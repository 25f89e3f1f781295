package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/relay"
	"github.com/berth-sh/berth/protocol"
)

const (
	plainChannel = 1
	plainWindow  = 128 << 10
)

// plain speaks bare bytes, by being the berth.v1 client of one channel on its own client's behalf.
type plain struct {
	*peer
	opening  protocol.Frame
	relay    *relay.Relay
	readOnly bool
	written  int64 // output not yet given back as credit; owned by the relay's goroutine
	acked    atomic.Int64
	room     chan struct{} // acked has grown
}

func (s *server) terminal(c echo.Context) error {
	opening, err := plainOpening(c.QueryParam("process"), c.QueryParam("cols"), c.QueryParam("rows"))
	if err != nil {
		if _, _, refusal := s.admit(c); refusal != nil {
			return refusal
		}
		return err
	}
	return s.upgrade(c, protocol.TerminalSubprotocol, func(p *peer, _ auth.Identity) dialect {
		p.conn.SetReadLimit(-1) // messages are streamed, so a paste of any size is fine
		return &plain{peer: p, opening: opening, room: make(chan struct{}, 1)}
	})
}

func plainOpening(process, cols, rows string) (protocol.Frame, error) {
	frame := protocol.Frame{Type: protocol.FrameAttach, Channel: plainChannel, ID: process, Screen: true, Credit: plainWindow}
	width, colsErr := strconv.Atoi(cmp.Or(cols, "80"))
	height, rowsErr := strconv.Atoi(cmp.Or(rows, "24"))
	if colsErr != nil || rowsErr != nil {
		return frame, protocol.ErrInvalidRequest.Errorf("cols and rows must be whole numbers")
	}
	size := &protocol.Size{Cols: width, Rows: height}
	if process == "" {
		// The size is the terminal's own from here on, so that a resize over HTTP lasts.
		frame.Type, frame.Screen, frame.Request = protocol.FrameStart, false, &protocol.ProcessRequest{PTY: size}
	} else if cols != "" || rows != "" {
		frame.Size = size
	}
	return frame, size.Validate()
}

func (p *plain) begin(r *relay.Relay, hello *protocol.Frame) error {
	p.relay, p.readOnly = r, hello.ReadOnly
	return r.Handle(&p.opening)
}

func (p *plain) notify(context.Context, *protocol.Frame) {}

func (p *plain) beat() {
	// Ending a context in mid-write would drop the socket with no close code.
	ctx, cancel := context.WithTimeout(context.Background(), 3*p.server.Heartbeat.Std())
	defer cancel()
	// watch judges a late pong. A ping that cannot be sent is the only sign of a client that left unheard.
	if err := p.conn.Ping(ctx); p.deaf.Load() && err != nil && !errors.Is(err, context.DeadlineExceeded) {
		p.end(err)
	}
}

func (p *plain) send(frame *protocol.Frame, _ []byte) error {
	switch frame.Type {
	case protocol.FrameAttached:
		if frame.Process.PTY == nil {
			return protocol.ErrInvalidRequest.Errorf("process %q is not a terminal", frame.Process.ID)
		}
	case protocol.FrameScreen:
		return p.conn.Write(context.Background(), websocket.MessageBinary, frame.Data)
	case protocol.FrameStdout:
		return p.output(frame.Data)
	case protocol.FrameAck:
		p.acked.Store(frame.Offset)
		select {
		case p.room <- struct{}{}:
		default:
		}
	case protocol.FrameGap:
		return protocol.ErrOutputTrimmed.Errorf("%d bytes left the log before this socket read them", frame.Missed)
	case protocol.FrameExit:
		reason := fmt.Sprint(frame.Process.Status, " ", frame.Process.Signal)
		if code := frame.Process.ExitCode; code != nil {
			reason += strconv.Itoa(*code)
		}
		ending := finished(strings.TrimSpace(reason))
		if frame.Process.ExitCode != nil || frame.Process.Signal != "" {
			return ending
		}
		// It has probably gone with its session, whose own ending follows and says more.
		time.AfterFunc(farewellTimeout, func() { p.end(ending) })
	case protocol.FrameError:
		if frame.Closed {
			return frame.Problem
		}
	}
	return nil
}

// output grants credit as the socket takes bytes.
func (p *plain) output(data []byte) error {
	if err := p.conn.Write(context.Background(), websocket.MessageBinary, data); err != nil {
		return err
	}
	if p.written += int64(len(data)); p.written < plainWindow/4 {
		return nil
	}
	credit := p.written
	p.written = 0
	return p.relay.Handle(&protocol.Frame{Type: protocol.FrameCredit, Channel: plainChannel, Credit: credit})
}

func (p *plain) read(r *relay.Relay) error {
	var sent int64
	for buffer := make([]byte, 4<<10); ; {
		_, message, err := p.conn.Reader(context.Background())
		for err == nil {
			var n int
			n, err = message.Read(buffer)
			p.hear()
			if n == 0 || p.readOnly {
				continue
			}
			if !p.awaitRoom(sent + int64(n)) {
				return nil
			}
			if err := r.Handle(&protocol.Frame{Type: protocol.FrameInput, Channel: plainChannel, Offset: sent, Data: buffer[:n]}); err != nil {
				return err
			}
			sent += int64(n)
		}
		if message == nil || !errors.Is(err, io.EOF) {
			return err
		}
	}
}

// awaitRoom waits until input up to end fits the window, and reports whether the socket goes on.
func (p *plain) awaitRoom(end int64) bool {
	defer p.deaf.Store(false)
	for end-p.acked.Load() > protocol.InputWindow && p.ctx.Err() == nil {
		p.deaf.Store(true)
		select {
		case <-p.room:
		case <-p.ctx.Done():
		}
		p.hear()
	}
	return p.ctx.Err() == nil
}
