package sockets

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

	"github.com/berth-sh/berth/protocol"
)

const (
	terminalChannel = 1
	terminalWindow  = 128 << 10
)

// terminal speaks bare bytes, by being the berth.v1 client of one channel on its own client's behalf.
type terminal struct {
	*client
	opening  protocol.Frame
	readOnly bool
	written  int64 // output not yet given back as credit; owned by the relay's goroutine
	acked    atomic.Int64
	room     chan struct{} // acked has grown
}

func (s *server) serveTerminal(c echo.Context) error {
	opening, err := terminalOpening(c.QueryParam("process"), c.QueryParam("cols"), c.QueryParam("rows"))
	if err != nil {
		if _, refusal := s.Admit(c); refusal != nil {
			return refusal
		}
		return err
	}
	return s.upgrade(c, protocol.TerminalSubprotocol, func(p *client) codec {
		p.conn.SetReadLimit(-1) // messages are streamed, so a paste of any size is fine
		return &terminal{client: p, opening: opening, room: make(chan struct{}, 1)}
	})
}

func terminalOpening(process, cols, rows string) (protocol.Frame, error) {
	frame := protocol.Frame{
		Type: protocol.FrameAttach, Channel: terminalChannel, ID: process, Screen: true, Credit: terminalWindow,
	}
	width, colsErr := strconv.Atoi(cmp.Or(cols, "80"))
	height, rowsErr := strconv.Atoi(cmp.Or(rows, "24"))
	if colsErr != nil || rowsErr != nil {
		return frame, protocol.ErrInvalidRequest.Errorf("cols and rows must be whole numbers")
	}
	size := &protocol.Size{Cols: width, Rows: height}
	if process == "" {
		// The size is the terminal's own from here on, so that a resize over HTTP lasts.
		frame.Type = protocol.FrameStart
		frame.Screen = false
		frame.Request = &protocol.ProcessRequest{PTY: size}
	} else if cols != "" || rows != "" {
		frame.Size = size
	}
	return frame, size.Validate()
}

func (p *terminal) begin(hello *protocol.Frame) error {
	p.readOnly = hello.ReadOnly
	return p.relay.Handle(&p.opening)
}

func (p *terminal) notify(context.Context, *protocol.Frame) {}

func (p *terminal) beat() {
	// Ending a context in mid-write would drop the socket with no close code.
	ctx, cancel := context.WithTimeout(context.Background(), 3*p.server.heartbeat)
	defer cancel()
	// checkAlive judges a late pong. A ping that cannot be sent is the only sign of a client that left unheard.
	if err := p.conn.Ping(ctx); p.notReading.Load() && err != nil && !errors.Is(err, context.DeadlineExceeded) {
		p.hold.End(err)
	}
}

func (p *terminal) send(frame *protocol.Frame, _ []byte) error {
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
		time.AfterFunc(closeTimeout, func() { p.hold.End(ending) })
	case protocol.FrameError:
		if frame.Closed {
			return frame.Problem
		}
	}
	return nil
}

// output grants credit as the socket takes bytes.
func (p *terminal) output(data []byte) error {
	if err := p.conn.Write(context.Background(), websocket.MessageBinary, data); err != nil {
		return err
	}
	p.written += int64(len(data))
	if p.written < terminalWindow/4 {
		return nil
	}
	credit := p.written
	p.written = 0
	return p.relay.Handle(&protocol.Frame{Type: protocol.FrameCredit, Channel: terminalChannel, Credit: credit})
}

func (p *terminal) read() error {
	var sent int64
	for buffer := make([]byte, 4<<10); ; {
		_, message, err := p.conn.Reader(context.Background())
		for err == nil {
			var n int
			n, err = message.Read(buffer)
			p.noteAlive()
			if n == 0 || p.readOnly {
				continue
			}
			if !p.awaitRoom(sent + int64(n)) {
				return nil
			}
			input := protocol.Frame{Type: protocol.FrameInput, Channel: terminalChannel, Offset: sent, Data: buffer[:n]}
			if err := p.relay.Handle(&input); err != nil {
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
func (p *terminal) awaitRoom(end int64) bool {
	defer p.notReading.Store(false)
	for end-p.acked.Load() > protocol.InputWindow && p.hold.Err() == nil {
		p.notReading.Store(true)
		select {
		case <-p.room:
		case <-p.hold.Done():
		}
		p.noteAlive()
	}
	return p.hold.Err() == nil
}
