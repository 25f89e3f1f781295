package sshserver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const (
	// hangUpTimeout bounds telling the host that a command's client has gone. The host also finds out by itself.
	hangUpTimeout = 5 * time.Second
	// transferBytes is the output past which any command counts as a transfer.
	transferBytes = 64 << 10
	wakeRetry     = 2 * time.Second
)

var (
	// bareShell matches a shell that reads its commands from its input, as editors start one.
	bareShell = regexp.MustCompile(`^\s*(exec\s+)?(\S*/)?(sh|ash|bash|dash|zsh|fish)(\s+(-[eilsux]+|--[a-z]+))*\s*$`)
	// transferProgram matches what rsync, git and scp -O run at the other end.
	transferProgram = regexp.MustCompile(
		`\brsync --server |\bgit[- ](upload-pack|receive-pack|upload-archive) |^scp( -[a-z])* -[tf] `)
)

// Spec is what to run. With neither Command nor argv it is the user's shell.
type Spec struct {
	Command string
	Env     map[string]string
	PTY     *protocol.Size

	argv []string
}

func (s Spec) request(user string) (protocol.ProcessRequest, error) {
	id := "ssh-" + strings.ToLower(rand.Text()[:16])
	request := protocol.ProcessRequest{
		ID: id, Command: s.Command, Argv: s.argv, Env: s.Env, User: user, PTY: s.PTY,
		Timeout: new(protocol.Duration(0)), Pipe: client.NewPipe(),
	}
	// JSON would change any other bytes.
	valid := utf8.ValidString(s.Command)
	for name, value := range s.Env {
		valid = valid && utf8.ValidString(name+"="+value)
	}
	if !valid {
		return request, errors.New("a command and its variables must be UTF-8; send other bytes on standard input")
	}
	if s.PTY != nil {
		return request, nil
	}
	request.Stdin = true
	request.Background = bareShell.MatchString(s.Command)
	if s.Command == "" && s.argv == nil {
		request.Command = `exec "$SHELL"`
		request.Background = true
	}
	return request, nil
}

// Command is a process that is piped to this program. It has a socket of its own, so a restart of the session
// ends it, and not the connection. It must be closed.
type Command struct {
	Socket     *client.Socket
	Attachment *client.Attachment

	target  Target
	request protocol.ProcessRequest
}

// Start wakes the session and starts a process. ctx bounds only this call.
func (t Target) Start(ctx context.Context, spec Spec) (*Command, error) {
	request, err := spec.request(t.User)
	if err != nil {
		return nil, err
	}
	socket, err := t.Client.Connect(ctx, t.Session)
	if err != nil {
		return nil, err
	}
	c := &Command{Socket: socket, target: t, request: request}
	options := client.AttachOptions{Size: spec.PTY}
	if spec.PTY == nil {
		options.Window = protocol.PipeWindow
	}
	c.Attachment, err = socket.Start(ctx, request, options)
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return c, nil
}

// Feed passes on all of in, and then ends a command's input, unless in or ctx has failed: a part must not pass
// for the whole. It returns once in has ended, and reports only the failure to read that.
func (c *Command) Feed(ctx context.Context, in io.Reader) error {
	for buffer := make([]byte, protocol.MaxDataBytes); ; {
		n, err := in.Read(buffer)
		if n > 0 {
			_, _ = c.Attachment.Write(buffer[:n]) // the output says why it takes no more
		}
		switch {
		case err == nil:
			continue
		case !errors.Is(err, io.EOF):
			return err
		case ctx.Err() == nil && c.request.PTY == nil:
			_ = c.Attachment.CloseInput() // likewise
		}
		return nil
	}
}

// Copy passes on every byte of output, and returns the process once that has ended.
func (c *Command) Copy(ctx context.Context, stdout, stderr io.Writer) (protocol.Process, error) {
	ctx, stop := context.WithCancel(ctx)
	var waking sync.WaitGroup
	defer waking.Wait()
	defer stop()
	keepAwake := sync.OnceFunc(func() { waking.Go(func() { c.wakeAfterPauses(ctx, anyPause) }) })
	if transferProgram.MatchString(c.request.Command) {
		keepAwake()
	} else if c.request.PTY == nil && !c.request.Background {
		waking.Go(func() { c.wakeAfterPauses(ctx, pauseByHost) })
	}
	for {
		event, err := c.Attachment.Next(ctx)
		if err != nil {
			return protocol.Process{}, fmt.Errorf("lost process %s: %w", c.request.ID, err)
		}
		switch event.Kind {
		case client.EventExit:
			return *event.Process, nil
		case client.EventGap:
			return protocol.Process{}, fmt.Errorf("lost %d bytes of the output of %s", event.Missed, c.request.ID)
		case client.EventOutput:
			to := stdout
			if event.Stream == protocol.Stderr {
				to = stderr
			}
			if _, err := to.Write(event.Data); err != nil {
				return protocol.Process{}, err
			}
			bulky := event.Stream == protocol.Stdout && event.Offset+int64(len(event.Data)) > transferBytes
			if bulky && c.request.PTY == nil && !c.request.Background {
				keepAwake()
			}
		}
	}
}

func anyPause(protocol.Reason) bool { return true }

func pauseByHost(reason protocol.Reason) bool { return reason == protocol.ReasonShutdown }

// wakeAfterPauses is for a command whose client only waits, and so sends nothing that would wake the session.
func (c *Command) wakeAfterPauses(ctx context.Context, wanted func(protocol.Reason) bool) {
	for {
		status, changed := c.Socket.Status()
		var again <-chan time.Time
		session := status.Session
		running := c.Attachment.Process().Status == protocol.StatusRunning
		if running && session.State == protocol.StatePaused && wanted(session.Reason) {
			// Only an owner may resume a session, but any request for a file wakes it, even one that is refused.
			_, _ = c.target.Client.StatFile(ctx, c.target.Session, "/")
			again = time.After(wakeRetry)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

// Close hangs up on a process that still runs, and has the host forget the output of one that has ended.
// It wakes nothing, and does so even if ctx has ended.
func (c *Command) Close(ctx context.Context) {
	defer c.Socket.Close()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), hangUpTimeout)
	defer cancel()
	c.Attachment.Detach()
	process := c.Attachment.Process()
	if process.Status == protocol.StatusRunning {
		// A detach has no answer. That of the next frame shows that the host has it.
		next, err := c.Socket.Attach(ctx, process.ID, client.AttachOptions{Window: 1})
		if err != nil {
			return
		}
		process = next.Process()
	}
	if process.Status != protocol.StatusRunning {
		_, _ = c.target.Client.KillProcess(ctx, c.target.Session, process.ID) // or it goes as other ended ones do
	}
}
