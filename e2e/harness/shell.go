package harness

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// Shell is a terminal with bash in it, and a person at the keyboard.
type Shell struct {
	T          testing.TB
	Socket     *client.Socket
	Attachment *client.Attachment
	Unread     string
	Commands   int
}

func Connect(t testing.TB, c *client.Client, id string) *client.Socket {
	t.Helper()
	socket, err := c.Connect(Bounded(t), id)
	Must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func (sh *Shell) Send(keys string) {
	sh.T.Helper()
	_, err := sh.Attachment.Write([]byte(keys))
	Must(sh.T, err)
}

// Expect reads output until the pattern matches, and returns its groups. Repaints are not output.
func (sh *Shell) Expect(pattern string) []string {
	sh.T.Helper()
	ctx, wanted := Bounded(sh.T), regexp.MustCompile(pattern)
	for {
		if at := wanted.FindStringIndex(sh.Unread); at != nil {
			groups := wanted.FindStringSubmatch(sh.Unread)
			sh.Unread = sh.Unread[at[1]:]
			return groups
		}
		event, err := sh.Attachment.Next(ctx)
		if err != nil || event.Kind == client.EventGap {
			sh.T.Fatalf("waiting for %s: got event %q and error %v after %q",
				pattern, event.Kind, err, sh.Unread[max(0, len(sh.Unread)-2000):])
		}
		if event.Kind == client.EventOutput {
			sh.Unread += string(event.Data)
		}
	}
}

// Run types a command line, and returns what it printed, trimmed and with plain line ends.
func (sh *Shell) Run(line string) string {
	sh.T.Helper()
	sh.Commands++
	// The quotes keep the echo of the line from looking like its output.
	sh.Send(fmt.Sprintf("echo '<'%[1]d'<'; %[2]s; echo '>'%[1]d'>'\r", sh.Commands, line))
	output := sh.Expect(fmt.Sprintf(`(?s)<%[1]d<\r\n(.*?)>%[1]d>\r\n`, sh.Commands))[1]
	return strings.TrimSpace(strings.ReplaceAll(output, "\r\n", "\n"))
}

// Want runs a command line that must print the text.
func (sh *Shell) Want(line, text string) {
	sh.T.Helper()
	if got := sh.Run(line); got != text {
		sh.T.Fatalf("%s printed %q, want %q", line, got, text)
	}
}

// AwaitState waits until the socket itself has been told of the state.
func (sh *Shell) AwaitState(state protocol.State) {
	sh.T.Helper()
	Eventually(sh.T, "the socket says "+string(state), func() bool {
		status, _ := sh.Socket.Status()
		return status.Session.State == state
	})
}

// WantSameSocket fails if the socket has ever been closed.
func (sh *Shell) WantSameSocket() {
	sh.T.Helper()
	if status, _ := sh.Socket.Status(); status.Reconnects != 0 || status.Connection != client.Connected {
		sh.T.Fatalf("the socket is %s after %d reconnects: %v", status.Connection, status.Reconnects, status.Err)
	}
}

func InTerminal(id, command string) protocol.ProcessRequest {
	return protocol.ProcessRequest{ID: id, Command: command, PTY: &protocol.Size{Cols: 80, Rows: 24}}
}

func StartOn(
	t testing.TB, socket *client.Socket, request protocol.ProcessRequest, options client.AttachOptions,
) *Shell {
	t.Helper()
	attachment, err := socket.Start(Bounded(t), request, options)
	Must(t, err)
	return &Shell{T: t, Socket: socket, Attachment: attachment}
}

// ViewOn attaches on a socket of its own.
func ViewOn(t testing.TB, c *client.Client, id, process string, options client.AttachOptions) *Shell {
	t.Helper()
	socket := Connect(t, c, id)
	attachment, err := socket.Attach(Bounded(t), process, options)
	Must(t, err)
	// Its numbers differ from those of other viewers, whose commands it sees too.
	return &Shell{T: t, Socket: socket, Attachment: attachment, Commands: int(attachment.Process().StdoutBytes)}
}

// ToExit returns the rest of the output, after which nothing may come.
func (sh *Shell) ToExit() (string, *protocol.Process) {
	sh.T.Helper()
	output := []byte(sh.Unread)
	for ctx := Bounded(sh.T); ; {
		event, err := sh.Attachment.Next(ctx)
		Must(sh.T, err)
		switch event.Kind {
		case client.EventGap:
			sh.T.Fatalf("a gap of %d bytes after %d", event.Missed, len(output))
		case client.EventOutput:
			output = append(output, event.Data...)
		case client.EventExit:
			if late, err := sh.Attachment.Next(ctx); !errors.Is(err, io.EOF) {
				sh.T.Fatalf("after the exit came %+v, %v", late, err)
			}
			return string(output), event.Process
		}
	}
}

// SkipTo returns the next event of the kind, and keeps the output before it.
func (sh *Shell) SkipTo(kind client.EventKind) client.Event {
	sh.T.Helper()
	for ctx := Bounded(sh.T); ; {
		event, err := sh.Attachment.Next(ctx)
		Must(sh.T, err)
		if event.Kind == kind {
			return event
		}
		if event.Kind == client.EventOutput {
			sh.Unread += string(event.Data)
		}
	}
}

// NumberedBytes returns part of an endless stream of numbered lines.
func NumberedBytes(offset int64, length int) []byte {
	const width = 10
	var lines []byte
	skip := int(offset % width)
	for n := offset / width; len(lines) < skip+length; n++ {
		lines = append(strconv.AppendInt(lines, 100_000_000+n, 10), '\n')
	}
	return lines[skip : skip+length]
}

// CountedLines is what a terminal shows of seq.
func CountedLines(last int) string {
	var lines strings.Builder
	for n := range last {
		fmt.Fprintf(&lines, "%d\r\n", n+1)
	}
	return lines.String()
}
