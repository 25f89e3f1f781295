package fast

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/term"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// shellWindow is berth shell in a terminal window.
type shellWindow struct {
	t        *testing.T
	cmd      *exec.Cmd
	keyboard *os.File
	before   term.State
	shown    Transcript
	seen     int
}

func openShellWindow(t *testing.T, s *Site, id string) *shellWindow {
	t.Helper()
	keyboard, tty, err := pty.Open()
	Must(t, err)
	Must(t, pty.Setsize(keyboard, &pty.Winsize{Cols: 137, Rows: 43}))
	before, err := term.GetState(int(tty.Fd()))
	Must(t, err)
	w := &shellWindow{
		t: t, keyboard: keyboard, before: *before, cmd: Berth(t, "BERTH_URL="+s.URL, "BERTH_TOKEN="+s.Admin, "shell",
			id),
	}
	w.cmd.Stdin, w.cmd.Stdout, w.cmd.Stderr = tty, tty, tty
	w.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	Must(t, w.cmd.Start())
	go func() { _, _ = io.Copy(&w.shown, keyboard) }()
	t.Cleanup(func() {
		_ = w.cmd.Process.Kill()
		_, _ = tty.Close(), keyboard.Close()
		if t.Failed() {
			t.Logf("the window shows %q", &w.shown)
		}
	})
	return w
}

func (w *shellWindow) press(keys string) {
	w.t.Helper()
	_, err := w.keyboard.WriteString(keys)
	Must(w.t, err)
}

func (w *shellWindow) see(text string) {
	w.t.Helper()
	Eventually(w.t, "the window shows "+text, func() bool {
		at := strings.Index(w.shown.String()[w.seen:], text)
		if at >= 0 {
			w.seen += at + len(text)
		}
		return at >= 0
	})
}

// wantExit also checks that the window's terminal has its old settings.
func (w *shellWindow) wantExit(code int) {
	w.t.Helper()
	Eventually(w.t, "berth shell ends", func() bool { return !Alive(w.cmd.Process.Pid) })
	_ = w.cmd.Wait()
	after, err := term.GetState(int(w.keyboard.Fd()))
	Must(w.t, err)
	if got := w.cmd.ProcessState.ExitCode(); got != code || *after != w.before {
		w.t.Fatalf("it exited with %d, want %d; the settings went from %v to %v", got, code, w.before, after)
	}
}

func TestShellCommand(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	id := u.Create(t, protocol.CreateRequest{})

	t.Run("on a terminal", func(t *testing.T) {
		network := NewSocketProxy(t, u.Site, Patience)
		w := openShellWindow(t, network.Site, id)
		w.see("/workspace")
		w.press("stty size; N=0\r")
		w.see("43 137")
		Must(t, pty.Setsize(w.keyboard, &pty.Winsize{Cols: 200, Rows: 50}))
		u.AwaitProcess(t, id, "main", "is resized", func(p *protocol.Process) bool { return p.PTY.Cols == 200 })

		u.Pause(t, id)
		w.see("berth: asleep")
		w.press("echo count=$((++N)) $(stty size)\r")
		w.see("count=1 50 200")

		network.Route(nil)
		w.see("berth: reconnecting")
		w.press("echo count=$((++N))\r")
		network.Route(u.Site)
		w.see("count=2")

		w.press(`printf '\e[?1049h\e[?1000h'; echo count=$((++N))` + "\r")
		w.see("count=3")
		w.press("\x1d")
		w.see("\x1b[?1049l")
		w.see("\x1b[?1000l")
		w.see("berth: detached")
		w.wantExit(0)

		again := openShellWindow(t, u.Site, id)
		again.see("count=3")
		again.press("exit $((N+4))\r")
		again.wantExit(7)
	})

	t.Run("with piped input", func(t *testing.T) {
		for input, code := range map[string]int{"echo $((6*7))": 0, "echo $((6*7))\r\nexit 3\r\n": 3} {
			cmd := Berth(t, "BERTH_URL="+u.URL, "BERTH_TOKEN="+u.Admin, "shell", id)
			var output Transcript
			cmd.Stdin, cmd.Stdout = strings.NewReader(input), &output
			Must(t, cmd.Start())
			Eventually(t, "berth shell ends", func() bool { return !Alive(cmd.Process.Pid) })
			if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != code || !strings.Contains(output.String(), "42\r\n") {
				t.Errorf("for %q it printed %q and ended with %s", input, &output, cmd.ProcessState)
			}
		}
	})

	t.Run("when the session is deleted", func(t *testing.T) {
		w := openShellWindow(t, u.Site, id)
		w.see("/workspace")
		Must(t, u.Client.DeleteSession(Bounded(t), id))
		w.see("deleted")
		w.wantExit(1)
	})
}
