package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/coder/websocket"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// thinSocket is the least that a client of a terminal's WebSocket can be, so that it costs Berth and its peer the same.
type thinSocket struct {
	*websocket.Conn
	message bytes.Buffer
	unread  []byte
	// wrap makes a message of input, and unwrap returns the output in a message.
	wrap   func(input []byte) []byte
	unwrap func(message []byte, isBinary bool) ([]byte, error)
}

func dialThin(b *testing.B, address, subprotocol, authorization string) *thinSocket {
	conn, _, err := websocket.Dial(Bounded(b), address, &websocket.DialOptions{
		Subprotocols: []string{subprotocol}, HTTPHeader: http.Header{"Authorization": {authorization}},
	})
	Must(b, err)
	conn.SetReadLimit(protocol.MaxServerFrame)
	s := &thinSocket{Conn: conn}
	watchdog := time.AfterFunc(2*Patience, s.hangUp)
	b.Cleanup(func() {
		watchdog.Stop()
		s.hangUp()
	})
	return s
}

func (s *thinSocket) hangUp() { _ = s.CloseNow() }

func (s *thinSocket) Write(p []byte) (int, error) {
	return len(p), s.Conn.Write(context.Background(), websocket.MessageBinary, s.wrap(p))
}

func (s *thinSocket) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		kind, reader, err := s.Reader(context.Background())
		if s.message.Reset(); err == nil {
			_, err = s.message.ReadFrom(reader)
		}
		if err == nil {
			s.unread, err = s.unwrap(s.message.Bytes(), kind == websocket.MessageBinary)
		}
		if err != nil {
			return 0, err
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// ttydTerminal runs a command in a new terminal of ttyd's.
func ttydTerminal(b *testing.B, ttyd *servers.TTYDServer, command string) *thinSocket {
	const data = '0' // the first byte of input, and of output
	s := dialThin(b, ttyd.URL+"?arg="+url.QueryEscape(command), "tty", "Basic "+ttyd.Token)
	s.wrap = func(input []byte) []byte { return append([]byte{data}, input...) }
	s.unwrap = func(message []byte, _ bool) ([]byte, error) {
		if output, ok := bytes.CutPrefix(message, []byte{data}); ok {
			return output, nil
		}
		return nil, nil
	}
	Must(b, s.Conn.Write(Bounded(b), websocket.MessageText,
		fmt.Appendf(nil, `{"AuthToken":%q,"columns":80,"rows":24}`, ttyd.Token)))
	return s
}

// thinTerminal runs a command in a new terminal, over berth.v1 and with the page's window.
func thinTerminal(b *testing.B, x Box, command string) *thinSocket {
	s := dialThin(b, x.URL+"/v1/sessions/"+x.ID+"/socket", protocol.Subprotocol, "Bearer "+x.Admin)
	control := func(frame protocol.Frame) error {
		frame.Channel = 1
		message, _, _ := frame.Encode()
		return s.Conn.Write(context.Background(), websocket.MessageText, message)
	}
	var sent, owed int64
	s.wrap = func(input []byte) []byte {
		message, _, _ := (&protocol.Frame{Type: protocol.FrameInput, Channel: 1, Offset: sent, Data: input}).Encode()
		sent += int64(len(input))
		return message
	}
	s.unwrap = func(message []byte, isBinary bool) ([]byte, error) {
		frame, err := protocol.DecodeFrame(message, isBinary)
		switch {
		case err != nil:
			return nil, err
		case frame.Type == protocol.FrameError, frame.Type == protocol.FrameGap, frame.Type == protocol.FrameExit:
			return nil, fmt.Errorf("the terminal sent %s", message)
		}
		if owed += int64(len(frame.Data)); owed >= client.DefaultWindow/4 {
			owed, err = 0, control(protocol.Frame{Type: protocol.FrameCredit, Credit: owed})
		}
		return frame.Data, err
	}
	request := &protocol.ProcessRequest{Command: command, PTY: &protocol.Size{Cols: 80, Rows: 24}}
	Must(b, control(protocol.Frame{Type: protocol.FrameStart, Request: request, Credit: client.DefaultWindow}))
	return s
}

// expect reads just the text.
func expect(b *testing.B, from io.Reader, text string) {
	b.Helper()
	got := make([]byte, len(text))
	if _, err := io.ReadFull(from, got); err != nil || string(got) != text {
		b.Fatalf("read %q, want %q: %v", got, text, err)
	}
}

// echoing is a command that sends each byte back itself, as a shell or an editor does, once it has printed a dot.
const echoing = "stty raw -echo; printf .; exec cat"

// keystrokes returns a side that types into a terminal that runs echoing. Between
// keys it waits for all to come to rest, as it does between a person's.
func keystrokes(b *testing.B, terminal io.ReadWriter) func() []float64 {
	expect(b, terminal, ".")
	return func() (samples []float64) {
		for _, key := range "the quick brown fox jumps over the lazy dog" {
			time.Sleep(25 * time.Millisecond) // longer than an acknowledgement waits
			samples = append(samples, timed(func() {
				Must(b, Failure(terminal.Write([]byte{byte(key)})))
				expect(b, terminal, string(key))
			})...)
		}
		return samples
	}
}

// rate returns one sample: the MiB/s at which move moves size bytes.
func rate(size int, move func()) []float64 {
	return []float64{float64(size) / (1 << 20) / (timed(move)[0] / 1000)}
}

// receiveAll reads just the content, and compares it as it comes.
func receiveAll(b *testing.B, from io.Reader, content []byte) {
	b.Helper()
	for buffer := make([]byte, 256<<10); len(content) > 0; {
		n, err := from.Read(buffer[:min(len(buffer), len(content))])
		if !bytes.Equal(buffer[:n], content[:n]) || err != nil && n < len(content) {
			b.Fatalf("with %d bytes to come, read %.80q, want %.80q: %v", len(content), buffer[:n], content, err)
		}
		content = content[n:]
	}
}
