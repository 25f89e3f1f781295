package sshserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/berth-sh/berth/gateway/internal/cli/terminal"
	"github.com/berth-sh/berth/protocol"
)

const (
	// exitFailure is ssh's own code for a failure that is not the command's.
	exitFailure = 255
	// signalTimeout bounds how long a signal holds up the channel's other requests.
	signalTimeout = time.Minute
	// maxVariables bounds the env requests of one channel.
	maxVariables = 1024
)

// localeVariables name the client's locale, which ssh sends unasked and few guests have.
var localeVariables = strings.Fields("LANG LANGUAGE LC_ALL LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION " +
	"LC_MEASUREMENT LC_MESSAGES LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME")

var (
	errRefused = errors.New("refused") // with no need to explain
	errUnread  = errors.New("the client has stopped reading")
)

// session is one channel of that type: a shell, a command or SFTP.
type session struct {
	// Fixed at construction.
	*server
	channel ssh.Channel

	workers sync.WaitGroup
	unread  atomic.Bool // the client takes no more output
	writing sync.Mutex  // package ssh lets only one goroutine write to stderr

	// Owned by the goroutine that answers requests, and fixed once begun.
	spec    Spec
	begun   bool
	command *Command // nil for SFTP, or if it did not start
}

func (s *server) serveSession(ctx context.Context, opening ssh.NewChannel) {
	channel, requests, err := opening.Accept()
	if err != nil {
		return
	}
	ctx, stop := context.WithCancel(ctx)
	c := &session{server: s, channel: channel, spec: Spec{Env: map[string]string{}}}
	for request := range requests {
		c.answer(ctx, request)
	}
	stop()
	c.workers.Wait()
}

func (s *session) answer(ctx context.Context, request *ssh.Request) {
	begin, err := s.handle(ctx, request)
	if err != nil && !errors.Is(err, errRefused) {
		note(stderr{s}, err, s.spec.PTY != nil)
	}
	_ = request.Reply(err == nil, nil) // fails only once the channel has ended
	if begin != nil {
		s.begun = true
		begin(ctx)
	}
}

// handle returns what to begin once the request has been answered, if anything.
func (s *session) handle(ctx context.Context, request *ssh.Request) (begin func(context.Context), err error) {
	switch request.Type {
	case "window-change":
		return nil, s.resize(request.Payload)
	case "signal":
		return nil, s.signal(ctx, request.Payload)
	case "eow@openssh.com":
		s.unread.Store(true)
		return nil, nil
	case "auth-agent-req@openssh.com":
		return nil, unsupported("agent forwarding")
	case "x11-req":
		return nil, unsupported("X11 forwarding")
	}
	if s.begun {
		return nil, errRefused
	}
	var named struct{ Text string }
	switch request.Type {
	case "pty-req":
		return nil, s.askForTerminal(request.Payload)
	case "env":
		return nil, s.setVariable(request.Payload)
	case "shell":
		return s.beginCommand, nil
	case "exec":
		if err := ssh.Unmarshal(request.Payload, &named); err != nil {
			return nil, err
		}
		s.spec.Command = named.Text
		return s.beginCommand, nil
	case "subsystem":
		if ssh.Unmarshal(request.Payload, &named) != nil || named.Text != "sftp" {
			s.note(unsupported(fmt.Sprintf("the subsystem %.40q", named.Text))) // ssh reads no more of the channel
			return nil, errRefused
		}
		return s.beginSFTP, nil
	}
	return nil, errRefused
}

func (s *session) askForTerminal(payload []byte) error {
	var request struct {
		Term                      string
		Cols, Rows, Width, Height uint32
		Modes                     string
	}
	if err := ssh.Unmarshal(payload, &request); err != nil {
		return err
	}
	s.spec.PTY = new(windowSize(request.Cols, request.Rows))
	if request.Term != "" {
		s.spec.Env["TERM"] = request.Term
	}
	return nil
}

// windowSize keeps a size within the protocol's limits. A client with no window says that it has no cells.
func windowSize(cols, rows uint32) protocol.Size {
	if cols < 2 || rows < 1 {
		return terminal.DefaultSize
	}
	return protocol.Size{Cols: int(min(cols, protocol.MaxCols)), Rows: int(min(rows, protocol.MaxRows))}
}

func (s *session) setVariable(payload []byte) error {
	var variable struct{ Name, Value string }
	if err := ssh.Unmarshal(payload, &variable); err != nil {
		return err
	}
	if slices.Contains(localeVariables, variable.Name) {
		return errRefused
	}
	if len(s.spec.Env) >= maxVariables {
		return fmt.Errorf("a command may be sent %d variables", maxVariables)
	}
	s.spec.Env[variable.Name] = variable.Value
	return nil
}

func (s *session) resize(payload []byte) error {
	var window struct{ Cols, Rows, Width, Height uint32 }
	if ssh.Unmarshal(payload, &window) != nil || s.spec.PTY == nil {
		return errRefused
	}
	size := windowSize(window.Cols, window.Rows)
	if !s.begun {
		s.spec.PTY = &size
	} else if s.command == nil || s.command.Attachment.Resize(size) != nil {
		return errRefused // its ending says why
	}
	return nil
}

func (s *session) signal(ctx context.Context, payload []byte) error {
	var signal struct{ Name string }
	if ssh.Unmarshal(payload, &signal) != nil || s.command == nil {
		return errRefused
	}
	ctx, cancel := context.WithTimeout(ctx, signalTimeout)
	defer cancel()
	err := s.command.Attachment.Signal(ctx, signal.Name)
	if errors.Is(err, protocol.ErrProcessEnded) {
		return errRefused
	}
	return err
}

func (s *session) beginCommand(ctx context.Context) {
	command, err := s.Start(ctx, s.spec)
	if err != nil {
		s.fail(err)
		return
	}
	s.command = command
	s.workers.Go(func() { _ = command.Feed(ctx, s.channel) }) // the output says why the command takes no more
	s.workers.Go(func() {
		defer command.Close(ctx)
		process, err := command.Copy(ctx, stdout{s}, stderr{s})
		if err == nil && !process.Partial {
			s.endOutput()
		}
		switch {
		case errors.Is(err, errUnread):
			s.exitBySignal("PIPE")
		case err != nil:
			s.fail(err)
		case process.Status == protocol.StatusExited:
			s.exit(*process.ExitCode)
		case process.Status == protocol.StatusSignaled:
			s.exitBySignal(process.Signal)
		default:
			s.fail(fmt.Errorf("process %s was ended: %s", process.ID, process.Status))
		}
	})
}

func (s *session) beginSFTP(ctx context.Context) {
	s.workers.Go(func() {
		if err := serveSFTP(ctx, s.Target, s.channel, stderr{s}); err != nil {
			s.fail(err)
			return
		}
		s.exit(0)
	})
}

// endOutput says that the output is whole.
func (s *session) endOutput() {
	s.writing.Lock()
	defer s.writing.Unlock()
	_ = s.channel.CloseWrite() // fails only once the client has gone
}

func (s *session) fail(err error) {
	note(stderr{s}, err, s.spec.PTY != nil)
	s.exit(exitFailure)
}

func (s *session) exit(code int) { s.end("exit-status", struct{ Code uint32 }{uint32(code)}) }

func (s *session) exitBySignal(name string) {
	s.end("exit-signal", struct {
		Name              string
		DumpedCore        bool
		Message, Language string
	}{Name: name})
}

// end ignores failures, which say only that the client has gone.
func (s *session) end(request string, payload any) {
	_, _ = s.channel.SendRequest(request, false, ssh.Marshal(payload))
	_ = s.channel.Close()
}

// stdout fails as a pipe does, at the first write after its reader has gone.
type stdout struct{ *session }

func (o stdout) Write(data []byte) (int, error) {
	if o.unread.Load() {
		return 0, errUnread
	}
	return o.channel.Write(data)
}

// stderr is for any goroutine.
type stderr struct{ *session }

func (o stderr) Write(data []byte) (int, error) {
	o.writing.Lock()
	defer o.writing.Unlock()
	return o.channel.Stderr().Write(data)
}
