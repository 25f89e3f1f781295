package envd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/protocol"
)

// program is what a process runs.
type program struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size protocol.Size `json:"size"`
}

type startRequest struct {
	Process program   `json:"process"`
	PTY     *terminal `json:"pty"`
	Tag     string    `json:"tag"`
	// Stdin is open unless it is false.
	Stdin *bool `json:"stdin"`
}

// processMessage is one of a stream. Its event has one field set.
type processMessage struct {
	Event processEvent `json:"event"`
}

type processEvent struct {
	Start     *started `json:"start,omitempty"`
	Data      *output  `json:"data,omitempty"`
	End       *ending  `json:"end,omitempty"`
	Keepalive *none    `json:"keepalive,omitempty"`
}

type started struct {
	PID int `json:"pid"`
}

type output struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	PTY    []byte `json:"pty,omitempty"`
}

type ending struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

// start runs a process that outlives the stream, but not the call's timeout.
func start(ctx context.Context, c *call, in *startRequest, send func(*processMessage) error) error {
	request := protocol.ProcessRequest{
		Argv: append([]string{in.Process.Cmd}, in.Process.Args...), Env: in.Process.Envs, User: c.user, Tag: in.Tag,
		Cwd: fromHome(in.Process.Cwd), PreferHome: true, Timeout: new(protocol.Duration(0)),
	}
	if in.PTY != nil {
		request.PTY = &in.PTY.Size
	} else {
		request.Stdin = in.Stdin == nil || *in.Stdin
	}
	if deadline, ok := ctx.Deadline(); ok {
		*request.Timeout = protocol.Duration(max(time.Until(deadline), time.Millisecond))
	}
	attachment, err := c.Caller.StartAttached(ctx, c.Session.ID, request)
	if err != nil {
		return err
	}
	defer attachment.Close()
	ended, err := c.sendOutput(ctx, attachment, send)
	if err != nil {
		return err
	}
	if ended.Status == protocol.StatusTimedOut {
		return errTimedOut
	}
	return send(&processMessage{processEvent{End: endingOf(ended)}})
}

// connectTo sends what a process writes from now on, and how it ends or has ended.
func connectTo(ctx context.Context, c *call, in *selection, send func(*processMessage) error) error {
	if access.Paused(c.Session) { // it resumes by itself, which attaching would not make it do
		if _, err := c.files().Stat(ctx, "/"); err != nil && !errors.Is(err, protocol.ErrPathNotAllowed) {
			return err
		}
	}
	process, err := c.find(ctx, in.Process)
	if err != nil {
		return err
	}
	attachment, err := c.Caller.AttachAfter(ctx, c.Session.ID, process)
	if err != nil {
		return err
	}
	defer attachment.Close()
	ended, err := c.sendOutput(ctx, attachment, send)
	if err != nil {
		return err
	}
	return send(&processMessage{processEvent{End: endingOf(ended)}})
}

// sendOutput sends all of a process's stream but its end.
func (c *call) sendOutput(
	ctx context.Context, attachment *backend.Attachment, send func(*processMessage) error,
) (*protocol.Process, error) {
	if err := send(&processMessage{processEvent{Start: &started{attachment.Process.GuestPID}}}); err != nil {
		return nil, err
	}
	return c.follow(ctx, attachment, func(event backend.Event) error {
		var out processEvent
		switch {
		case event.Data == nil:
			out.Keepalive = &none{}
		case attachment.Process.PTY != nil:
			out.Data = &output{PTY: event.Data}
		case event.Stream == protocol.Stderr:
			out.Data = &output{Stderr: event.Data}
		default:
			out.Data = &output{Stdout: event.Data}
		}
		return send(&processMessage{out})
	})
}

// signalWords has the signals that programs know by the words in which E2B reports them.
var signalWords = map[string]string{"KILL": "killed", "TERM": "terminated", "INT": "interrupt", "HUP": "hangup"}

// endingOf gives a process that did not end by itself the exit code -1. Its error names any limit that it reached.
func endingOf(p *protocol.Process) *ending {
	end := &ending{ExitCode: -1, Status: string(p.Status)}
	switch word, known := signalWords[p.Signal]; {
	case p.ExitCode != nil:
		end = &ending{ExitCode: *p.ExitCode, Exited: true, Status: fmt.Sprintf("exit status %d", *p.ExitCode)}
	case known:
		end.Status = "signal: " + word
	case p.Signal != "":
		end.Status = "signal: SIG" + p.Signal
	}
	switch p.Status {
	case protocol.StatusTimedOut, protocol.StatusOutOfMemory, protocol.StatusCPULimit:
		end.Error = fmt.Sprintf("%s (%s)", end.Status, p.Status)
	default:
		if end.ExitCode != 0 {
			end.Error = end.Status
		}
	}
	return end
}
