package cli

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/berth-sh/berth/gateway/internal/cli/terminal"
	"github.com/berth-sh/berth/protocol"
)

// shellRun is "berth shell" on a real terminal, talking to a gateway that the test plays.
type shellRun struct {
	t        *testing.T
	ctx      context.Context
	cmd      *exec.Cmd
	conn     *websocket.Conn
	keyboard *os.File
	screen   *bufio.Reader
}

func (v *shellRun) check(err error) {
	v.t.Helper()
	if err != nil {
		v.t.Fatal(err)
	}
}

func (v *shellRun) send(f protocol.Frame) {
	f.Channel = 1
	message, isBinary, err := f.Encode()
	v.check(err)
	kind := websocket.MessageText
	if isBinary {
		kind = websocket.MessageBinary
	}
	v.check(v.conn.Write(v.ctx, kind, message))
}

func (v *shellRun) receive() *protocol.Frame {
	kind, message, err := v.conn.Read(v.ctx)
	v.check(err)
	f, err := protocol.DecodeFrame(message, kind == websocket.MessageBinary)
	v.check(err)
	return f
}

func (v *shellRun) see(text string) {
	v.t.Helper()
	for seen := ""; !strings.HasSuffix(seen, text); {
		b, err := v.screen.ReadByte()
		if err != nil {
			v.t.Fatalf("waiting for %q after %q: %v", text, seen, err)
		}
		seen += string(b)
	}
}

func TestShellRestoresTheTerminalHoweverItEnds(t *testing.T) {
	if os.Getenv("RUN_BERTH_SHELL") != "" {
		os.Args = []string{"berth", "shell", "s_1"}
		os.Exit(Main(Root("test")))
	}
	for name, test := range map[string]struct {
		end  func(*shellRun)
		code int
		says string
	}{
		"exit": {func(v *shellRun) {
			v.send(protocol.Frame{Type: protocol.FrameExit, Process: &protocol.Process{ExitCode: new(7)}})
		}, 7, ""},
		"SIGTERM": {func(v *shellRun) { v.check(v.cmd.Process.Signal(syscall.SIGTERM)) }, 1, "berth: interrupted"},
		"deleted": {func(v *shellRun) {
			_ = v.conn.Close(websocket.StatusCode(protocol.CloseDeleted), string(protocol.ErrSessionDeleted))
		}, 1, "session_deleted"},
		"detach while cut off": {func(v *shellRun) {
			_ = v.conn.CloseNow()
			v.see("berth: reconnecting")
			_, err := v.keyboard.WriteString("\x1d")
			v.check(err)
		}, 0, "berth: detached"},
	} {
		t.Run(name, func(t *testing.T) {
			v := startShell(t)
			before, err := term.GetState(int(v.keyboard.Fd()))
			v.check(err)
			asleep := &protocol.Session{ID: "s_1", State: protocol.StatePaused}
			v.send(protocol.Frame{Type: protocol.FrameHello, Session: asleep})
			f := v.receive()
			if f.Request.ID != "main" || !f.Screen || *f.Size != (protocol.Size{Cols: 137, Rows: 43}) {
				t.Fatalf("started with %+v", f)
			}
			started := &protocol.Process{ID: "main", PTY: &terminal.DefaultSize}
			v.send(protocol.Frame{Type: protocol.FrameAttached, Process: started})
			v.see("berth: asleep")
			v.send(protocol.Frame{Type: protocol.FrameScreen, Offset: 9, Data: []byte("\x1bc\x1b[?1049hvim")})
			v.see("vim")
			_, err = v.keyboard.WriteString("\x03")
			v.check(err)
			if f := v.receive(); string(f.Data) != "\x03" {
				t.Fatalf("Ctrl-C sent %+v", f)
			}
			v.check(pty.Setsize(v.keyboard, &pty.Winsize{Cols: 200, Rows: 50}))
			if f := v.receive(); *f.Size != (protocol.Size{Cols: 200, Rows: 50}) {
				t.Fatalf("a resize sent %+v", f)
			}

			test.end(v)
			v.see(terminal.LeaveAlternate + terminal.ResetModes)
			_ = v.conn.CloseNow()
			v.see(test.says)
			_ = v.cmd.Wait()
			after, err := term.GetState(int(v.keyboard.Fd()))
			v.check(err)
			if code := v.cmd.ProcessState.ExitCode(); code != test.code || *after != *before {
				t.Fatalf("exit %d; termios went from %v to %v", code, before, after)
			}
		})
	}
}

func startShell(t *testing.T) *shellRun {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	conns := make(chan *websocket.Conn)
	serveLocally(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/processes") {
			_, _ = io.WriteString(w, `{"processes":[]}`)
			return
		}
		conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{protocol.Subprotocol}})
		if err == nil {
			defer func() { _ = conn.CloseNow() }()
			select {
			case conns <- conn:
			case <-ctx.Done():
			}
			<-ctx.Done()
		}
	})
	v := &shellRun{t: t, ctx: ctx}
	v.cmd = exec.CommandContext(ctx, os.Args[0], "-test.run=^TestShellRestoresTheTerminalHoweverItEnds$")
	v.cmd.Env = append(os.Environ(), "RUN_BERTH_SHELL=1")
	var err error
	v.keyboard, err = pty.StartWithSize(v.cmd, &pty.Winsize{Cols: 137, Rows: 43})
	v.check(err)
	t.Cleanup(func() { v.keyboard.Close() })
	v.screen = bufio.NewReader(v.keyboard)
	select {
	case v.conn = <-conns:
	case <-ctx.Done():
		t.Fatal("the shell did not connect")
	}
	return v
}
