package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// shell is a terminal with bash in it, and a person at the keyboard.
type shell struct {
	t          testing.TB
	socket     *client.Socket
	attachment *client.Attachment
	unread     string
	commands   int
}

func connect(t testing.TB, c *client.Client, id string) *client.Socket {
	t.Helper()
	socket, err := c.Connect(bounded(t), id)
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

// openShell starts the named terminal on a new socket, or returns to it.
func (s *site) openShell(t testing.TB, id, name string) *shell {
	t.Helper()
	sh := &shell{t: t, socket: connect(t, s.client, id)}
	var err error
	request := protocol.ProcessRequest{ID: name, PTY: &protocol.Size{Cols: 200, Rows: 50}}
	sh.attachment, err = sh.socket.Start(bounded(t), request, client.AttachOptions{Screen: true})
	must(t, err)
	return sh
}

func (sh *shell) send(keys string) {
	sh.t.Helper()
	_, err := sh.attachment.Write([]byte(keys))
	must(sh.t, err)
}

// expect reads output until the pattern matches, and returns its groups. Repaints are not output.
func (sh *shell) expect(pattern string) []string {
	sh.t.Helper()
	ctx, wanted := bounded(sh.t), regexp.MustCompile(pattern)
	for {
		if at := wanted.FindStringIndex(sh.unread); at != nil {
			groups := wanted.FindStringSubmatch(sh.unread)
			sh.unread = sh.unread[at[1]:]
			return groups
		}
		event, err := sh.attachment.Next(ctx)
		if err != nil || event.Kind == client.EventGap {
			sh.t.Fatalf("waiting for %s: got event %q and error %v after %q", pattern, event.Kind, err, sh.unread[max(0, len(sh.unread)-2000):])
		}
		if event.Kind == client.EventOutput {
			sh.unread += string(event.Data)
		}
	}
}

// run types a command line, and returns what it printed, trimmed and with plain line ends.
func (sh *shell) run(line string) string {
	sh.t.Helper()
	sh.commands++
	// The quotes keep the echo of the line from looking like its output.
	sh.send(fmt.Sprintf("echo '<'%[1]d'<'; %[2]s; echo '>'%[1]d'>'\r", sh.commands, line))
	output := sh.expect(fmt.Sprintf(`(?s)<%[1]d<\r\n(.*?)>%[1]d>\r\n`, sh.commands))[1]
	return strings.TrimSpace(strings.ReplaceAll(output, "\r\n", "\n"))
}

// want runs a command line that must print the text.
func (sh *shell) want(line, text string) {
	sh.t.Helper()
	if got := sh.run(line); got != text {
		sh.t.Fatalf("%s printed %q, want %q", line, got, text)
	}
}

// awaitState waits until the socket itself has been told of the state.
func (sh *shell) awaitState(state protocol.State) {
	sh.t.Helper()
	eventually(sh.t, "the socket says "+string(state), func() bool {
		status, _ := sh.socket.Status()
		return status.Session.State == state
	})
}

// wantSameSocket fails if the socket has ever been closed.
func (sh *shell) wantSameSocket() {
	sh.t.Helper()
	if status, _ := sh.socket.Status(); status.Reconnects != 0 || status.Connection != client.Connected {
		sh.t.Fatalf("the socket is %s after %d reconnects: %v", status.Connection, status.Reconnects, status.Err)
	}
}
